"""Repeats, identities, spelled-out forms, elementwise groups and the budget for folding."""

import math
import weakref
from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock._passes import folding
from oarlock.nn import functional as F
from oarlock.static import InputSpec


def tensors(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [ol.to_tensor(3 * random.normal(size=shape), dtype) for shape in shapes]


def kernels_of(function, *arguments, specs=None, tolerance=1e-5):
    """Return the kernels of a warm call, and check it against the eager one."""
    traced = ol.jit.to_static(function, specs)
    traced(*arguments)
    with ol.profile() as profile:
        result = traced(*arguments)
    wanted = function(*arguments)
    assert result.dtype is wanted.dtype
    found, wanted = (item.astype("float64").numpy() for item in (result, wanted))
    np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)
    return Counter({row.op: row.calls for row in profile.rows})


def test_a_repeat_runs_once():
    (x,) = tensors((4, 4))
    assert kernels_of(lambda x: x.T.sum(0) @ x.T.sum(0), x) == {"sum": 1, "matmul": 1}


def test_a_write_keeps_equal_calls_apart():
    def function(x, y):
        before = x.sum()
        y += 1
        first, second = x.exp(), x.exp()
        first[0] = 0
        return before, x.sum(), first, second, x.exp()

    shared = ol.zeros(2)
    *values, last = ol.jit.to_static(function)(shared, shared)
    last *= 0
    assert [item.tolist() for item in values[:3]] == [0, 2, [0, pytest.approx(math.e)]]
    assert values[3].tolist() == pytest.approx([math.e] * 2)


@pytest.mark.parametrize(
    "identity",
    [
        lambda x: x * 1 / 1.0,
        lambda x: x.clone().astype("float32").detach(),
        lambda x: -(-x),  # noqa: B002
        lambda x: x.mT.mT,
        lambda x: x.transpose([1, 2, 0]).transpose(0, 2).permute_dims([0, 2, 1]),
        lambda x: x.mT.reshape([2, 4, 3]).mT,
        lambda x: ol.concat([x[...][:, 0:]]).broadcast_to([2, 3, 4]),
        lambda x: x.reshape([6, 4]).reshape([24]).reshape([2, 3, 4]),
    ],
)
def test_an_identity_leaves_nothing(identity):
    (x,) = tensors((2, 3, 4))
    traced = ol.jit.to_static(lambda x: identity(x).sum(0))
    assert traced(x).tolist() == x.sum(0).tolist()
    assert ol.explain(traced, x).graph.count(" = ") == 1


def test_what_only_looks_like_an_identity_stays():
    x = ol.asarray([-0.0, 1.0])
    assert not ol.jit.to_static(lambda x: (x + 0).signbit())(x).any()
    assert ol.jit.to_static(lambda x: (x / 1).sum())(ol.asarray([1])).dtype is ol.float32
    ol.jit.to_static(lambda x: x * 1)(x)[...] = 5
    assert x.tolist() == [0, 1]


def layer_norm(x, w, b):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / ol.sqrt(((x - mean) ** 2).mean(-1, keepdims=True) + 1e-5) * w + b


def layer_norm_by_var(x, w, b):
    variance = x.var(axis=2, correction=0, keepdims=True)
    return b + w * ((x - x.mean(2, keepdims=True)) * ol.rsqrt(1e-3 + variance))


