"""Draws stay within their half-open range, and are even over it."""

import math

import numpy as np
import pytest

import oarlock as ol
from tests.support import leaf
from tests.support.running import in_every_way

pytestmark = pytest.mark.usefixtures("backend")

COUNT = 40_000
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture(autouse=True)
def seeded():
    ol.seed(3)


def assert_even(bins, count):
    """To five standard deviations."""
    found = np.bincount(np.asarray(bins, "int64"), minlength=count)
    assert len(found) == count
    assert np.abs(found - len(bins) / count).max() < 5 * math.sqrt(len(bins) / count)


@in_every_way
def test_no_draw_equals_the_upper_end(run):
    found = run(lambda x: ol.uniform([100_000], "bfloat16", min=1, max=2) * x, ol.ones(1))
    assert (found.min().item(), found.max().item()) == (1, 2 - 2**-7)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_stays_within_any_range(dtype):
    top, tiny = ol.finfo(dtype).max, ol.finfo(dtype).smallest_normal
    for low, high in [(0, 1), (-2, -1), (0.1, 0.3), (100, 128), (-top, top), (0, tiny), (3, -1)]:
        found = ol.uniform([COUNT], dtype, low, high)
        assert found.dtype.name == dtype and not (found == high).any()
        shares = (found.astype("float64").numpy() / 2 - low / 2) / (high / 2 - low / 2)
        assert shares.min() >= 0 and shares.max() < 1, (low, high)
        assert shares.mean() == pytest.approx(0.5, abs=0.02), (low, high)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sign", [1, -1])
def test_each_of_a_few_values_is_as_likely(dtype, sign):
    step, low = ol.finfo(dtype).eps, sign * 1.5
    found = ol.uniform([COUNT], dtype, low, low + 4 * step).astype("float64").numpy()
    assert_even((found - low) / step, 4)


def test_bounds_that_are_tensors():
    low, high = leaf(1.0), leaf(2.0)
    values = ol.uniform([COUNT], "bfloat16", low, high)
    assert values.dtype is ol.bfloat16 and values.max().item() < 2
    slopes = ol.grad(values.astype("float32").sum(), [low, high])
    assert [item.item() / COUNT for item in slopes] == pytest.approx([0.5, 0.5], abs=0.01)


def test_empty_and_impossible_ranges():
    assert ol.uniform([2], min=3, max=3).tolist() == [3, 3]
    for dtype, high in [("float16", 1e5), ("float32", math.inf), ("float64", math.nan)]:
        with pytest.raises(ValueError, match=f"must be finite in {dtype}"):
            ol.uniform([2], dtype, 0, high)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 3 * 2**61, "int64"),
        (0, 3 * 2**61, "uint64"),
        (-3 * 2**61, 3 * 2**61 + 5, "int64"),
        (-(2**63), 2**63 - 1, "int64"),
        (-(2**31), 2**30, "int32"),
        (-128, 127, "int8"),
    ],
)
def test_randint_is_even_however_wide(low, high, dtype):
    found = ol.randint(low, high, [COUNT], dtype).tolist()
    assert low <= min(found) and max(found) < high
    assert_even([(value - low) * 3 // (high - low) for value in found], 3)
    assert_even([value % 5 for value in found], 5)
