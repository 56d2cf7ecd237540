"""The kernels for images of shape (N, H, W, C), beside the eager ops in double precision."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock.nn import functional as F

CONV = introspect.find_op("fused_conv_nhwc").function
TRANSPOSED = introspect.find_op("fused_conv_transpose_nhwc").function
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "clip": lambda x: x.clip(0.25, 0.75),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.25),
    "hardsigmoid": lambda x: F.hardsigmoid(x, 0.25, 0.75),
    "hardswish": F.hardswish,
    "sigmoid": F.sigmoid,
    "silu": F.silu,
    "tanh": ol.tanh,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate=True),
}


def first(x):
    return x.astype("float64").permute_dims((0, 3, 1, 2))


def compare(threads, random, x, weight, stride, padding, dilation, groups, is_transposed=False):
    """`x` is the shape of a forward convolution's images. All else around the sums is drawn."""

    def draw(*shape, chance=1.0):
        return (
            ol.to_tensor(random.normal(size=shape), "float32") if random.random() < chance else None
        )

    geometry, size = (stride, padding, dilation, groups), x[1:3]
    weight, x = draw(*weight) / math.sqrt(math.prod(weight[1:])), draw(*x)
    planar = introspect.find_op("conv2d").function
    if is_transposed:
        batch, filters, *lengths = planar(first(x), weight, None, *geometry).shape
        x = draw(batch, *lengths, filters)
    gate, slope = draw(x.shape[0], 1, 1, x.shape[3], chance=0.3), random.choice([1, 1, 0.125])
    planes = first(F.leaky_relu(x, slope) * (1 if gate is None else gate))
    if is_transposed:
        y = introspect.find_op("conv2d_input_grad").function(planes, weight, size, *geometry)
    else:
        y = planar(planes, weight, None, *geometry)
    y = y.permute_dims((0, 2, 3, 1))
    scale, bias, residual = (draw(*shape, chance=0.6) for shape in (y.shape[3:],) * 2 + (y.shape,))
    name, is_last = str(random.choice(list(ACTIVATIONS))), bool(random.integers(2))
    y = y * (1 if scale is None else scale) + (0 if bias is None else bias)
    term = 0 if residual is None else residual
    expected = ACTIVATIONS[name](y) + term if is_last else ACTIVATIONS[name](y + term)

    function, sizes = (TRANSPOSED, [size]) if is_transposed else (CONV, [])
    given = x, weight, gate, scale, bias, residual, *sizes, *geometry
    results = set()
    for count in (1, 2, 5):
        threads(count)
        with ol.use_backend("cpu_cpp", fallback="error"):
            found = function(*given, float(slope), name, 0.25, 0.75, is_last).numpy()
        results.add(found.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(
        found, expected.numpy(), rtol=0, atol=2e-5 * (1 + y.abs().max().item())
    )


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise", "transposed"])
def test_random_convolutions(kind, threads):
    random = np.random.default_rng(0)
    for _ in range(120):
        stride, dilation = (random.choice([1, 1, 1, 2, 2, 3], 2).tolist() for _ in range(2))
        window, padding = random.choice([1, 1, 2, 3, 3, 5, 7], 2), random.integers(0, 5, 4).tolist()
        if random.random() < 0.3:  # A sequence.
            window[0], stride[0], padding[:2] = 1, 1, (0, 0)
        size = (window - 1) * dilation + random.integers(1, 20, 2)
        depth, filters = random.choice([1, 2, 3, 8, 12, 17, 24, 40, 70], 2)
        groups = {"dense": 1, "grouped": 3, "transposed": random.integers(1, 3)}.get(kind)
        if kind == "depthwise":
            groups, depth, filters = random.choice([3, 8, 19, 32, 330]), 1, 1
        x, weight = (
            (random.integers(1, 3), *size, groups * depth),
            (groups * filters, depth, *window),
        )
        geometry = stride, None if random.random() < 0.2 else padding, dilation, int(groups)
        compare(threads, random, tuple(map(int, x)), weight, *geometry, kind == "transposed")


@pytest.mark.parametrize(
    ("x", "weight", "padding"),
    [
        ((1, 30, 41, 16), (24, 16, 3, 3), (1, 1, 1, 1)),  # These three take Winograd's method.
        ((7, 8, 11, 19), (35, 19, 3, 3), (0, 2, 2, 0)),
        ((2, 14, 15, 150), (170, 150, 3, 3), (1, 1, 1, 1)),  # It transforms its weight in pieces.
        ((1, 5, 5, 260), (130, 260, 3, 3), (1, 1, 1, 1)),  # Threads share the filters.
        ((2, 1, 3000, 33), (20, 33, 1, 7), (0, 0, 9, 0)),  # Many blocks in a row.
        ((1, 1, 900, 1), (9, 1, 1, 256), (0, 0, 128, 128)),
    ],
)
def test_convolutions_that_are_cut_up(x, weight, padding, threads):
    random = np.random.default_rng(0)
    for _ in range(4):
        compare(threads, random, x, weight, (1, 1), padding, (1, 1), 1)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e20])
def test_an_extreme_pixel_spoils_no_other_windows(value):
    random = np.random.default_rng(0)
    x, weight = (
        ol.to_tensor(random.normal(size=shape), "float32")
        for shape in [(2, 21, 22, 16), (16, 16, 3, 3)]
    )
    x[-1, 17, 6, -1] = value
    found = CONV(x, weight, None, None, None, None, (1, 1), (1, 1, 1, 1), (1, 1), 1)
    expected = F.conv2d(first(x), weight, padding=1).permute_dims((0, 2, 3, 1))
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_over_their_whole_range(name):
    values = [*np.linspace(-110, 110, 4001), 1e30, -1e30, math.inf, -math.inf, math.nan]
    x = ol.to_tensor(values, "float32").reshape(1, 1, -1, 1)
    given = None, None, None, None, (1, 1), None, (1, 1), 1
    found = CONV(x, ol.ones([1, 1, 1, 1]), *given, 1.0, name, 0.25, 0.75)
    expected = ACTIVATIONS[name](x.astype("float64"))
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=5e-7, atol=5e-7)


@pytest.mark.parametrize("channels", [3, 37])
@pytest.mark.parametrize("window", [(3, 2, 1), (2, 3, 0), (7, 1, 3)])
def test_pools(channels, window):
    x = ol.to_tensor(np.random.default_rng(0).normal(size=(2, 30, 41, channels)), "float32")
    x[1, 6, 6, -1], x[0, :8, :8] = math.nan, -math.inf
    size, stride, padding = window
    geometry = (size, size), (stride, stride), (padding,) * 4, True
    for name, options in [("max", ()), ("avg", (True, None)), ("avg", (False, 3.0))]:
        found = introspect.find_op(f"{name}_pool_nhwc").function(x, *geometry, *options)
        expected = introspect.find_op(f"{name}_pool2d").function(first(x), *geometry, *options)
        np.testing.assert_allclose(first(found).numpy(), expected.numpy(), rtol=1e-6, atol=2e-6)
