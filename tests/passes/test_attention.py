"""Attention with shared heads over a cache, as people write it, is one kernel."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.passes.test_rules import kernels_of, tensors

OP = "fused_grouped_attention"
SHAPES = (2, 6, 3, 8), (2, 2, 7, 8), (2, 2, 7, 8)
OPEN = [InputSpec(["b", 6, "n", 8]), *[InputSpec(["b", 2, "m", 8])] * 2]


def by_expanding(x):
    batch, heads, length, width = x.shape
    spread = x[:, :, None].expand([batch, heads, 3, length, width])
    return spread.reshape([batch, heads * 3, length, width])


def interleaved(x):
    return x.repeat_interleave(3, 1)


def attention(q, k, v, masked=lambda scores, *_: scores, repeated=interleaved):
    scores = q @ repeated(k).mT / math.sqrt(8)
    keys, queries = (
        ol.arange(k.shape[2]),
        (k.shape[2] - q.shape[2] + ol.arange(q.shape[2]))[:, None],
    )
    return F.softmax(masked(scores, keys, queries)) @ repeated(v)


def causal(scores, keys, queries):
    return ol.where(keys <= queries, scores, -math.inf)


BOUNDED = {
    "where": causal,
    "added": lambda s, j, i: s + ol.where(i >= j[None], 0.0, -math.inf),
    "filled": lambda s, j, i: s.masked_fill(j > i, -math.inf),
    "strict": lambda s, j, i: s.masked_fill(~(j < i)[None, None], -math.inf),
    "window": lambda s, j, i: ol.where((j <= i) & (j > i - 2), s, -math.inf),
    "outside a window": lambda s, j, i: s.masked_fill((j > i) | (i - 2 > j), -math.inf),
    "capped": lambda s, j, i: causal(ol.tanh(s / 5) * 5, j, i),
    "biased": lambda s, j, i: causal(s + (j - i) * 0.5, j, i),
}
MASKED = {
    "either": lambda s, j, i: ol.where((j <= i - 3) | (j > i), s, -math.inf),
    "both ends": lambda s, j, i: ol.where((j <= i) & (j <= 9 - i), s, -math.inf),
    "scattered": lambda s, j, i: ol.where(j % 2 == i % 2, s, -math.inf),
    "backwards": lambda s, j, i: ol.where(j[::-1] <= i, s, -math.inf),
    "finite": lambda s, j, i: s.masked_fill(j > i - 5, -1e9),  # The first query sees all alike.
}


def graph_of(function, *arguments, specs=None):
    return ol.explain(ol.jit.to_static(function, specs), *arguments).graph


@pytest.mark.parametrize("specs", [None, OPEN], ids=["known", "open"])
@pytest.mark.parametrize("name", BOUNDED | MASKED)
def test_masks(name, specs):
    def function(q, k, v):
        return attention(q, k, v, (BOUNDED | MASKED)[name])

    found = kernels_of(function, *tensors(*SHAPES), specs=specs, tolerance=1e-4)
    assert found[OP] == 1 and not found.keys() & {"matmul", "softmax", "clone"}
    graph = graph_of(function, *tensors(*SHAPES), specs=specs)
    assert ("last_key" in graph) == ("bool" not in graph) == (name in BOUNDED)


def in_groups(q, k, v):
    q = q.reshape([-1, 2, 3, q.shape[2], 8])
    return F.softmax(q @ k[:, :, None].mT) @ v[:, :, None]


def as_exported(q, k, v):
    batch, _, length, _ = k.shape
    keys = by_expanding(k).reshape([-1, length, 8]).mT.reshape([batch, 6, 8, length])
    scores = (q * 0.6) @ (keys * 0.6)
    weights = F.softmax(scores + ol.where(q[..., :1] > 0, 0.0, -math.inf))
    return ol.where(weights.isnan(), 0, weights) @ by_expanding(v)


def by_function(q, k, v, **options):
    heads = (item.transpose([0, 2, 1, 3]) for item in (q, k, v))
    return F.scaled_dot_product_attention(*heads, **options).flatten(2).exp()


@pytest.mark.parametrize("specs", [None, OPEN], ids=["known", "open"])
@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: attention(q, k, v, repeated=by_expanding),
        lambda q, k, v: attention(q, k, v).transpose([0, 2, 1, 3]).flatten(2).exp(),
        lambda q, k, v: attention(q, k[:, :, :5], v[:, :, :5], causal),
        lambda q, k, v: attention(q, *(ol.concat([x, x[:, :, :3]], 2) for x in (k, v)), causal),
        lambda q, k, v: by_function(q, k, v, is_causal=True),
        lambda q, k, v: by_function(q, k, v, attn_mask=q[..., :1] > 0),
        in_groups,
        as_exported,
    ],
)
def test_spellings(function, specs):
    found = kernels_of(function, *tensors(*SHAPES), specs=specs, tolerance=1e-4)
    assert found[OP] == 1 and not found.keys() & {"matmul", "softmax", "clone", "multiply"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_read_as_it_lies(dtype):
    def all_half(q, k, v):
        weights = F.softmax((q @ interleaved(k).mT * 0.01).astype("float32")).astype(dtype)
        return weights @ interleaved(v)

    def half_cache(q, k, v):
        return attention(q, k.astype("float32"), v.astype("float32"))

    q, k, v = tensors(*SHAPES, dtype=dtype)
    assert kernels_of(all_half, q, k, v, tolerance=5e-2) == {OP: 1}
    assert kernels_of(half_cache, q.astype("float32"), k, v) == {OP: 1}


def test_a_cache_is_read_after_its_write_and_only_where_it_is_shown():
    def step(q, new, cache, start):
        cache[:, :, :, start : start + 3] = new
        rows = (start + ol.arange(3))[:, None]
        return attention(q, cache[0], cache[1], lambda s, keys, _: causal(s, keys, rows))

    traced, cache = ol.jit.to_static(step), ol.full([2, 2, 2, 200, 8], math.nan)
    q, new = tensors(SHAPES[0], (2, 2, 2, 9, 8))
    for start in (0, 3, 6):
        found = traced(q, new[..., start : start + 3, :], cache, ol.asarray(start))
        wanted = attention(q, *new[..., : start + 3, :], causal)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_what_changes_later_is_read_in_time():
    def function(q, k, v):
        k, rows = k + 1, ol.arange(3)[:, None] + 2
        keys, is_shown = interleaved(k), ol.arange(7) <= rows
        k *= 2
        rows += 1
        return F.softmax(ol.where(is_shown, q @ keys.mT, -math.inf)) @ interleaved(v) + k.sum()

    assert kernels_of(function, *tensors(*SHAPES), tolerance=1e-4)[OP] == 1


@pytest.mark.parametrize(
    "repeated",
    [
        lambda x: x.tile([1, 3, 1, 1]),
        lambda x: x[:, None].expand([2, 3, 2, 7, 8]).reshape([2, 6, 7, 8]),
        lambda x: x[:, :, :, None].expand([2, 2, 7, 3, 8]).reshape([2, 6, 7, 8]),
        lambda x: interleaved(x).astype("float16").astype("float32"),
    ],
)
def test_a_near_miss_keeps_its_meaning(repeated):
    kernels_of(lambda *x: attention(*x, causal, repeated), *tensors(*SHAPES), tolerance=1e-4)


def test_lengths_that_only_the_parts_take():
    specs = [InputSpec([None, 6, 3, 8]), *[InputSpec([None, 2, 7, 8])] * 2]
    arguments = tensors((1, 6, 3, 8), *SHAPES[1:])
    assert OP in graph_of(attention, *arguments, specs=specs)
    assert OP not in kernels_of(attention, *arguments, specs=specs, tolerance=1e-4)


def test_heads_that_the_parts_refuse_are_refused():
    def function(q, k):
        return F.softmax(ol.where(q[..., :1] > 0, q @ k.mT, -1e9)) @ k

    with pytest.raises(ValueError, match="matmul"):
        ol.jit.to_static(function, [InputSpec([None, 3, 8])] * 2)(*tensors((4, 3, 8), (2, 3, 8)))
