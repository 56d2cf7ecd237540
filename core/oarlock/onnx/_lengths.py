"""Arithmetic without branches, which open lengths can follow."""

from typing import Any

from oarlock._declare.shapes import OpenLengthError
from oarlock._recording.lengths import at_least_zero


def decided(comparison: Any) -> Any:
    """Return a plain bool if every run gives the same one."""
    try:
        return bool(comparison)
    except OpenLengthError:
        return comparison


def chosen(condition: Any, first: Any, second: Any) -> Any:
    condition = decided(condition)
    if type(condition) is bool:
        return first if condition else second
    return second + condition * (first - second)


def larger(first: Any, second: Any) -> Any:
    if type(is_larger := decided(first >= second)) is bool:
        return first if is_larger else second
    return second + at_least_zero(first - second)


def smaller(first: Any, second: Any) -> Any:
    return first + second - larger(first, second)


def ceiling_quotient(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


def truncated_quotient(dividend: Any, divisor: Any) -> Any:
    if decided(dividend >= 0) is True and decided(divisor >= 0) is True:
        return dividend // divisor
    return chosen((dividend < 0) != (divisor < 0), -1, 1) * (abs(dividend) // abs(divisor))
