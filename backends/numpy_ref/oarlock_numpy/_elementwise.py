import math
from collections.abc import Callable
from typing import Any

from oarlock_numpy._support import Array, Kernels, convert, in_double, is_integer, np, widen_half

_SAME_IN_NUMPY = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp
    floor greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    not_equal positive reciprocal round signbit sin sinh sqrt square subtract tan trunc
"""


def in_float32(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute half precision in float32, and round the result once."""

    def kernel(x: Array, *others: Array) -> Array:
        wide = widen_half(x)
        result = function(wide, *map(widen_half, others))
        return result if wide is x or result.dtype == bool else convert(result, x.dtype)

    return kernel


def _from_numpy(name: str) -> Callable[..., Array]:
    return lambda *operands: getattr(np, name)(*operands)


def each(function: Callable[[float], float], x: Array) -> Array:
    """Apply a function that NumPy lacks, in float64."""
    return np.fromiter(map(function, in_double(x).flat), np.float64, x.size).reshape(x.shape)


def _dividing(name: str) -> Callable[..., Array]:
    def kernel(x: Array, y: Array) -> Array:
        if is_integer(y) and not y.all():
            raise ZeroDivisionError(f"{name}: y must hold no integer zero")
        return getattr(np, name)(x, y)

    return kernel


def _pow(x: Array, y: Array) -> Array:
    if is_integer(y) and (y < 0).any():
        raise ValueError("pow: y must not be negative for integers; convert x to a float dtype")
    result = np.power(x, y)
    if x.dtype.kind != "f":
        return result
    # NumPy may take a square root, which differs at -0 and minus infinity.
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), result)


def _floor_divide(x: Array, y: Array) -> Array:
    result = _dividing("floor_divide")(x, y)
    return result if is_integer(x) else np.where(np.isinf(x) | np.isinf(y), x / y, result)


def _expm1(x: Array) -> Array:
    result = np.expm1(x)
    if x.dtype.kind != "c":
        return result
    # NumPy's has none of the special cases that its `exp` has. The sum makes a real -0 positive.
    return np.where(np.isfinite(result), result + complex(0.0, -0.0), np.exp(x) - 1)


def _tanh(x: Array) -> Array:
    result = np.array(np.tanh(x))
    if x.dtype.kind == "c":
        # At an infinity the standard's zero has the sign of the imaginary part. C's oscillates.
        result.imag = np.where(np.isinf(x.real), np.copysign(0, x.imag), result.imag)
    return result


def _sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.sign(x)
    x = np.where(np.isfinite(x) & np.isinf(np.abs(x)), x / 2, x)
    # NumPy lets an infinite part outweigh a NaN, and the standard does not.
    return np.where(np.isnan(x), complex(math.nan, math.nan), np.sign(x))


def _clip(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _silu(x: Array) -> Array:
    wide = np.maximum(in_double(x), -1000)  # Already 0 there, and minus infinity would give NaN.
    return convert(wide / (1 + np.exp(-wide)), x.dtype)


def _astype(x: Array, *, dtype: Any) -> Array:
    return convert(x, dtype)


_FORMULAS: Kernels = {
    **{name: _from_numpy(name) for name in _SAME_IN_NUMPY.split()},
    "floor_divide": _floor_divide,
    "remainder": _dividing("remainder"),
    "pow": _pow,
    "expm1": _expm1,
    "tanh": _tanh,
    "sign": _sign,
    "clip": _clip,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: convert(each(math.erf, x), x.dtype),
    "sigmoid": lambda x: convert(1 / (1 + np.exp(-in_double(x))), x.dtype),
    "silu": _silu,
    "hardswish": lambda x: np.maximum(x, -3) * (np.clip(x + 3, 0, 6) / 6),
    "relu": lambda x: np.maximum(x, 0),
}

KERNELS: Kernels = {
    **{name: in_float32(formula) for name, formula in _FORMULAS.items()},
    "astype": _astype,
    "nextafter": lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    "clone": lambda x: x.copy(),
    "where": _from_numpy("where"),
}
