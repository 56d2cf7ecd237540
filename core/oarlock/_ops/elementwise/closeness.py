"""Comparing within a tolerance, in double precision."""

from collections.abc import Iterable
from typing import Any

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.arithmetic import add, subtract
from oarlock._ops.elementwise.logic import isfinite, isnan
from oarlock._ops.shape.eager import is_at_hand
from oarlock._ops.shape.queries import is_tensor

__all__ = ["isclose"]


def _split(x: Any) -> tuple[Any, Any]:
    """Return two parts that add up to `x`, each of which a double holds if `x` is an integer."""
    is_long = isinstance(x, int) or (is_tensor(x) and x.dtype.name in ("int64", "uint64"))
    low = x & 0x7FF if is_long else 0
    return (x - low if is_long else x), low


def _compared(x: Tensor, y: Any, *, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    zero = zeros((), "complex128" if x.dtype.kind == "complex" else "float64")
    (x_high, x_low), (y_high, y_low) = _split(x), _split(y)
    first, second = add(zero, x_high), add(zero, y_high)
    rest = subtract(add(zero, x_low), y_low)
    is_near = abs(first - second + rest) <= atol + rtol * abs(add(zero, y))
    is_close: Tensor = (is_near & isfinite(second)) | ((first == second) & (rest == 0))
    return is_close | (isnan(first) & isnan(second)) if equal_nan else is_close


def _common_shape(x: Shape, y: Shape, **_: object) -> Shape:
    if not may_equal(x, y):
        raise ValueError(f"within_tolerance: x and y must have one shape, got {x} and {y}")
    return tuple(map(max, x, y))


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    yield call(x, make(shape), 0.25, 0.5, False)
    yield from (call(x, x, 0.0, 0.0, equal_nan) for equal_nan in (False, True))


@op(
    rules.FLOAT.giving(Result.BOOL),
    _common_shape,
    _samples,
    decomposition=_compared,
    fused=True,
    method=False,
)
def within_tolerance(x: Tensor, y: Tensor, /, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    """As `isclose`, for floats of one shape.

    >>> within_tolerance(ol.asarray([9.0, 8.0]), ol.asarray([10.0, 10.0]), 0.1, 0.5, False).tolist()
    [True, False]
    """


@composite()
def isclose(
    x: Tensor, y: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return where `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    other: Any = y
    are_alike = is_at_hand(x) and is_tensor(y) and (other.dtype, other.shape) == (x.dtype, x.shape)
    compare: Any = within_tolerance if are_alike and x.dtype.kind == "float" else _compared
    return compare(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan)  # type: ignore[no-any-return]
