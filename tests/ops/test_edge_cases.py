"""The edges of particular kernels. Faults of a general kind are in test_pitfalls.py."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import assert_values

pytestmark = pytest.mark.usefixtures("backend")

NAN, INF = math.nan, math.inf
t = ol.to_tensor


def test_integer_zero_divisors_are_refused_before_any_write():
    x = ol.full([200_000], 9, "int32")
    y = ol.ones_like(x) * 2
    y[-1] = 0
    with pytest.raises(ZeroDivisionError, match="floor_divide: y must hold no integer zero"):
        x //= y
    assert (x == 9).all()
    with pytest.raises(ZeroDivisionError, match="remainder"):
        x % 0
    with pytest.raises(ValueError, match="pow: y must not be negative"):
        x**-1


@pytest.mark.parametrize("dtype", "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split())
def test_integer_division_matches_python(dtype):
    """Around the multiples of each divisor, where a rounded quotient would be off by one."""
    low, high = ol.iinfo(dtype).min, ol.iinfo(dtype).max
    sizes = [1, 2, 3, 7, 49, 64, 127, high // 3, high // 2 + 1, high - 1, high]
    for y in sizes + ([low, *(-size for size in sizes)] if low else []):
        multiples = [0, y, 5 * y, -y, low // y * y, high // y * y, low, high]
        xs = [x + step for x in multiples for step in (-1, 0, 1) if low <= x + step <= high]
        quotients = [(x // y - low) % (high - low + 1) + low for x in xs]
        for divisor in (y, t([y] * len(xs), dtype)):
            assert (t(xs, dtype) // divisor).tolist() == quotients, y
            assert (t(xs, dtype) % divisor).tolist() == [x % y for x in xs], y


def test_float_division_matches_python():
    values = [-1e30, -7.5, -1.0, -0.1, -1e-300, -0.0, 0.0, 0.1, 0.3, 1.0, 6.0, 1e17, 1e300]
    x, y = zip(*((a, b) for a in values for b in [*values, INF, -INF] if b), strict=True)
    first, second = t(x, "float64"), t(y, "float64")
    # By an infinity, the standard's quotient is a signed zero, where Python's may be -1.
    quotients = [a / b if math.isinf(b) else a // b for a, b in zip(x, y, strict=True)]
    assert repr((first // second).tolist()) == repr(quotients)
    assert repr((first % second).tolist()) == repr([a % b for a, b in zip(x, y, strict=True)])


@pytest.mark.parametrize(
    ("z", "expected"),
    [
        (complex(-0.0, 0), "0j"),
        (complex(INF, 0), "(inf+0j)"),
        (complex(1000, 0), "(inf+0j)"),
        (complex(-INF, INF), "(-1+0j)"),
        (complex(INF, NAN), "(inf+nanj)"),
        (complex(NAN, 0), "(nan+0j)"),
    ],
)
def test_complex_expm1_at_its_edges(z, expected):
    assert repr(t(z).expm1().item()) == expected


def test_a_nan_outweighs_an_infinity_in_a_complex_sign():
    assert repr(t([complex(INF, NAN), complex(2, -INF)]).sign().tolist()) == "[(nan+nanj), -1j]"


def test_complex_tanh_at_infinity():
    assert repr(t([complex(INF, 2), complex(-INF, -2)]).tanh().tolist()) == "[(1+0j), (-1-0j)]"


def test_eye_takes_any_diagonal():
    for k in (2**63, -(2**70)):
        assert_values(ol.eye(1, 2, k=k), [[0, 0]])


def test_float32_division_is_exact():
    largest = np.finfo(np.float32).max
    values = np.array([-0.0, 0.1, 0.3, 1, 3, 7, 21, 49, 1e5, largest], np.float32)
    x, y = np.concatenate([values, -values])[:, None], np.concatenate([values[1:], -values[1:]])
    with np.errstate(all="ignore"):
        for actual, expected in [(t(x) // y, x // y), (t(x) % y, x % y), (t(x) / y, x / y)]:
            assert repr(actual.tolist()) == repr(expected.tolist())


def test_every_float16_converts_both_ways():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_values(ol.asarray(halves).astype("float64"), halves.tolist())
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = (finite[1:] + finite[:-1]) / 2
    assert_values(ol.asarray(ties).astype("float16"), ties.astype(np.float16).tolist())


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "float32", "float64"])
def test_sorting_keys_of_every_spread(dtype):
    random = np.random.default_rng(1)
    for length in (255, 1024, 1025, 5000, 200_000):
        bits = random.integers(0, 256, length * np.dtype(dtype).itemsize, np.uint8).view(dtype)
        clustered = (2 ** random.integers(0, 30, length) + random.integers(0, 99, length)).astype(
            dtype
        )
        for x in (bits, clustered, np.sort(clustered)[::-1]):
            np.testing.assert_array_equal(ol.sort(ol.asarray(x)), np.sort(x))
            np.testing.assert_array_equal(ol.argsort(ol.asarray(x)), np.argsort(x, stable=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_products_of_every_proportion(dtype):
    """Small whole numbers make every order of summation exact."""
    random = np.random.default_rng(2)
    sizes = itertools.product([1, 3, 13, 25, 150], [1, 8, 37, 400, 5000], [1, 4, 8, 47, 300])
    for rows, depth, columns in sizes:
        a, b, bias = (
            random.integers(-3, 4, shape).astype(dtype)
            for shape in [(rows, depth), (depth, columns), (columns,)]
        )
        expected = a @ b
        for left, right in itertools.product("CF", "CF"):
            x, y = ol.asarray(a.copy(left)), ol.asarray(b.copy(right))
            assert np.array_equal(x @ y, expected), (rows, depth, columns, left, right)
            assert np.array_equal(F.linear(x, y, bias), expected + bias)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_batched_products_of_every_layout(dtype):
    random = np.random.default_rng(3)

    def operand(batch, rows, columns):
        x = random.integers(-3, 4, (*batch, rows, columns)).astype(dtype)
        repeated = np.broadcast_to(x[..., :1, :], x.shape), np.broadcast_to(x[..., :1], x.shape)
        return [x, x.mT.copy().mT, x[..., ::-1, :], x[..., ::-1], *repeated][random.integers(6)]

    batches = [((3,), (3,)), ((2, 1), (3,)), ((), (9,)), ((2,), ())]
    sizes = itertools.product([1, 2, 7, 30], [1, 5, 40, 450], [1, 3, 17, 130], batches, range(3))
    for rows, depth, columns, (left, right), _ in sizes:
        a, b = operand(left, rows, depth), operand(right, depth, columns)
        assert np.array_equal(ol.asarray(a) @ ol.asarray(b), a @ b), (a.strides, b.strides)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_and_every_tie_between_two(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(t(0, dtype).numpy().dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        np.testing.assert_array_equal(t(halves).astype("float32").numpy(), wide)
        ties = wide[:-1] + (wide[1:] - wide[:-1]) / 2
        values = np.concatenate([wide, ties, *(np.nextafter(ties, end) for end in (INF, -INF))])
        expected = values.astype(halves.dtype).astype(np.float32)
    for source in ("float32", "float64"):
        actual = t(values, source).astype(dtype).astype("float32").numpy()
        np.testing.assert_array_equal(actual, expected)
