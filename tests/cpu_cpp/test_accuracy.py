"""Error bounds of cpu_cpp's vector maths, in units in the last place."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

MOST_ULPS = 4
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0]


def exact(name, x):
    x = x.astype(np.longdouble)
    if name == "erf":
        return np.array([math.erf(item) for item in x], np.longdouble)
    if name == "sigmoid":
        return 1 / (1 + np.exp(-x))
    return 1 / np.sqrt(x) if name == "rsqrt" else getattr(np, name)(x)


def arguments(dtype):
    """Every binade, subnormals included, and densely where the functions change fastest."""
    random = np.random.default_rng(0)
    bits = random.integers(0, 256, 40_000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    edge = math.log(np.finfo(dtype).max)
    dense = [random.uniform(-reach, reach, 20_000) for reach in (1.01, 6, 300, 1.2 * edge)]
    near = [np.arange(-2000, 2000) * np.pi / 2, 1 + random.uniform(-1e-3, 1e-3, 2000)]
    near += [sign * np.linspace(edge - 1, edge + 1, 2000) for sign in (1, -1)]
    return np.concatenate([bits[~np.isnan(bits)], *dense, *near, SPECIAL]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name",
    (
        "exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos "
        "atan sinh cosh tanh erf sigmoid asinh acosh atanh"
    ).split(),
)
def test_unary_functions(name, dtype):
    x = arguments(dtype)
    with ol.use_backend("cpu_cpp", fallback="error"):
        actual = getattr(ol, name)(ol.asarray(x)).numpy()
    with np.errstate(all="ignore"):
        expected = exact(name, x)
        rounded = expected.astype(dtype)
    ulps = ulps_off(actual, expected)
    worst = np.argmax(ulps)  # A NaN, from a wrong special value, comes first.
    assert ulps[worst] <= MOST_ULPS, f"{name}({x[worst]!r}) gave {actual[worst]!r}"
    zeros = (x == 0) & (rounded == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(rounded[zeros]))


@pytest.mark.parametrize(
    ("dtype", "absolute", "relative"), [("float32", 1e-7, 0.01), ("float64", 2e-16, 1e-12)]
)
def test_gelu(dtype, absolute, relative):
    """Tight beside the size of x, and still of the right size far into the left tail."""
    x = np.linspace(-12, 12, 100_001).astype(dtype)
    expected = np.array([0.5 * item * math.erfc(-item / math.sqrt(2)) for item in x.tolist()])
    with ol.use_backend("cpu_cpp", fallback="error"):
        actual = F.gelu(ol.asarray(x)).numpy()
    assert np.all(np.abs(actual - expected) <= 2 * absolute * np.abs(x))
    np.testing.assert_allclose(actual, expected, rtol=relative)


def ulps_off(actual, expected):
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
        ulps = np.abs(actual - expected) / np.spacing(np.abs(rounded))
    ulps[(actual == rounded) | (np.isnan(actual) & np.isnan(rounded))] = 0
    return ulps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "most"), [("pow", 1), ("hypot", 1.5)])
def test_binary_functions(name, most, dtype):
    random = np.random.default_rng(1)
    x = arguments(dtype)[::3]
    special = [*SPECIAL, 2, -2, 3, -3, 0.5, -0.5, 2.0**60, -(2.0**60), 2.0**24 - 1]
    pairs = [(x, random.permutation(x)), (x, random.integers(-40, 40, x.size))]
    pairs += [
        (x, random.normal(0, 3, x.size)),
        [item.ravel() for item in np.meshgrid(special, special)],
    ]
    x, y = (np.concatenate(items).astype(dtype) for items in zip(*pairs, strict=True))
    actual = getattr(ol, name)(ol.asarray(x), ol.asarray(y)).numpy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble), y.astype(np.longdouble))
    ulps = ulps_off(actual, expected)
    worst = np.argmax(ulps)
    assert ulps[worst] <= most, f"{name}({x[worst]!r}, {y[worst]!r}) gave {actual[worst]!r}"
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 24), ("float64", 53)])
def test_a_power_that_can_be_held_is_exact(dtype, digits):
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(53) if abs(x**y) < 2**digits]
    cases += [(x * x, 1.5, x**3) for x in range(250)] + [(2, -y, 2.0**-y) for y in range(149)]
    x, y, expected = np.array(cases, dtype).T
    np.testing.assert_array_equal((ol.asarray(x) ** ol.asarray(y)).numpy(), expected)
