"""Spreading random fractions over a half-open interval, which rounding must not leave."""

import math
from functools import lru_cache
from typing import NamedTuple

from oarlock._base.dtypes import DType, float32
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import FloatInfo, finfo

# Among fewer values than this, rounding to nearest would favour the last, and slight the first.
_FEW_VALUES = 2**14


class _Interval(NamedTuple):
    """A draw is `(start + fraction * span) * factor`, kept from `first` to `last`."""

    start: float
    span: float
    factor: int  # 2 if the whole width would overflow.
    first: float
    last: float
    rounds_down: bool


def spread_over(fractions: Tensor, low: float, high: float, dtype: DType) -> Tensor:
    """Return values from `low` on and short of `high`. The fractions have at least 32 bits."""
    if low > high:
        return -spread_over(fractions, -low, -high, dtype)
    start, span, factor, first, last, rounds_down = _interval(low, high, dtype)
    if first > last:  # The dtype has no value in the interval.
        return (fractions * 0 + low).astype(dtype)
    offsets = fractions * span
    values = _rounded_down(offsets, start, finfo(dtype)) if rounds_down else offsets + start
    return (values if factor == 1 else values * factor).clip(first, last)


@lru_cache(64)
def _interval(low: float, high: float, dtype: DType) -> _Interval:
    limits = finfo(dtype)
    if not all(abs(bound) / (1 + limits.eps) <= limits.max for bound in (low, high)):
        raise ValueError(
            f"uniform: min and max must be finite in {dtype.name}, got {low} and {high}"
        )
    first, last = _ends(low, high, limits)
    factor = 2 if high - low > finfo(float32 if limits.bits == 16 else dtype).max else 1
    rounds_down = limits.bits == 16 or high - low < _FEW_VALUES * _spacing(max(-low, high), limits)
    if rounds_down:
        low, high = first, min(high, last + _spacing(last, limits))
    return _Interval(low / factor, high / factor - low / factor, factor, first, last, rounds_down)


def _spacing(number: float, limits: FloatInfo) -> float:
    """Return the distance between a dtype's values around a number."""
    return math.ldexp(limits.eps, math.frexp(max(abs(number), limits.smallest_normal))[1] - 1)


def _neighbours(number: float, limits: FloatInfo) -> tuple[float, float]:
    """Return the nearest values of a dtype that are not above a number, and not below it."""
    step = _spacing(number, limits)
    return math.floor(number / step) * step, math.ceil(number / step) * step


def _ends(low: float, high: float, limits: FloatInfo) -> tuple[float, float]:
    """Return the least value from `low` on, and the last that compares as below `high`."""
    below, above = _neighbours(high, limits)
    rounded = below if high - below <= above - high else above
    last = _neighbours(math.nextafter(rounded, -math.inf), limits)[0]
    return max(_neighbours(low, limits)[1], limits.min), min(last, limits.max)


def _rounded_down(offsets: Tensor, start: float, limits: FloatInfo) -> Tensor:
    """Return `start + offsets` in a dtype that holds `start`, never rounded up."""
    nearest = (offsets + start).clip(max=limits.max).astype(limits.dtype, copy=False)
    wide = nearest.astype(offsets.dtype, copy=False)
    # From 5/8 to 5/4 of the way to the value before, and so nearest to that.
    step = (wide.abs() * (0.625 * limits.eps)).clip(min=limits.smallest_normal * limits.eps)
    return (wide - start > offsets).where((wide - step).astype(limits.dtype), nearest)
