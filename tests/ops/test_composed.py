"""The functions that are composed of ops give PyTorch's values and gradients, in every mode."""

import math
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import static
from oarlock._tensor import deferred
from tests.support import run_python


class Case(NamedTuple):
    ours: Any
    theirs: Any  # None if PyTorch spells it the same.
    inputs: list  # Shapes of random floats, or arrays.
    leaves_device: bool = False  # It needs more than the primitives, such as a sort.


def case(ours, theirs, *inputs, **options):
    return Case(ours, theirs or ours, list(inputs), **options)


def ints(*values):
    return np.array(values, np.int64)


def einsum(equation, *shapes):
    ours, theirs = partial(ol.einsum, equation), partial(torch.einsum, equation)
    return case(ours, theirs, *shapes)


def put_along_axis(how, theirs, with_self):
    return case(
        lambda x, i, y: x.put_along_axis(i, y, 1, how, with_self),
        lambda x, i, y: x.scatter_reduce(1, i, y, theirs, include_self=with_self),
        *[(2, 4), ints([0, 0, 3], [2, 1, 2]), (2, 3)],
        leaves_device=True,
    )


def parts(z):
    return [z.real, z.imag] if isinstance(z, torch.Tensor) else [z.real(), z.imag()]


def stft(shape, n_fft, *window, **options):
    def ours(x, window=None):
        return parts(ol.signal.stft(x, n_fft, window=window, **options))

    def theirs(x, window=None):
        window = torch.ones(options.get("win_length", n_fft)) if window is None else window
        return parts(torch.stft(x, n_fft, window=window, return_complex=True, **options))

    return case(ours, theirs, shape, *window, leaves_device=True)


def written(x, mask, y):
    x = x * 1
    x.masked_fill_(mask, 2).clip_(-0.5, 1)
    return x, (y * 1).unsqueeze_(0), (y * 1).fill_(3) * y, (y * 1).zero_() + y


MASK = np.array([[True, False, True], [False, False, True]])
WINDOW = np.float32([0.5, 1, 2, 1.5, 1, 0.25])

