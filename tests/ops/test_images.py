"""Convolution, pooling and batch normalisation, with their gradients, beside PyTorch's."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as T

import oarlock as ol
from oarlock import introspect, static
from oarlock.nn import functional as F
from tests.support import assert_values, run

pytestmark = pytest.mark.usefixtures("torch_on_one_thread")


def draw(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype("float32") for shape in shapes]


def compare(ours, theirs, arrays, dtype="float32"):
    """Compare the result and each gradient with PyTorch's in float64, relative to its spread."""
    leaves = [ol.to_tensor(item, dtype, stop_gradient=False) for item in arrays]
    twins = [torch.tensor(item, dtype=torch.float64, requires_grad=True) for item in arrays]
    result, expected = ours(*leaves), theirs(*twins)
    (seed,) = draw(expected.shape, seed=1)
    found = [result, *ol.grad(result, leaves, ol.to_tensor(seed, dtype))]
    wanted = [expected.detach(), *torch.autograd.grad(expected, twins, torch.tensor(seed).double())]
    for actual, right in zip(found, wanted, strict=True):
        assert (actual.shape, actual.dtype.name) == (tuple(right.shape), dtype)
        bound = 64 * np.finfo(dtype).eps * (right.abs() + right.square().mean().sqrt())
        assert (np.abs(actual.numpy() - right.numpy()) <= bound.numpy()).all()


def padded(x, padding, value=0.0):
    top, bottom, left, right = padding
    return T.pad(x, (left, right, top, bottom), value=value)


