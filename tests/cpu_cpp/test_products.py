"""cpu_cpp picks its loops by shape and layout. These cross each boundary between them."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._ops.quantized.few_bits import quantized_linear
from oarlock._ops.quantized.integers import integer_linear

fused_linear = introspect.find_op("fused_linear").function
fused_attention = introspect.find_op("fused_attention").function
fused_attention_grad = introspect.find_op("fused_attention_grad").function
DTYPES = ["float32", "float64"]


@pytest.fixture(autouse=True)
def native():
    with ol.use_backend("cpu_cpp", fallback="error"):
        yield


def whole_numbers(random, shape, dtype, transposed=False):
    """Their products and sums are exact in any order."""
    values = random.integers(-3, 4, shape[::-1] if transposed else shape).astype(dtype)
    return values.T if transposed else values


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("depth", [0, 1, 7, 33, 401, 1024, 4200])
def test_every_way_to_multiply(depth, dtype):
    random = np.random.default_rng(depth)
    sizes = [1, 2, 7, 8, 13, 25, 67, 300] if depth < 1000 else [1, 5, 130]
    for rows, columns, *flips in itertools.product(sizes, sizes, *[[False, True]] * 2):
        x, weight = (
            whole_numbers(random, shape, dtype, flip)
            for shape, flip in zip([(rows, depth), (depth, columns)], flips, strict=True)
        )
        bias, residual = (whole_numbers(random, s, dtype) for s in [(columns,), (rows, columns)])
        product, context = x @ weight, f"{rows} x {columns}, transposed {flips}"
        operands = [ol.asarray(item) for item in (x, weight, bias, residual)]
        assert np.array_equal(operands[0] @ operands[1], product), context
        wanted = np.maximum(product + bias, 0) + residual
        assert np.array_equal(fused_linear(*operands, activation=1), wanted), context


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [0, 5, 32, 64])
def test_attention_on_views_of_one_projection(width, dtype):
    random = np.random.default_rng(width)
    for queries, keys in itertools.product([1, 4, 9, 13, 50, 130], [0, 1, 9, 64, 450]):
        projected = random.normal(size=(2, max(queries, keys), 3, 3, width)).astype(dtype)
        query, key, value = ol.asarray(projected).transpose([2, 0, 3, 1, 4])
        mask = ol.asarray(random.normal(size=(keys, queries, 1, 2)).astype(dtype).T)
        value = value if width else ol.ones([2, 3, keys, 2], dtype)
        operands = query[:, :, :queries], key[:, :, :keys], value[:, :, :keys]
        for masks in [(), (mask,), (mask[:, :, :1].clone(),), (mask[..., :1],)]:
            actual = fused_attention(*operands, *masks, scale=0.2)
            with ol.use_backend("numpy_ref"):
                wanted = fused_attention(*operands, *masks, scale=0.2)
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "features"), [(0, 2), (3, 0), (1, 1), (5, 19), (32, 64)])
def test_attentions_gradient_however_many_keys_each_block_sees(width, features, dtype):
    random = np.random.default_rng(width)
    for queries, keys in itertools.product([0, 1, 9, 50, 205], [0, 1, 9, 64, 301]):
        shapes = (queries, features), (queries, width), (keys, width), (keys, features)
        operands = [
            ol.asarray(random.normal(size=(rows, 3, columns)).astype(dtype)).transpose(0, 1)
            for rows, columns in shapes
        ]
        causal = np.where(np.tri(queries, keys), random.normal(size=(queries, keys)), -np.inf)
        padding = np.where(np.arange(keys) <= random.integers(70, size=(3, 1, 1)), 0, -np.inf)
        for masks in [(), (causal,), (causal[::-1].copy("F"),), (padding,)]:
            arguments = *operands, *(ol.asarray(item, dtype) for item in masks)
            with ol.use_backend("numpy_ref"):
                wanted = fused_attention_grad(*arguments, scale=0.2)
            for found, right in zip(
                fused_attention_grad(*arguments, scale=0.2), wanted, strict=True
            ):
                bound = 50 * np.finfo(dtype).eps * np.abs(right.numpy()).max(initial=1)
                np.testing.assert_allclose(found, right, rtol=0, atol=bound, equal_nan=False)


@pytest.mark.parametrize("queries", [3, 20])
def test_special_values_in_attention_reach_the_queries_that_see_them(queries):
    query, key, value = ol.ones([queries, 8]), ol.ones([11, 8]), ol.ones([11, 2])
    mask = ol.zeros([queries, 11])
    mask[0], mask[1, 10], mask[2, 4] = -np.inf, np.nan, -np.inf
    value[4, 1] = np.inf
    wanted = [[np.nan, np.nan], [np.nan, np.nan], [1, 1]] + [[1, np.inf]] * (queries - 3)
    np.testing.assert_allclose(fused_attention(query, key, value, mask), wanted, rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_weights_that_a_plan_keeps_packed(dtype):
    """One copy serves any number of rows, and a square weight's transpose needs another."""
    random = np.random.default_rng(0)
    for width, transposed in itertools.product([77, 450], [False, True]):
        values = whole_numbers(random, (width, width), dtype, transposed)
        weight = ol.to_tensor(values.T).T if transposed else ol.to_tensor(values)
        planned = ol.jit.to_static(
            lambda x, weight=weight: (x @ weight + x, ol.matmul(x, weight, transpose_y=True))
        )
        for rows in [1, 5, 9, 61, 130] * 2:
            x = whole_numbers(random, (rows, width), dtype)
            first, second = planned(ol.asarray(x))
            assert np.array_equal(first, x @ values + x) and np.array_equal(second, x @ values.T)


