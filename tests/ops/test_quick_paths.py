"""Calls that choose a method by their sizes or values give the plain answer on each."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

same = np.testing.assert_array_equal


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint8"])
@pytest.mark.parametrize("length", [100, 3000, 40_000])
def test_sorting_keys_that_are_in_order_or_few(dtype, length):
    rising = np.arange(length)
    for keys in rising, -rising, -rising // 2, rising * 0, np.append(rising, 0), rising * 7919 % 5:
        array = keys.astype(dtype)
        x = ol.asarray(array)
        same(x.argsort().numpy(), array.argsort(stable=True))
        same(x.argsort(descending=True).numpy(), (-array.astype(float)).argsort(stable=True))
        same(x.sort().numpy(), np.sort(array))


@pytest.mark.parametrize(
    ("dtype", "other"),
    [("int64", "int64"), ("int8", "int64"), ("uint8", "int8"), ("float32", "float64")],
)
@pytest.mark.parametrize(("count", "step"), [(3, 1), (40, 1), (40, 2**40)])
def test_isin(dtype, other, count, step):
    random = np.random.default_rng(0)
    x = (random.integers(-128, 128, (20, 9)) * step).astype(dtype)
    others = (random.integers(-90, 90, count) * step).astype(other)
    if x.dtype.kind == "f":
        x[0, :2], others[:2] = [np.nan, -0.0], [np.nan, 0.0]
    same(ol.isin(ol.asarray(x), ol.asarray(others)).numpy(), np.isin(x, others), strict=True)


def test_isin_at_the_ends_of_int64():
    ends = ol.asarray([-(2**63), 2**63 - 1, 0])
    assert ol.isin(ends, ol.arange(5) + (2**63 - 5)).tolist() == [False, True, False]
    assert ol.isin(ends, ol.arange(5)).tolist() == [False, False, True]


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 120), ("float64", 1000)])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5000), (300, 40)])
def test_norms_at_every_scale(dtype, reach, shape):
    random = np.random.default_rng(0)
    for power in np.linspace(-reach - 15, reach, 23):
        array = (random.normal(size=shape) * 2 ** (power - random.uniform(0, 9))).astype(dtype)
        array[-1] /= 1024
        for axis in None, 0, 1:
            expected = np.sqrt((array.astype(np.longdouble) ** 2).sum(axis))
            actual = ol.linalg.vector_norm(ol.asarray(array), axis=axis).numpy()
            limits = np.finfo(dtype)
            assert np.all(
                abs(actual - expected) <= 8 * limits.eps * expected + limits.smallest_subnormal
            )


@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize("shape", [(), (2,), (2, 0), (2, 3)])
def test_stacking(count, shape):
    array = np.random.default_rng(0).normal(size=(*shape, count))
    parts, expected = ol.unstack(ol.asarray(array), -1), np.unstack(array, axis=-1)
    for axis in range(len(shape) + 1):
        stacked = ol.stack(parts, axis).numpy()
        same(stacked, np.stack(expected, axis), strict=True)
        assert stacked.flags.c_contiguous
    same(ol.to_tensor([parts, parts]).numpy(), np.array([expected, expected]), strict=True)


def test_lists_of_unlike_tensors():
    one, half = ol.ones([2], "int32"), ol.full([2], 0.5, "float64")
    assert ol.to_tensor([one, half]).tolist() == [[1, 1], [0.5, 0.5]]
    assert ol.to_tensor([one, one], "float16").dtype is ol.float16
    with pytest.raises(ValueError, match="rectangular"):
        ol.to_tensor([one, one[:1]])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_along_axis_with_many_indices(axis):
    random = np.random.default_rng(0)
    array = random.normal(size=(25, 25, 25))
    for least in 0, -25:
        indices = random.integers(least, 25, array.shape)
        actual = ol.take_along_axis(ol.asarray(array), ol.asarray(indices), axis)
        same(actual.numpy(), np.take_along_axis(array, indices, axis))
    indices = abs(indices)
    with pytest.raises(IndexError, match="index 25"):
        ol.take_along_axis(ol.asarray(array), ol.asarray(indices), axis)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("side", [1, 2, 3, 4, 5, 12, 13])
def test_small_matrices(dtype, side):
    array = np.random.default_rng(0).normal(size=(50, side, side)) + 2 * side * np.eye(side)[::-1]
    x, close = ol.asarray(array, dtype), 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(ol.linalg.inv(x).numpy(), np.linalg.inv(array), atol=close)
    np.testing.assert_allclose(ol.linalg.det(x).numpy(), np.linalg.det(array), rtol=close)
    for upper in False, True:
        factor = ol.linalg.cholesky(x @ x.mT, upper=upper).numpy()
        expected = np.linalg.cholesky(array @ array.mT, upper=upper)
        np.testing.assert_allclose(factor, expected, atol=close * side)


def test_conversions_where_vectors_give_way_to_single_elements():
    for place in range(40):
        integers, floats = np.arange(40) - 20, np.linspace(-9, 9, 40, dtype=np.float32)
        integers[place], floats[place] = 2**31 + 2**10, -(2.0**40)
        same(ol.asarray(integers).astype("float32").numpy(), integers.astype(np.float32))
        same(ol.asarray(floats).astype("int64").numpy(), floats.astype(np.int64))
        assert ol.asarray(floats).astype("int32").tolist() == [
            max(int(x), -(2**31)) for x in floats
        ]
        floats.view(np.uint32)[place] = 0x7FFFFFFF
        wide = ol.asarray(floats) * 40
        same(wide.astype("uint8").numpy(), np.nan_to_num(wide.numpy()).clip(0, 255).astype("uint8"))
        same(ol.asarray(floats).astype("bool").numpy().view(np.uint8), floats != 0)
        for half in "float16", "bfloat16":
            assert ol.asarray(floats).astype(half).isnan().nonzero()[0].tolist() == [place]


def test_cross_entropy_keeps_the_digits_of_a_sure_answer():
    logits = ol.to_tensor([[30.0, 0.0, 1.0]], stop_gradient=False)
    loss = F.cross_entropy(logits, ol.asarray([0]))
    others = np.exp([-30, -29])
    assert loss.item() == pytest.approx(others.sum(), rel=1e-5, abs=0)
    expected = [[-others.sum(), *others]]
    np.testing.assert_allclose(ol.grad(loss, logits)[0].numpy(), expected, rtol=1e-5)