def rms_norm(x, w, b):
    wide = x.astype("float32")
    return w * (wide * ol.rsqrt(wide.pow(2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def interleaved(x, cos, sin):
    return x * cos + ol.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape) * sin


ROOT = math.sqrt(2 / math.pi)
SPELLINGS = [
    ("layer_norm", layer_norm),
    ("layer_norm", layer_norm_by_var),
    ("rms_norm", rms_norm),
    ("rms_norm", lambda x, w, b: x / ol.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)),
    ("gelu", lambda x, w, b: 0.5 * x * (1 + ol.erf(x / math.sqrt(2)))),
    ("gelu", lambda x, w, b: x * (ol.erf(x * 0.70710678) + ol.to_tensor(1.0)) / 2),
    ("gelu", lambda x, w, b: 0.5 * x * (1 + ol.tanh(ROOT * (x + 0.044715 * x**3)))),
    ("gelu", lambda x, w, b: x * 0.5 * (1 + ol.tanh(x * ROOT * (1 + 0.044715 * x * x)))),
    ("silu", lambda x, w, b: ol.sigmoid(x) * x),
    ("silu", lambda x, w, b: x / (1 + ol.exp(-x))),
    ("hardswish", lambda x, w, b: x * ol.clip(x + 3, 0, 6) / 6),
    ("hardswish", lambda x, w, b: x * F.hardsigmoid(x)),
    ("fused_rotary", lambda x, c, s: x * c + ol.concat([-x[..., 4:], x[..., :4]], -1) * s),
    ("fused_rotary", interleaved),
]


@pytest.mark.parametrize(("kernel", "function"), SPELLINGS)
@pytest.mark.parametrize("specs", [None, [InputSpec([None, None, 8])]], ids=["known", "open"])
def test_a_spelled_out_form_is_one_kernel(kernel, function, specs):
    assert kernels_of(function, *tensors((2, 5, 8), 8, 8), specs=specs) == {kernel: 1}


def turned_halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return ol.concat([a * cos - b * sin, a * sin + b * cos], -1)


def turned_neighbours(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return ol.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)


@pytest.mark.parametrize("function", [turned_halves, turned_neighbours])
@pytest.mark.parametrize("length", [5, "n"])
def test_layers_share_the_doubled_tables_of_a_rotation(function, length):
    def twice(x, cos, sin):
        return function(function(x, cos, sin), cos, sin)

    specs = [InputSpec([2, length, 8]), InputSpec([length, 4]), InputSpec([length, 4])]
    found = kernels_of(twice, *tensors((2, 5, 8), (5, 4), (5, 4)), specs=specs, tolerance=1e-4)
    assert found == {"fused_rotary": 2, "concat": 2}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_norm_takes_in_its_casts(dtype):
    arguments = tensors((2, 5, 8), 8, 8, dtype=dtype)
    assert kernels_of(rms_norm, *arguments, tolerance=1e-2) == {"rms_norm": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: 0.5 * x * (1 + ol.erf(x / 1.41)),
        lambda x, y: x * ol.sigmoid(y),
        lambda x, y: x / ol.sqrt((x * x).mean(0, keepdims=True) + 1e-5),
        lambda x, y: x / ol.sqrt((x * x).mean(-1) + 1e-5),
        lambda x, y: x * y + ol.concat([-x[..., 3:], x[..., :3]], -1) * y,
        lambda x, y: x * y + ol.concat([-x[4:], x[:4]], 0) * y,
        lambda x, y: x * y + ol.concat([x[..., 4:], -x[..., :4]], -1) * y,
    ],
)
def test_a_near_miss_is_left_alone(function):
    assert not kernels_of(function, *tensors((8, 8), (8, 8))).keys() & dict(SPELLINGS).keys()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ol.where(x > y, x * 2, y.clip(-1, 1)),
        lambda x, y: ((x < 0) & ~(y == 1)).astype("float32") * 0.1 + x,
        lambda x, y: (x.astype("float64") * 1.5).astype(y.dtype).maximum(y) != x.shape[0] / 5,
    ],
)
def test_a_group_of_elementwise_ops_is_one_exact_kernel(backend, function, dtype):
    specs = [InputSpec(["n", 7], dtype)] * 2
    found = kernels_of(function, *tensors((5, 7), (5, 7), dtype=dtype), specs=specs, tolerance=0)
    assert found == {"fused_map": 1}


def test_folding_is_counted_in_bytes(monkeypatch):
    monkeypatch.setattr(folding, "MOST_BYTES", 4000)
    x = ol.ones(())
    for dtype, is_folded in [("uint8", True), ("float64", False)]:
        found = kernels_of(lambda x, dtype=dtype: (ol.ones(1000, dtype) * x).sum(), x)
        assert ("ones" not in found) is is_folded


def test_a_plan_keeps_only_so_much(monkeypatch):
    monkeypatch.setattr(folding, "MOST_PLAN_BYTES", 3 * 4000)
    found = kernels_of(lambda x: sum(ol.full([1000], 1.0 + i) @ x for i in range(5)), ol.ones(1000))
    assert found["full"] == 2


def long_fold(weight, other):
    """More folded nodes in a row than a plan checks one by one."""
    steps = [weight]
    for _ in range(6):
        steps.append(ol.cumulative_sum(steps[-1][::-1]))
    return steps[2], ol.maximum(steps[-1], 1000 * other)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_long_run_of_folded_nodes_sees_each_write(is_shared):
    weight, array, x = ol.ones(3), np.ones(3, "float32"), ol.ones(3)
    other = ol.from_dlpack(array) if is_shared else ol.ones(3)

    def function(x):
        early, late = long_fold(weight, other)
        return x * early - late

    traced = ol.jit.to_static(function)
    for target in weight, array if is_shared else other, weight:
        assert traced(x).tolist() == traced(x).tolist() == function(x).tolist()
        target[1] += 2
    assert traced(x).tolist() == function(x).tolist()
    with ol.profile() as profile:
        traced(x)
    assert "cumulative_sum" not in {row.op for row in profile.rows}


def test_an_idle_plan_keeps_no_outdated_folded_value():
    weight, made = ol.ones(3), []
    backend = ol.plugin.registry.backend("watches_folded_values")

    @backend.kernel("maximum", dtypes=["float32"])
    def maximum(x, y):
        made.append(weakref.ref(result := np.maximum(x, y)))
        return result

    traced = ol.jit.to_static(lambda x: long_fold(weight, weight)[1] @ x)
    with ol.use_backend(backend.name, fallback="allow"):
        traced(ol.ones([3, 1]))
        weight[0] = 2
        traced(ol.ones([3, 2]))
    assert [item() is None for item in made] == [True, False]


def test_what_follows_from_lengths_is_folded_for_each():
    def function(x):
        return x * ol.arange(x.shape[0]).astype("float32").cumsum()

    traced = ol.jit.to_static(function, [InputSpec([None])])
    for length, is_new in [
        (3, True),
        (3, False),
        (4, True),
        (3, False),
        (2**19, True),
        (2**19, True),
    ]:
        x = ol.ones(length)
        with ol.profile() as profile:
            result = traced(x)
        assert (result == function(x)).all() and (len(profile.rows) > 1) is is_new
