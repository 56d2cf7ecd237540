"""What a mask hides from attention has no effect, whatever it holds."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock.nn import functional as F
from tests.support import assert_close, assert_values, leaf
from tests.support.running import in_every_way

pytestmark = pytest.mark.usefixtures("anywhere")

attend = F.scaled_dot_product_attention
JUNK = [math.nan, math.inf, -math.inf, 3e38]


def column(*values):
    return ol.to_tensor(values, "float32").reshape([1, -1, 1, 1])


def drawn(queries, keys):
    random = np.random.default_rng(0)
    return [random.normal(size=(1, n, 2, 12)).astype("float32") for n in (queries, keys, keys)]


def with_junk(array, rows):
    array = array.copy()
    array[:, rows] = np.resize(JUNK, len(rows))[:, None, None]
    return array


def result_and_gradients(arrays, used=slice(None), **options):
    leaves = list(map(leaf, arrays))
    ol.seed(0)
    result = attend(*leaves, **options)[:, used]
    return [result, *ol.grad((result * result).sum(), leaves)]


def assert_all_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert wanted.isfinite().all()
        assert_close(actual.detach().to("cpu"), wanted.detach().to("cpu"), scale=10)


@in_every_way
def test_the_first_query_sees_the_first_key_alone(run):
    def causal(*operands):
        return attend(*operands, is_causal=True).flatten()

    for junk in JUNK:
        assert run(causal, column(2, 1), column(1, junk), column(4, 6)).tolist()[0] == 4
    # What a query does see still counts.
    assert_values(run(causal, column(1, 1), column(1, math.nan), column(4, 6)), [4, math.nan])
    for junk in JUNK[:3]:
        assert_values(run(causal, column(1, 1), column(1, 1), column(4, junk)), [4, junk])


@pytest.mark.parametrize("dropout_p", [0, 0.25])
@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (7, 21), (110, 70)])
def test_the_unused_rows_of_a_cache(queries, keys, dropout_p):
    query, key, value = drawn(queries, keys)
    unused = [1, *range(keys - 5, keys)]
    options = {"attn_mask": ol.to_tensor(~np.isin(range(keys), unused)), "dropout_p": dropout_p}
    expected = result_and_gradients([query, key, value], **options)
    spoilt = [query, with_junk(key, unused), with_junk(value, unused[::-1])]
    assert_all_close(result_and_gradients(spoilt, **options), expected)


@pytest.mark.parametrize("length", [6, 110])
def test_later_positions_reach_no_earlier_result_or_its_gradients(length):
    arrays, later = drawn(length, length), list(range(length - 4, length))
    options = {"used": slice(length - 4), "is_causal": True}
    found = result_and_gradients([with_junk(item, later) for item in arrays], **options)
    assert_all_close(found, result_and_gradients(arrays, **options))


def test_a_query_that_sees_nothing():
    query, key, value = drawn(3, 4)
    mask = ol.to_tensor([[True, True, False, False], [False] * 4, [True, False, False, False]])
    spoilt = [with_junk(query, [1]), with_junk(key, [2, 3]), with_junk(value, [2, 3])]
    found = result_and_gradients(spoilt, attn_mask=mask)
    assert_all_close(found, result_and_gradients([query, key, value], attn_mask=mask))


def test_the_gradient_of_a_mask_and_second_gradients():
    def gradients(*arrays):
        query, key, value = map(leaf, arrays)
        mask = leaf([0.5, -math.inf, 0, -math.inf], "float32")
        total = attend(query, key, value, mask).square().sum()
        of_query, of_mask = ol.grad(total, [query, mask], create_graph=True)
        return [of_mask, *ol.grad(of_query.square().sum(), [query, key, value])]

    query, key, value = drawn(3, 4)
    found = gradients(query, with_junk(key, [1, 3]), with_junk(value, [3, 1]))
    assert_all_close(found, gradients(query, key, value))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_op_and_its_decomposition_in_other_dtypes(dtype):
    info = introspect.find_op("fused_attention")
    rows = [[1], [1]], [[1], [math.nan], [1]], [[4], [math.inf], [6]], [0, -math.inf, 0]
    operands = [ol.to_tensor(item, dtype) for item in rows]
    for function in (info.function, info.decomposition):
        assert_values(function(*operands, scale=1.0), [[5], [5]], dtype)
