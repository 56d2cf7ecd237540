"""Shared by the kernels: a lazy import of NumPy, and dtype conversions."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

Array: TypeAlias = Any
Kernels: TypeAlias = dict[str, Callable[..., Array]]


class _LazyNumPy:
    """Imports NumPy on first use, so that registering this backend does not."""

    def __getattr__(self, name: str) -> Any:
        import numpy

        setattr(self, name, value := getattr(numpy, name))
        return value


np: Any = _LazyNumPy()


def quiet(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Silence NumPy's floating-point warnings: NaN and infinity are valid results."""

    @functools.wraps(kernel)
    def run(*operands: Any, **attributes: Any) -> Array:
        with np.errstate(all="ignore"):
            return kernel(*operands, **attributes)

    return run


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def is_half(dtype: Any) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def widen_half(x: Array) -> Array:
    return x.astype(np.float32) if x is not None and is_half(x.dtype) else x


def in_double(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def widen_inexact(x: Array) -> Array:
    return x if x.dtype.kind in "biu" else in_double(x)


def convert(x: Array, dtype: Any) -> Array:
    """As `astype` is declared: floats round once, and saturate on the way to integers."""
    x = widen_half(np.asarray(x))
    if dtype.kind in "iu" and x.dtype.kind == "f":
        return _saturate(in_double(x), dtype)
    if dtype.name == "bfloat16":
        return _to_float32_rounding_to_odd(in_double(x)).astype(dtype)
    return x.astype(dtype, copy=False)


def _saturate(x: Array, dtype: Any) -> Array:
    bounds = np.iinfo(dtype)
    too_high, too_low = x >= float(bounds.max), x <= float(bounds.min)
    result = np.where(too_high | too_low | np.isnan(x), 0, x).astype(dtype)
    result[too_high] = bounds.max
    result[too_low] = bounds.min
    return result


def _to_float32_rounding_to_odd(x: Array) -> Array:
    """Round to odd, so that a second rounding, to bfloat16, has no double-rounding error."""
    nearest = x.astype(np.float32)
    other = np.nextafter(nearest, np.where(x > nearest, np.inf, -np.inf).astype(np.float32))
    return np.where((nearest != x) & (nearest.view(np.uint32) % 2 == 0), other, nearest)
