"""Attention's blocks, chunks and parts, at sizes on both sides of each."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock._ops.fused.grouped_attention import fused_grouped_attention


def operands(queries, group, keys, width, dtype="float32"):
    random = np.random.default_rng(0)
    shapes = (queries, 2 * group, width), (keys, 2, width), (keys, 2, width)
    dtypes = "float64" if dtype == "float64" else "float32", dtype, dtype
    return [ol.to_tensor(random.normal(size=x), y) for x, y in zip(shapes, dtypes, strict=True)]


def masks(queries, keys):
    rows = ol.arange(keys - queries - 70, keys - 70)[:, None]
    yield {"last_key": rows}
    yield {"first_key": rows - 100, "last_key": rows, "softcap": 2.0}
    is_shown = (ol.arange(keys) <= rows) & (ol.arange(keys) > 20) & (ol.arange(keys) % 7 > 0)
    yield {"mask": ol.where(is_shown, ol.arange(keys) / keys, -math.inf), "zero_rows": "hidden"}


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize(
    "sizes", [(1, 3, 900, 64), (1, 1, 75, 20), (2, 5, 333, 104), (33, 4, 150, 8), (230, 1, 300, 13)]
)
def test_values_threads_and_hidden_rows(sizes, dtype):
    query, key, value = operands(*sizes, dtype)
    for options in masks(sizes[0], sizes[2]):
        with ol.use_backend("numpy_ref"):
            wanted = fused_grouped_attention(query, key, value, scale=0.3, **options)
        found = fused_grouped_attention(query, key, value, scale=0.3, **options)
        np.testing.assert_allclose(found, wanted, atol=1e-12 if dtype == "float64" else 1e-5)
        spoiled, threads = [key.clone(), value.clone()], ol.get_num_threads()
        for item in spoiled:
            item[-70:] = math.nan
            if "mask" in options:
                item[::7] = math.inf
        ol.set_num_threads(3 if threads == 1 else 1)
        try:
            again = fused_grouped_attention(query, *spoiled, scale=0.3, **options)
        finally:
            ol.set_num_threads(threads)
        np.testing.assert_array_equal(again, found)


@pytest.mark.parametrize("queries", [1, 40])
def test_a_mean_of_huge_values_does_not_overflow(queries):
    found = fused_grouped_attention(
        *(ol.full([n, 1, 8], x) for n, x in [(queries, 0.0), (500, 0.0), (500, 3e38)])
    )
    np.testing.assert_allclose(found, 3e38, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"key": ol.ones([5, 3, 8]), "value": ol.ones([5, 3, 8])}, ValueError, "divisor of its"),
        ({"value": ol.ones([4, 2, 8])}, ValueError, "differ only in their width"),
        ({"key": ol.ones([5, 2, 8], "float64")}, TypeError, "key must have the dtype of query"),
        ({"mask": ol.ones([5], "float64")}, TypeError, "got float32 and float64"),
        ({"last_key": ol.arange(5)}, ValueError, r"last_key must broadcast to \(4, 3, 1\)"),
        ({"softcap": -1.0}, ValueError, "softcap must be from 0"),
    ],
)
def test_bad_arguments(options, error, cause):
    given = dict(zip(("query", "key", "value"), operands(3, 2, 5, 8), strict=True))
    with pytest.raises(error, match=cause):
        fused_grouped_attention(**given | options)
