"""Reductions and matrix products, accumulated in double precision."""

import math
from collections.abc import Callable
from typing import Any

from oarlock_numpy._support import Array, Kernels, convert, in_double, np, widen_half, widen_inexact

Axes = tuple[int, ...]


def _accumulating(name: str) -> Callable[..., Array]:
    def kernel(x: Array, *, axis: Axes, dtype: Any, keepdims: bool) -> Array:
        return convert(getattr(np, name)(widen_inexact(x), axis=axis, keepdims=keepdims), dtype)

    return kernel


def _running(name: str) -> Callable[..., Array]:
    return lambda x, *, axis, dtype: convert(getattr(np, name)(widen_inexact(x), axis), dtype)


def _as_float(result: Array, x: Array) -> Array:
    return convert(result, np.dtype(np.float32) if x.dtype.kind in "biu" else x.dtype)


def _average(x: Array, axis: Axes, keepdims: bool, correction: float = 0) -> Array:
    count = math.prod(x.shape[item] for item in axis) - correction
    return np.sum(x, axis=axis, keepdims=keepdims) / (count if count > 0 else math.nan)


def _variance(x: Array, *, axis: Axes, correction: float, keepdims: bool) -> Array:
    if x.dtype.kind in "iu" and x.size > 0:  # Doubles may not tell large integers apart.
        x = np.subtract(x, x.min(axis, keepdims=True), dtype=np.uint64, casting="unsafe")
    centred = in_double(x) - _average(in_double(x), axis, keepdims=True)
    return _average(centred**2, axis, keepdims, correction)


def _selecting(name: str) -> Callable[..., Array]:
    return lambda x, **attributes: convert(getattr(np, name)(widen_half(x), **attributes), x.dtype)


def _matmul(x: Array, y: Array) -> Array:
    return convert(widen_inexact(x) @ widen_inexact(y), x.dtype)


KERNELS: Kernels = {
    "sum": _accumulating("sum"),
    "prod": _accumulating("prod"),
    "cumulative_sum": _running("cumsum"),
    "cumulative_prod": _running("cumprod"),
    "mean": lambda x, *, axis, keepdims: _as_float(_average(in_double(x), axis, keepdims), x),
    "var": lambda x, **attributes: _as_float(_variance(x, **attributes), x),
    "std": lambda x, **attributes: _as_float(np.sqrt(_variance(x, **attributes)), x),
    "max": _selecting("max"),
    "min": _selecting("min"),
    "all": _selecting("all"),
    "any": _selecting("any"),
    "argmax": lambda x, **attributes: np.argmax(widen_half(x), **attributes),
    "argmin": lambda x, **attributes: np.argmin(widen_half(x), **attributes),
    "matmul": _matmul,
}
