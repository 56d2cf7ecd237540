"""Copies, and changes of dtype."""

from collections.abc import Callable, Iterable
from typing import Any

from oarlock._base import dtypes
from oarlock._base.dtypes import DTypeLike
from oarlock._base.places import PlaceLike
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import alias, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import passed_on
from oarlock._declare.samples import Inputs, Sample, Shape, call, unary
from oarlock._native import Tensor

__all__ = ["astype", "cast", "clone"]


def _astype_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    first = dtypes.float32 if x.dtype is dtypes.float64 else dtypes.float64
    for dtype in dict.fromkeys([first, *dtypes.ALL]):
        if x.dtype.kind != "complex" or dtype.kind in ("complex", "bool"):
            yield call(x, dtype)


@op(
    rules.ANY.giving(Result.GIVEN),
    "conversion",
    _astype_samples,
    consumed=["copy"],
    gradient=lambda grad, x_place: grad.to(x_place),
)
def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: PlaceLike | None = None
) -> Tensor:
    """Return `x` in another dtype or place, or itself if neither changes and `copy` is False.

    Floats become integers by truncation, saturating at the ends, and NaN becomes 0. Integers wrap.
    """


@op(rules.ANY, "elementwise", unary(), gradient=passed_on)
def clone(x: Tensor, /) -> Tensor:
    """Return a contiguous copy of `x`."""


def at_least_float32(x: Tensor) -> Tensor:
    is_precise = x.dtype.kind in ("float", "complex") and x.dtype.itemsize >= 4
    # The squares of 64-bit integers add up past the end of float32.
    wide = dtypes.float64 if x.dtype.itemsize == 8 else dtypes.float32
    return x if is_precise else astype(x, wide)


def in_float32(decomposition: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a decomposition round half-precision results once, at its end."""

    def widened(x: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
        operands = [None if item is None else at_least_float32(item) for item in (x, *others)]
        result = decomposition(*operands, **attributes)
        is_inexact = x.dtype.kind in ("float", "complex")
        return astype(result, x.dtype if is_inexact else dtypes.float32, copy=False)

    return widened


cast = alias("cast", astype)