CASES = {
    "split evenly": case(lambda x: x.split(3, -1), lambda x: x.chunk(3, -1), (2, 6)),
    "split by lengths": case(lambda x: x.split([1, 0, 3], 1), None, (2, 4)),
    "split with a rest": case(lambda x: x.split([1, -1, 2]), lambda x: x.split([1, 2, 2]), (5, 2)),
    "split by open lengths": case(
        lambda x, y: x.split([y.shape[0], -1]), lambda x, y: x.split([2, 3]), (5,), ints(0, 0)
    ),
    "split by a tensor": case(
        lambda x, n: x.split([n[:1], n[1]]), lambda x, n: x.split([2, 3]), (5,), ints(2, 3)
    ),
    "split nothing": case(lambda x: x.split(2), lambda x: [x, x], (0, 2)),
    "chunk": case(lambda x: x.chunk(2, dim=1), None, (3, 4, 2)),
    "unbind": case(lambda x: x.reshape(-1, 3).unbind(1), None, (2, 3)),
    "expand": case(lambda x: x.expand(2, -1, 4), None, (3, 1)),
    "expand to open lengths": case(lambda x: x[:1].expand([x.shape[1], -1]), None, (2, 3)),
    "expand by a tensor": case(
        lambda x, n: x.expand([n, -1]), lambda x, n: x.expand(2, -1), (3,), ints(2)
    ),
    "expand_as": case(lambda x, y: x.expand_as(y) * y, None, (3,), (2, 3)),
    "permute": case(lambda x: x.permute(2, 0, 1), None, (2, 3, 4)),
    "t": case(lambda x: [x.t(), x[0].t(), x[0, 0].t()], None, (2, 3)),
    "unflatten": case(lambda x: x.unflatten(1, [2, -1]), None, (2, 6)),
    "slice": case(
        lambda x, n: x.slice([0, -1], [-9, 1], [n, 2**31]), lambda x, n: x[:2, 1:], (3, 4), ints(2)
    ),
    "strided_slice": case(
        lambda x: x.strided_slice([1], [-1], [0], [-2]), lambda x: x[:, [4, 2]], (2, 5)
    ),
    "gather": case(
        lambda x, i: [x.gather(i), x.gather(i[:, None], 1), x.gather(i[0], -1)],
        lambda x, i: [x[i], x[:, i], x[:, i[0]]],
        *[(3, 4), ints(2, -1, 0, 2)],
    ),
    "index_select": case(lambda x, i: x.index_select(dim=1, index=i), None, (2, 3), ints(2, 2, 0)),
    "gather_nd": case(
        lambda x, i: [x.gather_nd(i.reshape(2, 1, 2)[..., :depth]) for depth in range(3)],
        lambda x, i: [x.expand(2, 1, 2, 3, 2), x[i[:, :1]], x[i[:, :1], i[:, 1:]]],
        *[(2, 3, 2), ints([1, -1], [0, 2])],
    ),
    "index_sample": case(ol.index_sample, lambda x, i: x.gather(1, i), (2, 3), ints([2], [0])),
    "masked_select": case(
        lambda x, m: [x.masked_select(m), x[0].masked_select(m), x.masked_select(m[0])],
        *[None, (2, 3), MASK],
        leaves_device=True,
    ),
    "repeat_interleave": case(lambda x: x.repeat_interleave(2, dim=1), None, (2, 3)),
    "cat": case(lambda x: ol.cat([x, x], dim=1), lambda x: torch.cat([x, x], 1), (2, 3)),
    "masked_fill": case(
        lambda x, m, y: [x.masked_fill(m, -math.inf).exp(), x[0].masked_fill(m, y)],
        *[None, (2, 3), MASK, ()],
    ),
    "masked_scatter": case(
        lambda x, m, y: x.masked_scatter(m, y), None, (2, 3), MASK, (2, 2), leaves_device=True
    ),
    "index_fill": case(
        lambda x, i: x.index_fill(i, 0, 7), lambda x, i: x.index_fill(0, i, 7), (3, 2), ints(2, 2)
    ),
    "index_put": case(
        lambda x, i, y: [x.index_put((i, i), y), x.index_put((i * 0,), y[0], True)],
        *[None, (3, 4), ints(2, 0), (2,)],
        leaves_device=True,
    ),
    "scatter": case(
        lambda x, i, y: [x.scatter(i, y), x.scatter(i[1], y[0]), (x * 1).scatter_(i[:1], y)],
        lambda x, i, y: [
            torch.stack(rows) for rows in ([y[1], x[1], y[2]], [y[0], *x[1:]], [*x[:2], y[0]])
        ],
        *[(3, 2), ints(2, 0, 2), (3, 2)],
        leaves_device=True,
    ),
    "scatter of sums": case(
        lambda x, i, y: x.scatter(i, y, overwrite=False),
        lambda x, i, y: torch.stack([y[1], x[1], y[0] + y[2]]),
        *[(3, 2), ints(2, 0, 2), (3, 2)],
    ),
    "scatter_nd": case(
        lambda x, i, y: [
            x.scatter_nd_add(i.reshape(-1, 2), y),
            ol.scatter_nd(i.reshape(-1, 2), y, x.shape),
        ],
        lambda x, i, y: [base.index_put(tuple(i.T), y, True) for base in (x, x * 0)],
        *[(2, 3, 2), ints([1, 2], [0, 1], [1, -1]), (3, 2)],
    ),
    "put_along_axis": case(
        lambda x, i, y: [x.put_along_axis(i, 9, 0), x.put_along_axis(i.mT, y, 1, broadcast=False)],
        lambda x, i, y: [x.scatter(0, i.expand(2, 4), 9), x.scatter(1, i.T, y[:1, :2])],
        *[(3, 4), ints([2], [0]), (2, 3)],
        leaves_device=True,
    ),
    "put sums": put_along_axis("add", "sum", False),
    "put products": put_along_axis("mul", "prod", True),
    "put means": put_along_axis("mean", "mean", True),
    "put maxima": put_along_axis("amax", "amax", False),
    "put minima": put_along_axis("amin", "amin", True),
    "topk": case(lambda x: [*x.topk(2), *x.topk(3, 0, False), *x[0, 0].topk(1)], None, (3, 5)),
    "topk by a tensor": case(
        lambda x, k: x.topk(k), lambda x, k: x.topk(2), (5,), ints(2), leaves_device=True
    ),
    "topk of long lines": case(lambda x: [*x.topk(1), *x.topk(3)], None, (9, 1001)),
    "unique": case(
        lambda x: [x.unique(), *x.unique(False, True, True), *x.reshape(-1, 3).unique(0, 1, 1, 0)],
        lambda x: [
            x.unique(),
            *x.flatten().unique(return_inverse=True, return_counts=True),
            *x.unique(return_inverse=True, return_counts=True, dim=0),
        ],
        ints([3, 1, 2], [1, 5, 0], [3, 1, 2], [3, 1, -1], [3, 0, 9]),
        leaves_device=True,
    ),
    "attention": einsum("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 1, 2, 5)),
    "einsum of three": einsum("ab,cd,bc", (2, 3), (4, 2), (3, 4)),
    "einsum with dots": einsum("i...j,...jk->k...", (2, 3, 1, 4), (2, 4, 3)),
    "einsum of diagonals": einsum("iji,jkk->ij", (3, 2, 3), (2, 4, 4)),
    "einsum that broadcasts a sum": einsum("ijk,kj->i", (2, 1, 4), (1, 3)),
    "einsum with no sum": einsum("Ab,,cb->cAb", (2, 3), (), (4, 3)),
    "einsum of one": einsum("ba", (2, 3)),
    "einsum of nothing": einsum("ij,jk", (2, 0), (0, 3)),
    "products": case(
        lambda x, y: [x.bmm(y), x[0].mm(y[0]), x[0].mv(y[0, :, 0]), x[0, 0].dot(y[0, :, 0])],
        *[None, (2, 3, 4), (2, 4, 2)],
    ),
    "dot of rows": case(ol.dot, lambda x, y: (x * y).sum(1), (2, 3), (2, 3)),
    "addmm": case(lambda b, x: b.addmm(x, x.mT, beta=0.5, alpha=2), None, (2,), (2, 3)),
    "vector norms": case(
        lambda x: [x.norm(), x.norm(1), x.norm(3, 1, True), x.norm("fro", [0, 2]), x.dist(x[0], 1)],
        *[None, (2, 3, 2)],
    ),
    "matrix norms": case(
        lambda x: [ol.linalg.norm(x, p, (2, 0), True) for p in (None, 1, -math.inf, "nuc")],
        lambda x: [torch.linalg.norm(x, p, (2, 0), True) for p in (None, 1, -math.inf, "nuc")],
        (2, 3, 2),
        leaves_device=True,
    ),
    "inverse": case(lambda x: x.inverse(), None, np.float32([[2, 1], [0, 4]]), leaves_device=True),
    "logsumexp": case(
        lambda x: [x.logsumexp(1), (x - 200).logsumexp([0, -1], True), x[:0].detach().logsumexp(0)],
        *[None, (2, 3, 2)],
    ),
    "add_n": case(lambda x, y: ol.add_n([x, y, x]), lambda x, y: x + y + x, (2, 3), (2, 3)),
    "comparisons": case(
        lambda x: [
            *(x.allclose(x + 1, atol=limit) for limit in (1, 0.5)),
            *(x.equal_all(other) for other in (x + 0, x.mT, x[:1], x[0], x * 2)),
        ],
        lambda x: list(torch.tensor([True, False, True, False, False, False, False])),
        ints([1, 1, 1], [1, 1, 1]),
        leaves_device=True,
    ),
    "scale": case(
        lambda x, y: [x.scale(2, 1), x.scale(y, 1, False, "tanh"), x.scale(act="softmax")],
        lambda x, y: [x * 2 + 1, ((x + 1) * y).tanh(), x.softmax(-1)],
        *[(2, 3), (1,)],
    ),
    "conversions": case(
        lambda x, i: [i.float(), x.long(), i.type_as(x), x.mT.contiguous(), i.new_zeros(2, 1)],
        *[None, (2, 3), ints(1, 2)],
    ),
    "new tensors": case(lambda x: x.new_ones(x.shape) * x + x.new_full([1], 2), None, (2,)),
    "in place": case(written, None, (2, 3), MASK, (2,)),
    "frames": case(
        lambda x: [ol.signal.frame(x, 3, 2), ol.signal.frame(x, 2, 1, 0)],
        lambda x: [x.unfold(1, 3, 2).mT, x.unfold(0, 2, 1).mT],
        (3, 8),
    ),
    "overlap_add": case(
        lambda x: [ol.signal.overlap_add(x, 2), ol.signal.overlap_add(x.mT[..., None], 2, 0)[:, 0]],
        lambda x: [torch.nn.functional.fold(x, (1, 9), (1, 3), stride=2).flatten()] * 2,
        (3, 4),
    ),
    "stft": stft((2, 19), 8),
    "stft with a window": stft((20,), 7, (4,), win_length=4, pad_mode="constant", normalized=True),
    "stft of both sides": stft((20,), 6, hop_length=4, center=False, onesided=False),
    "istft": case(
        lambda x, y, w: ol.signal.istft(x + y * 1j, 6, 2, window=w, normalized=True, length=7),
        lambda x, y, w: torch.istft(x + y * 1j, 6, 2, window=w, normalized=True, length=7),
        *[(2, 4, 5), (2, 4, 5), WINDOW],
        leaves_device=True,
    ),
}


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


class Expected:
    def __init__(self, case):
        random = np.random.default_rng(0)
        self.arrays = [
            random.standard_normal(item, np.float32) if type(item) is tuple else item
            for item in case.inputs
        ]
        tensors = [torch.tensor(item, requires_grad=item.dtype.kind == "f") for item in self.arrays]
        results = listed(case.theirs(*tensors))
        self.weights = {
            position: random.standard_normal(tuple(item.shape), np.float32)
            for position, item in enumerate(results)
            if item.requires_grad
        }
        gradients = []
        if self.weights:
            leaves = [item for item in tensors if item.requires_grad]
            gradients = torch.autograd.grad(self.loss(results, torch.tensor), leaves)
        self.values = [item.detach().numpy() for item in results]
        self.gradients = [item.numpy() for item in gradients]

    def loss(self, results, convert):
        return sum((results[at] * convert(item)).sum() for at, item in self.weights.items())

    def specs(self):
        return [static.InputSpec([None] * item.ndim, item.dtype) for item in self.arrays]

    def check(self, found, with_gradients=True):
        wanted = self.values + self.gradients * with_gradients
        for value, expected in zip(found, wanted, strict=True):
            np.testing.assert_allclose(np.asarray(value), expected, 2e-5, 1e-5, strict=True)

    def check_call(self, function):
        tensors = [ol.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in self.arrays]
        results = listed(function(*tensors))
        if self.weights:
            leaves = [item for item in tensors if not item.stop_gradient]
            results += ol.grad(self.loss(results, ol.to_tensor), leaves)
        self.check(results)


def check_program(function, expected, hides_lengths):
    with static.program_guard(program := static.Program()):
        inputs = [
            static.data(f"x{at}", [-1] * item.ndim if hides_lengths else item.shape, item.dtype)
            for at, item in enumerate(expected.arrays)
        ]
        leaves = [item for item in inputs if item.dtype.kind == "float"]
        for item in leaves:
            item.stop_gradient = False
        results = listed(function(*inputs))
        if not hides_lengths and all(item.dtype.kind == "float" for item in inputs):
            assert [item.shape for item in results] == [item.shape for item in expected.values]
        if expected.weights:
            results += static.gradients([expected.loss(results, ol.to_tensor)], leaves)
    feed = {f"x{at}": item for at, item in enumerate(expected.arrays)}
    expected.check(static.Executor().run(program, feed, results))


@pytest.mark.parametrize("name", CASES)
def test_every_mode_gives_what_pytorch_does(name, tmp_path):
    function, expected = CASES[name].ours, Expected(CASES[name])
    expected.check_call(function)
    check_program(function, expected, hides_lengths=False)
    check_program(function, expected, hides_lengths=True)
    expected.check_call(ol.jit.to_static(function, expected.specs()))
    ol.jit.save(function, tmp_path / "model", expected.specs())
    loaded = ol.jit.load(tmp_path / "model")
    expected.check(listed(loaded(*map(ol.to_tensor, expected.arrays))), with_gradients=False)


@pytest.mark.parametrize("name", CASES)
def test_on_a_device_with_only_the_primitives(name, vault):
    case, expected = CASES[name], Expected(CASES[name])
    tensors = [
        ol.to_tensor(x, place=vault, stop_gradient=x.dtype.kind != "f") for x in expected.arrays
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ol.FallbackWarning)
        with ol.use_backend("vault", fallback="warn" if case.leaves_device else "error"):
            results = listed(case.ours(*tensors))
            if expected.weights:
                loss = expected.loss(results, lambda item: ol.to_tensor(item, place=vault))
                results += ol.grad(loss, [item for item in tensors if not item.stop_gradient])
    assert {item.place for item in results} == {vault}
    expected.check(results)


# Each gets a matrix of shape (3, 4). With open lengths, the run must refuse it.
REFUSED = [
    (lambda x: x.split(3, 1), ValueError, "divide the length of axis 1"),
    (lambda x: x.split(5, 1), ValueError, "divide the length of axis 1"),
    (lambda x: x.chunk(0), ValueError, "chunks must be positive"),
    (lambda x: x.split([1, 1])[0], ValueError, "must add up"),
    (lambda x: x.split([0])[0], ValueError, "must add up"),
    (lambda x: x.split([1, 4, -1])[0], ValueError, "must add up"),
    (lambda x: x.split([-1, -1]), ValueError, "but for one -1"),
    (lambda x: x.split(1.5), TypeError, "must be an int"),
    (lambda x: x.split(1, 2), ol.AxisError, "axis must be from -2 to 1"),
    (lambda x: x.expand([3, 5]), ValueError, "cannot be broadcast"),
    (lambda x: x.expand([4]), ValueError, "cannot be broadcast"),
    (lambda x: x.expand([-1, 3, 4]), ValueError, "cannot be broadcast"),
    (lambda x: x[None].t(), ValueError, "at most two axes"),
    (lambda x: x.unflatten(1, [3, -1]), ValueError, "must multiply"),
    (lambda x: x.slice([0, 1], [0], [1, 1]), ValueError, "starts must have an entry"),
    (lambda x: x.gather(x.long()), ValueError, "a vector or a column"),
    (lambda x: x.gather(0, x.long()), TypeError, "must be a Tensor"),
    (lambda x: x.gather(x[0]), TypeError, "gather: the indices must be integers"),
    (lambda x: x.gather(x[0].long()), IndexError, "3"),
    (lambda x: x.gather_nd(ol.asarray([[0, 4]])), IndexError, "4"),
    (lambda x: x.gather_nd(ol.asarray([0, 0, 0])), ValueError, "at most 2"),
    (lambda x: x.index_sample(x[:1].long()), ValueError, "index must have shape"),
    (lambda x: x.masked_select(x), TypeError, "mask must be bool"),
    (lambda x: x.masked_fill(x.mT > 0, 1), ValueError, "masked_fill: shapes must broadcast"),
    (lambda x: x.masked_scatter(x > 2, x[0]), ValueError, "value that is used"),
    (lambda x: x[0].clone().masked_fill_(x > 0, 1), ValueError, "the result must have shape"),
    (lambda x: x.scatter(x[0, :2].long(), x[:1]), ValueError, "updates must have shape"),
    (lambda x: x.scatter_nd_add(ol.asarray([[0]] * 3), x.mT), ValueError, "updates must have"),
    (lambda x: x.put_along_axis(x.long() * 0, 1, 0, "sum"), ValueError, "reduce must be"),
    (lambda x: x.topk(5), ValueError, "k must be from 0"),
    (lambda x: x.topk(-x[0, 1].long()), ValueError, "k must be from 0"),
    (lambda x: x.unique(dtype="float32"), TypeError, "int32 or int64"),
    (lambda x: ol.einsum("ij,ij", x, x.mT), ValueError, "axes of 'i' must broadcast"),
    (lambda x: ol.einsum("ii", x), ValueError, "must have one length"),
    (lambda x: ol.einsum("i", x), ValueError, "does not name the axes"),
    (lambda x: ol.einsum("ij->k", x), ValueError, "distinct ones of the operands"),
    (lambda x: ol.einsum("i.j", x), ValueError, "must be letters"),
    (lambda x: ol.einsum("ij,jk", x), ValueError, "takes 2 operands"),
    (lambda x: x[:, None].bmm(x[:1, :, None]), ValueError, "y must have shape"),
    (lambda x: x.bmm(x), ValueError, "three axes"),
    (lambda x: x.norm(3, [0, 1]), ValueError, "must be one of"),
    (lambda x: x.norm("two"), ValueError, "p must be a number"),
    (lambda x: ol.add_n([x, x[:1]]), ValueError, "each of inputs must have shape"),
    (lambda x: x.long().scale(0.5), TypeError, "scale must be whole"),
    (lambda x: ol.randperm(300, "uint8"), OverflowError, "must fit in uint8"),
    (lambda x: x.multinomial(4), (ValueError, IndexError), "num_samples of them"),
    (lambda x: (x - 1).multinomial(), (ValueError, IndexError), "not negative"),
    (lambda x: x.bernoulli(), (ValueError, IndexError), "from 0 to 1"),
    (lambda x: ol.signal.frame(x, 5, 1), (ValueError, IndexError), "must fill a frame"),
    (lambda x: ol.signal.stft(x, 8), (ValueError, IndexError), "to be reflected"),
    (lambda x: ol.signal.stft(x * 1j, 4, onesided=True), ValueError, "no onesided spectrum"),
    (lambda x: ol.signal.istft(x * 1j, 4, 5), (ValueError, IndexError), "leave a sample out"),
]


@pytest.mark.parametrize(("function", "error", "message"), REFUSED)
def test_bad_input_is_refused(function, error, message):
    x = ol.arange(12.0).reshape(3, 4)
    with pytest.raises(error, match=message):
        function(x)
    with pytest.raises(error):
        ol.jit.to_static(function, [static.InputSpec([None, None])])(x)


@pytest.mark.parametrize("is_traced", [False, True])
def test_writes_to_parts_and_expansions_leave_the_source_alone(is_traced):
    def write(x):
        for copy in (x.split(2)[0], x.split([1, 1])[1], x.expand([2, 2]), x.expand([3, 2, 2])):
            copy[...] = 5
        return x + 0

    assert (ol.jit.to_static(write) if is_traced else write)(ol.zeros([2, 2])).sum() == 0


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_topk_of_long_lines_is_the_start_of_a_stable_sort(dtype, largest):
    values = np.random.default_rng(0).integers(0, 200, (8, 1100)).astype(dtype)
    values[0], values[1, -1], values[2, -1] = 7, 255, 0
    if dtype == "float32":
        values[3, ::5], values[4:6], values[5, 700:702] = np.nan, np.nan, np.inf
    x = ol.to_tensor(values)
    for k in (1, 2, 17):
        wanted = x.argsort(-1, largest)[:, :k].tolist()
        with ol.profile() as profile:
            assert x.mT.topk(k, 0, largest).indices.mT.tolist() == wanted
        assert "top_positions" in [row.op for row in profile.rows]


@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_a_few_needs_no_sort(largest, vault):
    choices = np.float32([np.nan, -np.inf, np.inf, 0, -0.0, 1])
    x = ol.to_tensor(np.random.default_rng(0).choice(choices, (200, 8)))
    spec = static.InputSpec([None, None])
    with ol.use_backend("vault", fallback="error"):
        run = ol.jit.to_static(lambda x: x.topk(8, largest=largest).indices, [spec])
        found = x.to(vault).topk(8, largest=largest).indices, run(x.to(vault))
        with pytest.raises((ValueError, IndexError)):
            run(x[:, :7].to(vault))
    assert found[0].tolist() == found[1].tolist() == x.argsort(-1, largest).tolist()


def test_einsum_multiplies_the_smallest_first():
    column = ol.ones([]).broadcast_to([2**20])  # The outer product would take 4 TB.
    assert ol.einsum("i,j,j->i", column, column, column)[0] == 2**20


def test_results_keep_narrow_dtypes_and_logsumexp_its_infinities():
    small, half = ol.ones([2, 2], "int8"), ol.full([70000], 1, "float16")
    assert {ol.einsum("ij->i", small).dtype, small.scale(2.0, 1.0).dtype} == {ol.int8}
    assert (half.logsumexp().dtype, half.masked_fill(half > 0, ol.ones([])).dtype) == (
        ol.float16,
    ) * 2
    assert half.logsumexp().item() == pytest.approx(1 + math.log(70000), abs=0.01)
    ends = ol.asarray([[-math.inf] * 2, [math.inf, 0]])
    assert ends.logsumexp(1).tolist() == [-math.inf, math.inf]


def test_contiguous_copies_only_if_it_must():
    x = ol.ones([2, 3])
    assert x.contiguous() is x and x.cpu() is x
    assert x.mT.contiguous().strides == ol.ones([3, 2]).strides


def test_questions_about_the_set_up(vault):
    assert ol.get_default_dtype() == ol.to_tensor(1.5).dtype.name
    answers = map(ol.is_compiled_with_custom_device, ["vault", "absent", "cpu"])
    assert list(answers) == [True, False, False]


def test_a_leaf_is_written_to_only_without_gradients_and_keeps_its_shape():
    leaf = ol.to_tensor([1.0], stop_gradient=False)
    with pytest.raises(ValueError, match="leaf"):
        leaf.fill_(2)
    with ol.no_grad():
        assert leaf.fill_(3) is leaf
        with pytest.raises(ValueError, match="leaf"):
            leaf.unsqueeze_(0)
    assert (leaf.tolist(), leaf.stop_gradient) == ([3], False)


def draws(weights):
    rows = weights.expand([4000, -1])
    return (
        ol.randperm(weights.shape[0] * 10),
        weights.multinomial(4000, replacement=True),
        rows.multinomial()[:, 0],
        rows.multinomial(2),
        (rows / 10).bernoulli(),
    )


def test_random_choices_follow_their_weights_and_the_seed():
    weights, traced = (
        ol.asarray([0.0, 1, 0, 3, 6, 0]),
        ol.jit.to_static(draws, [static.InputSpec([None])]),
    )
    ol.seed(1)
    order, many, single, pairs, coins = eager = [item.numpy() for item in draws(weights)]
    assert sorted(order) == list(range(60)) != order.tolist()
    chances = weights.numpy() / 10
    seconds = [sum(p * q / (1 - q) for q in chances if q != p) for p in chances]
    for chosen, wanted in [
        (many, chances),
        (single, chances),
        *zip(pairs.T, (chances, seconds), strict=True),
    ]:
        np.testing.assert_allclose(np.bincount(chosen, minlength=6) / 4000, wanted, rtol=0.15)
    np.testing.assert_allclose(coins.mean(0), chances, rtol=0.15)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    ol.seed(1)
    assert [item.tolist() for item in traced(weights)] == [item.tolist() for item in eager]
    assert traced(weights)[0].tolist() != order.tolist()


def test_each_is_declared_on_first_use():
    code = """
        import sys
        print("oarlock._ops.shape.splitting" in sys.modules, len(ol.ones(2).split(2)))
        with ol.static.program_guard(ol.static.Program()):
            print(ol.static.data("x", [1]).expand([2]).shape[0])
    """
    assert run_python(code).split() == ["False", "2", "2"]
    for name in deferred.METHODS:
        assert getattr(ol.Tensor, name) is vars(ol.Tensor)[name]
