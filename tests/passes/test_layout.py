"""Plans keep channels last between convolutions, and nothing outside can tell."""

from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static import InputSpec


def tensor(*shape):
    return ol.to_tensor(np.random.default_rng(sum(shape)).normal(size=shape) / 3, "float32")


def conv(x, filters=8, size=3, **options):
    """Its weight is a constant of the plan."""
    function = F.conv1d if x.ndim == 3 else F.conv2d
    weight = tensor(filters, x.shape[1] // options.get("groups", 1), *[size] * (x.ndim - 2))
    return function(x, weight, tensor(filters), padding=size // 2, **options)


def norm(x):
    return F.batch_norm(x, tensor(8), tensor(8) ** 2 + 0.5, tensor(8) + 1, tensor(8) * 2)


def excited(x):
    return x * F.hardsigmoid(conv(F.relu(conv(F.adaptive_avg_pool2d(x, 1), 4, 1)), 8, 1))


def calls_of(function, x, is_open=False):
    """Return the kernels of a later call, having checked the results against the eager ones."""
    specs = [InputSpec([None, x.shape[1], *[None] * (x.ndim - 2)])] if is_open else None
    traced = ol.jit.to_static(function, specs)
    traced(x.clone())
    given = x.clone()
    with ol.profile() as profile:
        found = traced(given)
    expected = function(x.clone())
    pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
    for ours, eager in pairs:
        np.testing.assert_allclose(ours.numpy(), eager.numpy(), rtol=1e-4, atol=2e-5)
        assert np.from_dlpack(ours).flags.c_contiguous == np.from_dlpack(eager).flags.c_contiguous
    return Counter({row.op: row.calls for row in profile.rows})


X = tensor(2, 8, 9, 10)
FUSED = {
    "relu6": F.relu6,
    "clip": lambda y: y.clip(-0.5, 0.25),
    "leaky": lambda y: F.leaky_relu(y, 0.2),
    "hard swish": lambda y: y * F.relu6(y + 3) / 6,
    "hard sigmoid": lambda y: F.hardsigmoid(y, 0.3, 0.1),
    "silu of a norm": lambda y: F.silu(norm(y)),
    "gelu": F.gelu,
    "gelu by tanh": lambda y: F.gelu(y, approximate=True),
    "affine": lambda y: ol.tanh((y + tensor(8, 1, 1)) * tensor(1, 8, 1, 1) + tensor(8, 1, 1) ** 2),
    "residual": lambda y: F.relu(norm(y) + tensor(2, 8, 9, 10)),
    "residual last": lambda y: tensor(2, 8, 9, 10) + F.sigmoid(y),
}


@pytest.mark.parametrize("name", FUSED)
def test_what_follows_a_convolution_is_fused(name):
    calls = calls_of(lambda x: conv(FUSED[name](conv(x)), groups=8), X)
    assert calls == {"fused_conv_nhwc": 2, "clone": 2}


@pytest.mark.parametrize("is_open", [False, True])
def test_an_inverted_residual_block_is_convolutions_and_a_mean(is_open):
    def block(x):
        y = F.hardswish(norm(conv(x, size=1)))
        return x + norm(conv(excited(F.silu(norm(conv(y, size=5, groups=8)))), size=1))

    assert calls_of(block, X, is_open) == {"fused_conv_nhwc": 5, "mean": 1, "clone": 2}


@pytest.mark.parametrize("is_open", [False, True])
def test_a_vocoders_block_is_convolutions_alone(is_open):
    def block(x):
        x = F.conv1d_transpose(conv(x), tensor(8, 8, 4), tensor(8), stride=2, padding=1)
        return conv(F.leaky_relu(x, 0.1)) + x

    calls = calls_of(block, tensor(2, 8, 11), is_open)
    assert calls == {"fused_conv_nhwc": 2, "fused_conv_transpose_nhwc": 1, "clone": 2}


@pytest.mark.parametrize(("value", "copies"), [(0.0, 0), (1.0, 1)])
def test_a_border_of_zeros_becomes_padding(value, copies):
    calls = calls_of(lambda x: conv(F.pad(conv(x), [0, 1, 2, 3], value=value), stride=2), X)
    assert (calls["fused_conv_nhwc"], calls["bordered"]) == (2, copies)


BETWEEN = {
    "max pool": lambda y: F.max_pool2d(y, 3, 2, 1),
    "mean pool": lambda y: F.avg_pool2d(y, 2, ceil_mode=True),
    "nearest": lambda y: F.interpolate(y, scale_factor=2),
    "uneven": lambda y: F.interpolate(y, scale_factor=1.5),
    "bilinear": lambda y: F.interpolate(y, size=(5, 13), mode="bilinear"),
    "concat": lambda y: ol.concat([y, F.relu(y)], 1),
    "concat rows": lambda y: ol.concat([y, y[:, :, ::-2]], -2),
    "halves": lambda y: ol.tanh(y[:, :4]) * F.sigmoid(y[:, 4:]),
    "pad": lambda y: F.pad(y, [1, 2, 0, 3], "reflect"),
    "lone norm": lambda y: norm(y * y),
    "softmax": lambda y: F.softmax(y, 1),
    "across channels": lambda y: y - y.max(1, keepdims=True) * y.sum((0, -1), keepdims=True) / 9,
    "broadcasts": lambda y: (y > tensor(10)).where(y * tensor(9, 1), tensor(2, 1, 1, 1)),
    "filled": lambda y: y * ol.full(y.shape, 0.5),
    "casts": lambda y: y.astype("float64").square().astype("float32"),
    "channels last": lambda y: F.layer_norm(y.permute_dims((0, 2, 3, 1)), 8).permute_dims(
        (0, 3, 1, 2)
    ),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", BETWEEN)
def test_what_lies_between_convolutions_keeps_the_layout(name, is_open):
    calls = calls_of(lambda x: conv(BETWEEN[name](conv(x))), X, is_open)
    assert (calls["fused_conv_nhwc"], calls["clone"]) == (2, 2)


def written_result(x):
    y = conv(conv(x))
    before = conv(y)
    y[:, 1] = 0
    return before, conv(y), y


def written_input(x):
    before = conv(conv(x))
    x *= 2
    return before, conv(conv(x))


def written_view(x):
    y = conv(conv(x))
    view = y[:, :4]
    y += 1
    return conv(view), view


def in_a_branch(x):
    y = conv(conv(x))
    return ol.static.nn.cond(y.sum() > 0, lambda: conv(conv(y)), lambda: conv(-y) + y)


SEEN = {
    "inner results": lambda x: (y := conv(x), conv(y), F.relu(y)),
    "views": lambda x: ((y := conv(conv(x))).permute_dims((0, 2, 3, 1)), y[:, 2:], y.flatten(1)),
    "a mean": lambda x: conv(conv(x)).mean((2, 3)) @ tensor(8, 3),
    "transposes": lambda x: ((y := conv(conv(x))).mT + 1, y.transpose([3, 1, 0, 2]) * 2),
    "sequences": lambda x: ((y := conv(conv(x[:, :, 0]))).mT + 1, y.sum(2), y, y[:, :, None] * 2),
    "a wider result": lambda x: conv(conv(x[:, :, 0])) * tensor(3, 1, 1, 1),
    "one channel": lambda x: conv(conv(x, 1) * tensor(1, 8, 1, 1)) + conv(x, 1),
    "narrow groups": lambda x: conv(conv(conv(conv(x), groups=2))),
    "a far mean": lambda x: conv(F.batch_norm(conv(x), ol.full([8], 300.0), ol.ones([8])) / 300),
    **{item.__name__: item for item in (written_result, written_input, written_view, in_a_branch)},
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", SEEN)
def test_the_layout_cannot_be_seen(name, is_open):
    assert calls_of(SEEN[name], X, is_open)["fused_conv_nhwc"] >= 2


def test_a_residual_that_a_run_broadcasts_is_still_added():
    def function(x, other):
        return F.relu(conv(conv(x)) + other)

    traced = ol.jit.to_static(function, [InputSpec([None, 8, None, None])] * 2)
    for other in (X, X[:1, :, :1]):
        expected = function(X, other).numpy()
        np.testing.assert_allclose(traced(X, other).numpy(), expected, rtol=1e-4, atol=2e-5)


def test_a_lone_convolution_and_other_dtypes_are_left_alone():
    assert calls_of(lambda x: F.relu(conv(x)), X) == {"fused_conv2d": 1}
    assert calls_of(lambda x: conv(conv(x)), X.astype("float64"))["fused_conv_nhwc"] == 0


def test_a_window_that_keeps_a_length_keeps_its_name():
    def function(x):
        y = F.max_pool2d(conv(x), 2, 1, "SAME")
        return conv(y, stride=(1, 2))

    traced = ol.jit.to_static(function, [InputSpec([1, 8, "height", "width"])])
    assert "float32[1, 8, height, ?1] = " in ol.explain(traced, X[:1]).graph