def compare_convolutions(x, weight, stride, padding, dilation, groups, dtype="float32"):
    compare(
        lambda x, w, b: F.conv2d(x, w, b, stride, padding, dilation, groups),
        lambda x, w, b: T.conv2d(padded(x, padding), w, b, stride, 0, dilation, groups),
        draw(x, weight, weight[:1]),
        dtype,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_convolutions_of_random_geometry(backend, dtype):
    random = np.random.default_rng(1)
    for _ in range(100 if backend == "cpu_cpp" else 10):
        size, stride, dilation = (random.integers(1, high, 2).tolist() for high in (6, 4, 3))
        groups, batch = random.integers(1, 4, 2).tolist()
        depth, filters = random.choice([1, 1, 2, 3, 8, 19], 2).tolist()
        image = [
            (k - 1) * d + int(random.integers(1, 20)) for k, d in zip(size, dilation, strict=True)
        ]
        x, weight = (batch, groups * depth, *image), (groups * filters, depth, *size)
        padding = random.integers(0, 4, 4).tolist()
        compare_convolutions(x, weight, stride, padding, dilation, groups, dtype)


@pytest.mark.parametrize(
    ("x", "weight", "stride", "padding", "dilation", "groups"),
    [
        ((3, 3, 75, 61), (20, 3, 7, 7), 2, [3, 3, 3, 3], 1, 1),  # Several bands in an image.
        ((37, 5, 6, 6), (9, 5, 3, 3), 1, [1, 1, 1, 1], 1, 1),  # Several images in a band.
        ((1, 260, 5, 5), (130, 260, 3, 3), 1, [1, 1, 1, 1], 1, 1),  # Threads share the filters.
        ((2, 64, 50, 47), (40, 64, 1, 1), 3, [0, 0, 0, 0], 1, 1),  # Most pixels get no gradient.
        ((2, 35, 41, 43), (35, 1, 3, 3), 2, [1, 0, 0, 1], 1, 35),
        ((2, 36, 30, 9), (54, 2, 5, 2), 1, [7, 7, 3, 0], 3, 18),
        ((1, 2, 1, 5000), (3, 2, 1, 9), 4, [0, 0, 4, 4], 1, 1),
        ((2, 2, 3, 3), (2, 2, 3, 3), 7, [9, 9, 9, 9], 1, 1),  # Windows of nothing but padding.
    ],
)
def test_convolutions_that_are_cut_up(x, weight, stride, padding, dilation, groups, threads):
    for count in (1, 3):
        threads(count)
        compare_convolutions(x, weight, stride, padding, dilation, groups)


@pytest.mark.parametrize(
    ("x", "filters", "padding", "groups"),
    [
        ((1, 16, 30, 41), 24, (1, 1, 1, 1), 1),
        ((7, 19, 8, 11), 35, (0, 2, 3, 0), 1),
        ((2, 40, 26, 13), 66, (0, 0, 0, 0), 2),
        ((5, 150, 14, 15), 170, (1, 1, 1, 1), 1),  # Its weight is transformed piece by piece.
    ],
)
def test_winograds_method(x, filters, padding, groups, threads):
    info = introspect.find_op("fused_conv2d")
    geometry = (1, 1), padding, (1, 1), groups
    images, weight, scale, bias = draw(x, (filters, x[1] // groups, 3, 3), filters, filters)
    twins = [torch.tensor(item).double() for item in (images, weight, scale, bias)]
    sums = T.conv2d(padded(twins[0], padding), twins[1], groups=groups)
    (residual,) = draw(sums.shape, seed=1)
    expected = (sums * twins[2][:, None, None] + twins[3][:, None, None]).numpy() + residual
    operands = list(map(ol.to_tensor, (images, weight, scale, bias, residual)))
    results = set()
    for count in (1, 2, 5):
        threads(count)
        found = info.function(*operands, *geometry, True).numpy()
        results.add(found.tobytes())
    assert len(results) == 1
    bound = 128 * np.finfo("float32").eps * (sums.std().item() * np.abs(scale)[:, None, None] + 1)
    assert (np.abs(found - expected.clip(0)) <= bound).all()

    # A value that is not finite reaches its own windows and no others.
    for row, column, value in [(0, 0, math.nan), (5, 6, math.inf), (-1, -1, -math.inf)]:
        spoiled = operands[0].clone()
        spoiled[-1, -1, row, column] = value
        found = info.function(spoiled, operands[1], None, None, None, *geometry, False)
        assert_values(found, F.conv2d(spoiled, operands[1], None, *geometry).numpy())


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 3, 0), (7, 1, 3)])
def test_pools_that_are_cut_up(window):
    compare_pools(draw((1, 11, 130, 90)), window, ceil_mode=True)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools_of_random_geometry(backend, ceil_mode):
    random = np.random.default_rng(2)
    for _ in range(30 if backend == "cpu_cpp" else 10):
        size, stride = (random.integers(1, high, 2).tolist() for high in (6, 4))
        window = size, stride, [int(random.integers(k // 2 + 1)) for k in size]
        arrays = draw((2, 3, *(k + int(random.integers(40)) for k in size)))
        compare_pools(arrays, window, ceil_mode)


def compare_pools(arrays, window, ceil_mode):
    ties = [arrays[0].round()]
    compare(
        lambda x: F.max_pool2d(x, *window, ceil_mode=ceil_mode),
        lambda x: T.max_pool2d(x, *window, ceil_mode=ceil_mode),
        ties,
    )
    _, mask = F.max_pool2d(ol.to_tensor(ties[0]), *window, True, ceil_mode)
    _, expected = T.max_pool2d(torch.tensor(ties[0]), *window, 1, ceil_mode, True)
    assert_values(mask, expected.numpy(), "int64")
    for exclusive, divisor in [(True, None), (False, None), (True, 3)]:
        compare(
            lambda x, e=exclusive, d=divisor: F.avg_pool2d(x, *window, ceil_mode, e, d),
            lambda x, e=exclusive, d=divisor: T.avg_pool2d(x, *window, ceil_mode, not e, d),
            arrays,
        )


@pytest.mark.parametrize("size", [1, (3, 5), (None, 4), (11, 30), (90, 2)])
def test_adaptive_pools(backend, size):
    compare(
        lambda x: F.adaptive_avg_pool2d(x, size),
        lambda x: T.adaptive_avg_pool2d(x, size),
        draw((2, 3, 77, 23)),
    )


def test_padding_never_wins_and_nan_always_does(backend):
    x = ol.to_tensor([[[[-math.inf, -math.inf, 9, math.nan, math.nan, 1]]]])
    y, mask = F.max_pool2d(x, (1, 3), (1, 2), (0, 1), return_mask=True)
    assert_values(y[0, 0, 0], [-math.inf, math.nan, math.nan])
    assert_values(mask[0, 0, 0], [0, 3, 3])


@pytest.mark.parametrize(
    "shape", [(37, 5), (3, 4, 9), (5, 3, 7, 11), (9, 6, 40, 41), (2, 3, 2, 3, 4)]
)
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(backend, shape, training):
    x, weight, bias, mean, root = draw(shape, *[shape[1:2]] * 4)
    variance = root**2 + 0.1
    running = ol.to_tensor(mean), ol.to_tensor(variance)
    twins = torch.tensor(mean).double(), torch.tensor(variance).double()
    compare(
        lambda x, w, b: F.batch_norm(x, *running, w, b, training, momentum=0.75),
        lambda x, w, b: T.batch_norm(x, *twins, w, b, training),
        [x, weight, bias],
    )
    axes, share = (0, *range(2, x.ndim)), 0.25 * training
    for found, old, new in zip(running, (mean, variance), (x.mean(axes), x.var(axes)), strict=True):
        assert found.stop_gradient
        np.testing.assert_allclose(found.numpy(), old + share * (new - old), 1e-5, 1e-6)


def test_batch_norm_far_from_zero(backend):
    x = ol.to_tensor([30001.0, 30003.0] * 50_001).reshape(-1, 1, 3)
    y = F.batch_norm(x, ol.zeros([1]), ol.ones([1]), training=True, epsilon=0)
    assert_values(y.flatten(), [-1, 1] * 50_001)


def test_batch_norm_options():
    x, mean, variance = ol.to_tensor([[1, 2], [3, 8]], "float16"), ol.zeros([2]), ol.ones([2])
    frozen = F.batch_norm(x, mean, variance, training=True, epsilon=0, use_global_stats=True)
    assert_values(frozen, x.tolist(), "float16")
    F.batch_norm(x[:0], mean, variance, training=True)
    assert_values(mean, [0, 0])
    y = F.batch_norm(x, mean, variance, momentum=0.5, epsilon=0, use_global_stats=False)
    assert_values(y, [[-1, -1], [1, 1]], "float16")
    assert_values(variance, [1, 5], "float32")


def test_spellings_of_padding():
    x, weight = map(ol.to_tensor, draw((1, 2, 7, 6), (3, 2, 4, 3)))
    for stride, dilation, spelling, plain in [
        (1, 1, "SAME", [1, 2, 1, 1]),
        (2, 1, "same", [1, 2, 0, 1]),
        (1, 2, "SAME", [3, 3, 2, 2]),
        (1, 1, "VALID", [0, 0, 0, 0]),
        (1, 1, (1, 2), [1, 1, 2, 2]),
        (1, 1, [[0, 0], [0, 0], [1, 2], [3, 0]], [1, 2, 3, 0]),
    ]:
        found, expected = (
            F.conv2d(x, weight, None, stride, p, dilation) for p in (spelling, plain)
        )
        assert_values(found, expected.numpy())
    assert_values(F.avg_pool2d(x, 2, 2, "SAME"), F.avg_pool2d(x, 2, 2, [0, 1, 0, 0]).numpy())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_vast_padding_takes_no_memory(dtype):
    x, weight = (ol.ones([1, 1, 3, 3], dtype) for _ in range(2))
    x.stop_gradient = weight.stop_gradient = False
    y = F.conv2d(x, weight, padding=10**9, dilation=10**9)
    assert_values(y, x.tolist())
    x_grad, weight_grad = ol.grad(y, [x, weight])
    assert_values(x_grad, x.tolist())
    assert_values(weight_grad[0, 0], [[0, 0, 0], [0, 9, 0], [0, 0, 0]])


def test_vast_padding_around_many_windows():
    x = ol.ones([1, 1, 3, 3])
    y = F.conv2d(x, x, padding=(0, 10**9), stride=(1, 10**4))
    assert (y.sum().item(), y[0, 0, 0, 10**5].item()) == (9, 9)
    for stride in (10, 100):
        with pytest.raises(MemoryError, match="cannot allocate"):
            F.conv2d(x, x, padding=10**9, stride=stride)


def test_channels_last():
    x, weight, mean = map(ol.to_tensor, draw((2, 3, 7, 6), (4, 3, 3, 2), (3,)))
    for function, arguments in [
        (F.conv2d, [weight]),
        (F.max_pool2d, [2]),
        (F.avg_pool2d, [3, 1, 1]),
        (F.adaptive_avg_pool2d, [(None, 2)]),
        (F.batch_norm, [mean, mean.abs()]),
    ]:
        found = function(x.moveaxis(1, -1), *arguments, data_format="NHWC")
        assert_values(found, function(x, *arguments).moveaxis(1, -1).numpy())


def test_a_program_with_unknown_lengths_updates_the_running_statistics():
    def network(x, weight, mean, variance):
        x = F.batch_norm(F.conv2d(x, weight, None, 2, "SAME"), mean, variance, training=True)
        return F.adaptive_avg_pool2d(F.max_pool2d(x, 2, ceil_mode=True), (1, 2))

    x, weight = draw((3, 2, 9, 12), (4, 2, 3, 3))
    statistics = [ol.zeros([4]), ol.ones([4])]
    expected = network(ol.to_tensor(x), ol.to_tensor(weight), *statistics)
    with static.program_guard(static.Program()):
        running = [ol.zeros([4]), ol.ones([4])]
        y = network(static.data("x", [-1, 2, -1, -1]), ol.to_tensor(weight), *running)
        assert y.shape == (-1, 4, 1, 2)
        assert run(y, *running, x=x) == [item.tolist() for item in (expected, *statistics)]


X, W, V = ol.ones([1, 4, 5, 5]), ol.ones([6, 4, 3, 3]), ol.ones([4])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: F.conv2d(X[0], W), ValueError, "x must have 4 axes"),
        (lambda: F.conv2d(X, W, groups=2), ValueError, "8 channels"),
        (lambda: F.conv2d(X, W[:, :1], groups=4), ValueError, "divide the 6 filters"),
        (lambda: F.conv2d(X, W, V), ValueError, r"bias must have shape \(6,\)"),
        (lambda: F.conv2d(X, W, dilation=3), ValueError, "must fit"),
        (lambda: F.conv2d(X, W, stride=0), ValueError, "stride must be"),
        (lambda: F.conv2d(X, W, stride=1.5), TypeError, "stride must be"),
        (lambda: F.conv2d(X, W, padding=-1), ValueError, "padding must be"),
        (lambda: F.conv2d(X, W, padding="FULL"), ValueError, "'SAME', 'VALID'"),
        (lambda: F.conv2d(X, W, padding=[[1, 1]] * 4), ValueError, "zeros for the batch"),
        (lambda: F.conv2d(X, W, data_format="CHWN"), ValueError, "data_format"),
        (lambda: F.max_pool2d(X, 2, padding=2), ValueError, "less than kernel_size"),
        (lambda: F.max_pool2d(X, 6), ValueError, "must fit"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), ValueError, "must be positive"),
        (lambda: F.adaptive_avg_pool2d(X, 0), ValueError, "size must be"),
        (lambda: F.batch_norm(X, V[1:], V), ValueError, r"mean must have shape \(4,\)"),
        (lambda: F.batch_norm(X, V, V[1:], training=True), ValueError, "running_var must have"),
        (lambda: F.batch_norm(V, V, V), ValueError, "a batch and channels"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
