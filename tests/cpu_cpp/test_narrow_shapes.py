"""cpu_cpp has loops of its own for many short rows. These cross each of their thresholds."""

import numpy as np
import pytest

import oarlock as ol

WIDTHS = [*range(1, 19), 31, 32, 33, 47, 48, 65, 127, 128, 129, 256, 257]


def small_numbers(shape, dtype, seed=0):
    """They have many ties, and their sums are exact in any order."""
    return np.random.default_rng(seed).integers(0, 40, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("rows", [63, 301, 4099])
def test_reductions_and_scans(rows, dtype):
    for width in WIDTHS[:19]:
        array = small_numbers((rows, width), dtype)
        array[-2, -1] = 41
        if array.dtype.kind == "f":
            array[[5, 9, -1], 0] = np.nan
        for view in (array, array[::-1], array.T.copy().T):
            for name in ("sum", "cumsum", "max", "argmax", "argmin"):
                for axis in (0, 1):
                    found = getattr(ol, name)(ol.asarray(view), axis)
                    np.testing.assert_array_equal(found, getattr(np, name)(view, axis))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("rows", [1, 7, 255, 300])
def test_joining_broadcasting_and_multiplying(rows, dtype):
    for width in WIDTHS:
        a, b, none = (small_numbers((rows, n), dtype, n) for n in (width, width + 3, 0))
        x, y = ol.asarray(a), ol.asarray(b)
        assert np.array_equal(ol.concat([x, ol.asarray(none), y, x], 1), np.hstack([a, b, a]))
        assert np.array_equal(x + x[0], a + a[0])
        assert np.array_equal(ol.clip(x[0], 5, x), np.clip(a[0], 5, a))
        assert np.array_equal(y[:, 3:] + x[0], b[:, 3:] + a[0])
        assert np.array_equal(y[:, ::2].clone(), b[:, ::2])
        if dtype != "float16":
            assert np.array_equal(y[:, 3:] @ x[0], b[:, 3:] @ a[0])
