"""The paths of products and attention that the conformance kit's samples do not reach."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock._ops.fused.blocks import fused_linear
from oarlock._ops.fused.grouped_attention import fused_grouped_attention
from oarlock._ops.fused.products import fused_linears
from oarlock._ops.quantized.few_bits import quantized_linear
from oarlock._ops.quantized.integers import integer_linear
from tests.support import IS_FULL, assert_close


def noise(*shape, dtype="float32"):
    values = np.random.default_rng(shape).standard_normal(shape)
    return ol.to_tensor(values, dtype, "cpu")


def whole(dtype, *shape):
    return ol.to_tensor(np.random.default_rng(shape).integers(0, 256, shape).astype(dtype))


def compare(function, *inputs, scale=1):
    """The function makes its views itself, since a copy to the GPU would be contiguous."""
    with ol.use_backend("numpy_ref"):
        expected = function(*inputs)
    actual = function(*(item.to("gpu") for item in inputs))
    assert actual.place == ol.CUDAPlace(0)
    assert_close(actual.to("cpu"), expected, scale)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_epilogue(dtype):
    x, weight = noise(2, 5, 40, dtype=dtype), noise(40, 24, dtype=dtype)
    bias, residual = noise(24, dtype=dtype), noise(2, 5, 24, dtype=dtype)
    x[0, 1, 2] = math.nan  # ReLU must keep it.
    for activation, has_bias, has_residual in itertools.product(range(4), (0, 1), (0, 1)):

        def product(x, weight, bias, residual, settings=(activation, has_bias, has_residual)):
            ends = bias if settings[1] else None, residual if settings[2] else None
            return fused_linear(x, weight, *ends, settings[0])

        compare(product, x, weight, bias, residual, scale=10 if x.dtype.itemsize > 2 else 1)


# Rows, depth, and the columns of each weight. A few rows have too few runs for their lanes, several
# for each, or lanes in several warps. Many rows have their weights in one slab, or in several.
SIZES = [(1, 24, (5, 0, 130)), (3, 584, (300,)), (4, 2056, (3, 4, 1, 2)), (7, 64, (16, 8))]
SIZES += [(33, 64, (16, 24)), *([(2, 4097, (3, 4100))] if IS_FULL else [])]


@pytest.mark.parametrize(("rows", "depth", "widths"), SIZES)
@pytest.mark.parametrize(
    ("dtype", "stored"),
    [(item, item) for item in ("float16", "bfloat16", "float32")]
    + [("float32", "float16"), ("float32", "bfloat16")],
)
def test_weights_side_by_side(dtype, stored, rows, depth, widths):
    def product(x, bias, residual, *weights):
        return fused_linears(x[:, 8:], [item.T for item in weights], bias, residual)

    ends = noise(sum(widths), dtype=dtype), noise(rows, sum(widths), dtype=dtype)
    weights = [noise(width, depth, dtype=stored) for width in widths]
    scale = math.sqrt(depth) if dtype == "float32" else 1
    compare(product, noise(rows, depth + 8, dtype=dtype), *ends, *weights, scale=scale)


@pytest.mark.parametrize(("rows", "depth"), [(1, 0), (1, 5), (3, 700)])
def test_half_precision_weights_with_dense_rows(rows, depth):
    def product(x, bias, first, second):
        return fused_linears(x.T, [first[:, 8:], second], bias, activation=2)

    weights = noise(depth, 80, dtype="float16"), noise(depth, 8, dtype="bfloat16")
    compare(product, noise(depth, rows), noise(80), *weights, scale=30)


@pytest.mark.parametrize(("rows", "depth", "widths"), SIZES)
@pytest.mark.parametrize(("dtype", "bits"), [("float32", 4), ("bfloat16", 8), ("float16", 2)])
def test_few_bits(dtype, bits, rows, depth, widths):
    def product(x, scales, zero_points, residual, *codes):
        zero_points = zero_points if bits == 4 else None
        return quantized_linear(x, codes, scales, zero_points, None, residual, bits=bits)

    groups, columns = -(-depth // 16), sum(widths)
    scales, zero_points = noise(columns, groups) / 2**bits, whole("uint8", columns, groups) % 16
    codes = [whole("uint8", width, groups, 2 * bits) for width in widths]
    x, residual = noise(rows, depth, dtype=dtype), noise(rows, columns, dtype=dtype)
    scale = math.sqrt(depth) if dtype == "float32" else 1
    compare(product, x, scales.astype("float16"), zero_points, residual, *codes, scale=scale)


def test_a_sum_of_bytes_that_wraps():
    x = ol.full((140_000,), 255, "uint8", device="gpu")
    total = integer_linear(x, x[:, None]).item()
    assert total == np.int64(140_000 * 255**2).astype("int32")


# Queries, heads, keys, width and features: a prompt in tall tiles, one in short ones, one token
# whose keys are split among blocks, and both kinds of tile with several of the features.
SHAPES = [(70, 6, 150, 32, 32), (5, 2, 70, 20, 7), (1, 3, 700, 64, 64), (2, 1, 330, 72, 200)]
SHAPES += [(40, 3, 70, 72, 200)]


@pytest.mark.parametrize(("queries", "heads", "keys", "width", "features"), SHAPES)
@pytest.mark.parametrize(
    ("dtype", "cached"), [("float32", "float32"), ("float32", "float16"), ("bfloat16", "bfloat16")]
)
def test_attention_over_a_cache(dtype, cached, queries, heads, keys, width, features):
    shared = 2 if heads == 6 else 1
    query = noise(queries, heads, width, dtype=dtype)
    key, value = (noise(keys, shared, n, dtype=cached) for n in (width, features))
    mask = noise(heads, 1, keys, dtype=dtype)
    last = ol.arange(keys - 9 - queries, keys - 9, device="cpu")[:, None]
    mask[..., 40], key[40], value[40] = -math.inf, math.nan, math.inf
    key[-9:], value[-9:], value[-10, :, 0] = math.inf, math.nan, -math.inf

    def attend(query, key, value, mask, first, last):
        return fused_grouped_attention(query, key, value, mask, first, last, width**-0.5)

    for window in (10**18, 100):
        compare(attend, query, key, value, mask, last - window, last.astype("int32"))


@pytest.mark.parametrize("zero_rows", ["none", "hidden", "nan"])
@pytest.mark.parametrize("keys", [0, 9, 400])
def test_rows_with_no_softmax(keys, zero_rows):
    query, key = noise(4, 1, 8), noise(keys, 1, 8)
    query[1] = math.nan
    mask = ol.zeros([4, keys], device="cpu")
    mask[2, -1:] = math.inf
    last = ol.asarray([[-(2**63)], [5], [2**63 - 1], [3]], device="cpu")

    def attend(query, key, mask, last):
        return fused_grouped_attention(query, key, key, mask, last_key=last, zero_rows=zero_rows)

    compare(attend, query, key, mask, last)
