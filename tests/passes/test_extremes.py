"""A rewrite spoils no element that eager code gets right, and turns no infinity into NaN."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

EXTREMES = [math.inf, -math.inf, math.nan, 3e38, -3e38, 1e19, -1e9, 1e4, 1e-30, 0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def planned(function, *arrays):
    """Return the result of a plan's second run, and the ops that it called."""
    compiled, tensors = ol.jit.to_static(function), list(map(ol.to_tensor, arrays))
    compiled(*tensors)
    with ol.profile() as profile:
        result = compiled(*tensors)
    return result.numpy(), {row.op for row in profile.rows}


def eager(function, *arrays, dtype="float32"):
    return function(*(ol.to_tensor(item, dtype) for item in arrays)).numpy()


def convolution(weight):
    weight = ol.to_tensor(weight)
    return lambda x: F.conv2d(x, weight.astype(x.dtype, copy=False), padding=1)


def assert_each_window_is_right(x, weight):
    """Each error must be small beside the terms of its own window."""
    found, _ = planned(convolution(weight), x)
    exact = eager(convolution(weight), x, dtype="float64")
    sizes = eager(convolution(weight**2.0), x.astype("float64") ** 2, dtype="float64") ** 0.5
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~is_finite], exact[~is_finite])
    assert (np.abs(found[is_finite] - exact[is_finite]) <= 3e-4 * sizes[is_finite]).all()


@pytest.mark.parametrize("value", [30, 1e3, 1e9, -1e30, math.inf, math.nan])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (0, 7, 9, 12), (1, 31, 21, 17)])
def test_one_pixel_spoils_no_other_window(value, place):
    x = noise(2, 32, 22, 18)
    x[place] = value
    assert_each_window_is_right(x, noise(32, 32, 3, 3, seed=1))


@pytest.mark.parametrize("factor", [0, 1e-6, 1e6])
def test_a_region_or_a_tap_of_another_scale(factor):
    x, weight = noise(1, 32, 22, 18), noise(32, 32, 3, 3, seed=1)
    region, tap = np.ones_like(x), np.ones_like(weight)
    region[:, :, 5:14, 6:] = tap[3, :, 0, 0] = factor
    assert_each_window_is_right(x * region, weight)
    assert_each_window_is_right(x, weight * tap)


def test_a_pixel_that_matters_only_by_its_weights():
    x, weight = noise(1, 32, 22, 18), noise(32, 32, 3, 3, seed=1)
    x[:, 0] *= 1e6
    weight[:, 0] /= 1e6
    x[0, 5, 9, 9] = 1e6
    assert_each_window_is_right(x, weight)


def test_ordinary_images_keep_winograds_method(threads):
    """It shows in the rounding. The method never depends on the number of threads."""
    function, x = convolution(noise(32, 32, 3, 3, seed=1)), np.maximum(noise(2, 32, 22, 18), 0)
    spiked = x.copy()
    spiked[1, 3, 20, 4] = 1e9
    for count in (1, 3):
        threads(count)
        assert (planned(function, x)[0] != eager(function, x)).mean() > 0.5
        np.testing.assert_array_equal(planned(function, spiked)[0], eager(function, spiked))


@pytest.mark.parametrize(
    ("mean", "variance", "epsilon", "is_fused"),
    [(3, 1, 1e-5, True), (1e6, 1, 1e-5, False), (3, 0, 0, False), (math.inf, 1, 1e-5, False)],
)
def test_statistics_are_folded_only_where_that_is_safe(backend, mean, variance, epsilon, is_fused):
    statistics = ol.full([1], 3.0), ol.ones(1)
    weight, x = ol.ones([1, 1, 1, 1]), ol.to_tensor([-0.5, 0.25, 1]).reshape([1, 1, 1, 3])
    x += min(mean, 1e6)

    def function(x):
        return F.batch_norm(F.conv2d(x, weight), *statistics, epsilon=epsilon)

    compiled = ol.jit.to_static(function)
    compiled(x)
    statistics[0][...], statistics[1][...] = mean, variance
    with ol.profile() as profile:
        found = compiled(x)
    np.testing.assert_allclose(found.numpy(), function(x).numpy(), rtol=1e-5)
    assert ("fused_conv2d" in {row.op for row in profile.rows}) == is_fused


def spelled_layer_norm(x, y):
    centred = x - x.mean(-1, keepdims=True)
    return centred / ol.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * y[0]


def rotated(x, y):
    return x * y + ol.concat([-x[..., 10:], x[..., :10]], -1) * y[::-1]


REWRITES = {
    "layer_norm": spelled_layer_norm,
    "rms_norm": lambda x, y: x * ol.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * y[0],
    "gelu": lambda x, y: 0.5 * x * (1 + ol.erf(x / math.sqrt(2))),
    "gelu tanh": lambda x, y: (
        0.5 * x * (1 + ol.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "silu": lambda x, y: x * F.sigmoid(x),
    "hardswish": lambda x, y: x * ((x + 3).clip(0, 6) / 6),
    "fused_rotary": rotated,
    "fused_attention scores": lambda x, y: F.softmax(x @ y.mT * 0.25) @ y,
    "fused_attention values": lambda x, y: F.softmax(y @ y.mT / 400) @ x,
    "fused_attention mask": lambda x, y: F.softmax(y @ y.mT / 400 + x[:, :6]) @ y,
    "fused_linear": lambda x, y: F.relu(x @ y.mT + y[0, :6]) + x[:, :6],
    "fused_linear gelu": lambda x, y: F.gelu(y @ y.mT + x[1, :6]),
    "fused_add_layer_norm": lambda x, y: F.layer_norm(x + y, 20),
    "fused_conv2d": lambda x, y: F.relu(F.conv2d(x[None, None], y[None, None, :2, :2])),
    "fused_elementwise": lambda x, y: F.relu(x * y + x) / y - x.tanh(),
    "fused_map": lambda x, y: (x > 0).where(x * y, y).clip(-1, 1e30),
}


@pytest.mark.parametrize("name", REWRITES)
def test_each_rewrite_keeps_what_eager_code_gets_right(backend, name):
    function, y = REWRITES[name], noise(6, 20, seed=1)
    for value in EXTREMES:
        for place in (np.s_[1, 2], np.s_[1], np.s_[:, 2]):
            x = noise(6, 20)
            x[place] = value
            found, ops = planned(function, x, y)
            assert name.split()[0] in ops
            expected, exact = eager(function, x, y), eager(function, x, y, dtype="float64")
            is_right = np.isclose(expected, exact, 1e-5, 1e-5)
            assert np.isclose(found, exact, 1e-4, 1e-4)[is_right].all(), (value, place)
            assert not np.isnan(found[np.isinf(expected)]).any(), (value, place)
