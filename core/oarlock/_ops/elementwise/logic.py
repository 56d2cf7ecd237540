"""Elementwise comparisons, logic and operations on bits."""

from collections.abc import Iterable
from typing import Any

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import alias, composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Condition, Operand
from oarlock._declare.samples import Inputs, Sample, Shape, binary, call, unary
from oarlock._native import Tensor

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "greater_than",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "signbit",
    "where",
]


_EQUALITY = rules.ANY.giving(Result.BOOL)
_ORDERING = rules.ORDERED.giving(Result.BOOL)
_CLASSIFICATION = rules.AS_INEXACT.giving(Result.BOOL)


@op(_EQUALITY, "comparison", binary(), operator="eq")
def equal(x: Operand, y: Operand, /) -> Tensor:
    """Return `x == y`."""


@op(_EQUALITY, "comparison", binary(), operator="ne")
def not_equal(x: Operand, y: Operand, /) -> Tensor:
    """Return `x != y`."""


@op(_ORDERING, "comparison", binary(), operator="lt")
def less(x: Operand, y: Operand, /) -> Tensor:
    """Return `x < y`."""


@op(_ORDERING, "comparison", binary(), operator="le")
def less_equal(x: Operand, y: Operand, /) -> Tensor:
    """Return `x <= y`."""


@op(_ORDERING, "comparison", binary(), operator="gt")
def greater(x: Operand, y: Operand, /) -> Tensor:
    """Return `x > y`."""


@op(_ORDERING, "comparison", binary(), operator="ge")
def greater_equal(x: Operand, y: Operand, /) -> Tensor:
    """Return `x >= y`."""


@op(_CLASSIFICATION, "elementwise", unary())
def isnan(x: Tensor, /) -> Tensor:
    """Return where `x` is NaN."""


@op(_CLASSIFICATION, "elementwise", unary())
def isinf(x: Tensor, /) -> Tensor:
    """Return where `x` is infinite."""


@op(_CLASSIFICATION, "elementwise", unary())
def isfinite(x: Tensor, /) -> Tensor:
    """Return where `x` is neither NaN nor infinite."""


@op(rules.AS_FLOAT.giving(Result.BOOL), "elementwise", unary())
def signbit(x: Tensor, /) -> Tensor:
    """Return where the sign bit of `x` is set, as it is for -0.0."""


@op(rules.AS_BOOL, "elementwise", binary())
def logical_and(x: Operand, y: Operand, /) -> Tensor:
    """Return where both `x` and `y` are nonzero."""


@op(rules.AS_BOOL, "elementwise", binary())
def logical_or(x: Operand, y: Operand, /) -> Tensor:
    """Return where `x` or `y` is nonzero."""


@op(rules.AS_BOOL, "elementwise", binary())
def logical_xor(x: Operand, y: Operand, /) -> Tensor:
    """Return where exactly one of `x` and `y` is nonzero."""


@op(rules.AS_BOOL, "elementwise", unary())
def logical_not(x: Tensor, /) -> Tensor:
    """Return where `x` is zero."""


@op(rules.BITS, "elementwise", binary(), operator="and")
def bitwise_and(x: Operand, y: Operand, /) -> Tensor:
    """Return `x & y`."""


@op(rules.BITS, "elementwise", binary(), operator="or")
def bitwise_or(x: Operand, y: Operand, /) -> Tensor:
    """Return `x | y`."""


@op(rules.BITS, "elementwise", binary(), operator="xor")
def bitwise_xor(x: Operand, y: Operand, /) -> Tensor:
    """Return `x ^ y`."""


@op(rules.BITS, "elementwise", unary(), operator="invert")
def bitwise_invert(x: Tensor, /) -> Tensor:
    """Return `~x`."""


@op(rules.INTEGER, "elementwise", binary(), operator="lshift")
def bitwise_left_shift(x: Operand, y: Operand, /) -> Tensor:
    """Return `x << y`. A count that is negative or past the width shifts every bit out."""


@op(rules.INTEGER, "elementwise", binary(), operator="rshift")
def bitwise_right_shift(x: Operand, y: Operand, /) -> Tensor:
    """Return `x >> y`, rounded down. A count that is negative or past the width shifts all out."""


def _where_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make.mask(shape), make(shape), make(shape))
    yield call(make.mask(shape[-1:]), make(shape), make.scalar())
    yield call(make.mask(shape), make(()), make(shape[-1:]))


@op(
    rules.ANY,
    "elementwise",
    _where_samples,
    gradient={
        "x": lambda grad, condition: condition.where(grad, 0),
        "y": lambda grad, condition: condition.where(0, grad),
    },
)
def _where(condition: Condition, x: Operand, y: Operand, /) -> Tensor:
    """Return `x` where `condition` is true, and `y` elsewhere."""


@composite(shortcut=_where)
def where(condition: Condition, x: Operand | None = None, y: Operand | None = None, /) -> Any:
    """Return `x` where `condition` is true, and `y` elsewhere. With neither, as `nonzero`."""
    if x is None and y is None:
        return condition.nonzero(as_tuple=True)
    return _where(condition, x, y)  # type: ignore[arg-type]


less_than = alias("less_than", less)
greater_than = alias("greater_than", greater)
bitwise_not = alias("bitwise_not", bitwise_invert)