def test_attention_to_more_keys_than_memory_holds():
    keys = ol.ones([1]).broadcast_to([2**60, 1])
    with pytest.raises(MemoryError):
        fused_attention(ol.ones([48, 1]), keys, keys)


def test_add_layer_norm_far_from_zero():
    add_layer_norm = introspect.find_op("fused_add_layer_norm").function
    result = add_layer_norm(ol.full([2], 30000.0), ol.asarray([1.0, 3.0]), 2, epsilon=0)
    assert result.tolist() == [-1, 1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 3, 8, 70])
def test_half_weights_in_every_layout(dtype, rows):
    random = np.random.default_rng(0)
    x, stored = (ol.to_tensor(random.normal(size=s), dtype) for s in [(rows, 403), (403, 806)])
    for weight in (stored[:, :403], stored[:, 3:406].T, stored[:, ::2], stored[::-1, :5]):
        wanted = x.astype("float64").numpy() @ weight.astype("float64").numpy()
        for found in (x @ weight, (weight.T @ x.T).T):
            np.testing.assert_allclose(found.astype("float64"), wanted, 2**-8, 1e-4)


@pytest.mark.parametrize("rows", [1, 4, 5, 150])
@pytest.mark.parametrize(("bits", "group_size"), [(8, 32), (4, 32), (2, 16), (8, 1024)])
def test_few_bits_at_their_extremes_do_not_overflow(bits, group_size, rows):
    codes = ol.zeros([37, 1024 // group_size, group_size * bits // 8], "uint8")
    zeros, x = ol.full(codes.shape[:2], 255, "uint8"), ol.full([rows, 1024], 3.0)
    found = quantized_linear(x, [codes], ol.ones(zeros.shape), zeros, bits=bits, rounds_x=True)
    np.testing.assert_allclose(found, -3 * 255 * 1024, 1e-6)


@pytest.mark.parametrize("value", [64, -64, 65, 127, -128])
def test_integer_products_do_not_saturate(value):
    x, weight = ol.full([7, 1001], 255, "uint8"), ol.ones([1001, 40], "int8")
    weight[:, 37] = value
    wanted = x.numpy().astype("int32") @ weight.numpy().astype("int32")
    np.testing.assert_array_equal(integer_linear(x, weight), wanted, strict=True)
