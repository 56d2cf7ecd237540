"""The functions that are composed of ops give PyTorch's values and gradients, in every mode."""

import warnings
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


def test_each_is_declared_on_first_use():
    code = """
        import sys
        print("oarlock._ops.shape.splitting" in sys.modules, len(ol.ones(2).split(2)))
        with ol.static.program_guard(ol.static.Program()):
            print(ol.static.data("x", [1]).expand([2]).shape[0])
    """
    assert run_python(code).split() == ["False", "2", "2"]
    for name in deferred.FUNCTIONS:
        assert getattr(ol, name) is vars(ol.Tensor)[name]
