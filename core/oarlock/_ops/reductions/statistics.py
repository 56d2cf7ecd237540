"""Reductions. `axis` is an int or several; None or `[]` means all, and `()` none."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from oarlock._base.dtypes import DTypeLike
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Axes
from oarlock._declare.samples import (
    Inputs,
    Sample,
    Sampler,
    Shape,
    call,
)
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.elementwise.dtype_queries import finfo
from oarlock._ops.elementwise.maths import sqrt

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var"]


def _over_axes(
    *variants: dict[str, Any], needs_elements: bool = False, one_axis: bool = False
) -> Sampler:
    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        if needs_elements and 0 in shape:
            return
        x = make(shape)
        yield call(x)
        yield call(x, keepdims=True)
        for axis in range(len(shape)):
            yield call(x, axis=axis, keepdims=axis == 1)
        if len(shape) > 2 and not one_axis:
            yield call(x, axis=(-1, 0))
            yield call(x, axis=(0, 1))
            yield call(x, axis=())
        if len(shape) > 3 and not one_axis:  # No two of these axes can be merged, nor of the rest.
            yield from (call(x, axis=tuple(range(first, len(shape), 2))) for first in (0, 1))
        for variant in variants:
            yield call(x, axis=-1 if shape else None, **variant)

    return samples


def _sum_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return _over_axes({"dtype": make.dtype})(make, shape)


def _prod_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if make.dtype.kind in ("bool", "int", "uint") or math.prod(shape) < 8:
        yield from _sum_samples(make, shape)
    elif make.dtype.kind == "float":
        # Near 1, because whether a long product overflows on the way depends on its order.
        x = make.within(shape, 0.99, 1.01)
        yield from (call(x, axis=axis) for axis in (None, *range(len(shape))))


def _count(shape: Shape, axis: tuple[int, ...]) -> int:
    return math.prod(shape[item] for item in axis)


def _freedom(shape: Shape, axis: tuple[int, ...], correction: float) -> float:
    freedom = _count(shape, axis) - correction
    return freedom if freedom > 0 else math.nan


def _mean(x: Tensor, *, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return sum(x, axis, keepdims=keepdims) / _count(x.shape, axis)


def _var(x: Tensor, *, axis: tuple[int, ...], correction: float, keepdims: bool) -> Tensor:
    centred = x - mean(x, axis, keepdims=True)
    return sum(centred * centred, axis, keepdims=keepdims) / _freedom(x.shape, axis, correction)


def _from_the_least(decomposition: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As `in_float32`. Integers lose their least first, since a float may not tell them apart."""
    widened = in_float32(decomposition)

    def shifted(x: Tensor, *, axis: tuple[int, ...], **attributes: Any) -> Tensor:
        if x.dtype.kind in ("int", "uint") and x.dtype.itemsize > 2 and x.size > 0:
            # The difference may wrap, and is then right as an unsigned number.
            x = (x - min(x, axis, keepdims=True)).astype(f"uint{8 * x.dtype.itemsize}")
        return widened(x, axis=axis, **attributes)

    return shifted


_SPREAD = rules.ORDERED.giving(Result.FLOAT)
_POSITION = rules.ORDERED.giving(Result.INDEX)


def _unreduced(grad: Tensor, x_shape: Shape, axis: tuple[int, ...]) -> Tensor:
    """Return a reduced tensor with axes of length 1 in place of those that it lost."""
    return grad.reshape([1 if index in axis else length for index, length in enumerate(x_shape)])


def _shared_among(grad: Tensor, count: Tensor | float) -> Tensor:
    """Half precision may not hold the count."""
    return at_least_float32(grad) / count


@op(rules.WIDENING, "reduction", _sum_samples, gradient=_unreduced, accuracy=accuracy.SUMMED)
def sum(
    x: Tensor, /, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """Return the sum, computed in `dtype` if given. Otherwise integers widen to 64 bits."""


def _prod_gradient(grad: Tensor, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    """The product of the other elements, with no division, and in the range of float64."""

    def of_earlier(lines: Tensor) -> Tensor:
        dtype = "complex128" if x.dtype.kind == "complex" else "float64"
        return lines.cumulative_prod(axis=0, dtype=dtype, include_initial=True)[:-1]

    first = range(len(axis))
    moved = x.moveaxis(axis, first)
    lines = moved.reshape(_count(x.shape, axis), *moved.shape[len(axis) :])
    others = of_earlier(lines) * of_earlier(lines.flip(0)).flip(0)
    return _unreduced(grad, x.shape, axis) * others.reshape(moved.shape).moveaxis(first, axis)


@op(
    rules.WIDENING,
    "reduction",
    _prod_samples,
    gradient=_prod_gradient,
    accuracy=accuracy.MULTIPLIED,
)
def prod(
    x: Tensor, /, axis: Axes | None = None, keepdims: bool = False, dtype: DTypeLike | None = None
) -> Tensor:
    """Return the product, computed in `dtype` if given. Otherwise integers widen to 64 bits."""


@op(
    rules.ANY.giving(Result.FLOAT),
    "reduction",
    _over_axes(),
    decomposition=in_float32(_mean),
    gradient=lambda grad, x_shape, axis: _shared_among(
        _unreduced(grad, x_shape, axis), _count(x_shape, axis)
    ),
    accuracy=accuracy.SUMMED,
)
def mean(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return the mean, which is NaN for no elements. Integers give float32."""


def _spread_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield from _over_axes({"correction": 1})(make, shape)
    yield call(make.far_from_zero(shape), axis=-1 if shape else None)


def _mean_size(x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    return mean(x, axis, keepdims).abs()


def _variance_size(out: Tensor, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    """An error in the mean counts times the spread, and squared even where there is no spread."""
    centre = _mean_size(x, axis, keepdims)
    return centre * (sqrt(out) + 1e-4 * centre)


def _spread_gradient(grad: Tensor, x: Tensor, axis: tuple[int, ...], correction: float) -> Tensor:
    x = at_least_float32(x)
    share = _shared_among(_unreduced(grad, x.shape, axis), _freedom(x.shape, axis, correction))
    return share * (x - mean(x, axis, keepdims=True))


def _std_gradient(
    grad: Tensor, out: Tensor, x: Tensor, axis: tuple[int, ...], correction: float
) -> Tensor:
    limits = finfo(out.dtype)
    if not ((out > math.sqrt(limits.smallest_normal / limits.eps)) & out.isfinite()).all():
        # The squares behind `out` may have left the range. The gradient is alike at any scale.
        x = at_least_float32(x)
        centred = x - mean(x, axis, keepdims=True)
        unit = mean(centred.detach().abs(), axis, keepdims=True)
        x = centred / (unit > 0).where(unit, 1)
        out = std(x, axis, correction).reshape(out.shape)
    return _spread_gradient(
        _shared_among(grad, (out == 0).where(math.inf, out)), x, axis, correction
    )


@op(
    _SPREAD,
    "reduction",
    _spread_samples,
    decomposition=_from_the_least(_var),
    aliases={"correction": "unbiased"},
    gradient=lambda grad, x, axis, correction: 2 * _spread_gradient(grad, x, axis, correction),
    accuracy=accuracy.summed_beside(_variance_size),
)
def var(
    x: Tensor, /, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Return the variance: the squared deviations over `n - correction`, or NaN if that is <= 0.

    The default divides by n, unlike Paddle's. `unbiased=True` is `correction=1`.
    """


@op(
    _SPREAD,
    "reduction",
    _spread_samples,
    decomposition=_from_the_least(lambda x, **attributes: sqrt(var(x, **attributes))),
    aliases={"correction": "unbiased"},
    gradient=_std_gradient,
    accuracy=accuracy.summed_beside(_mean_size),
)
def std(
    x: Tensor, /, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Return the standard deviation, the square root of `var`."""


def _extreme_gradient(grad: Tensor, out: Tensor, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    """Tied elements share the gradient evenly."""
    wins = (x == _unreduced(out, x.shape, axis)) | x.isnan()
    return wins.where(
        _shared_among(_unreduced(grad, x.shape, axis), sum(wins, axis, keepdims=True)), 0
    )


@op(
    rules.ORDERED,
    "extreme",
    _over_axes(needs_elements=True),
    gradient=_extreme_gradient,
    accuracy=accuracy.SELECTED,
)
def max(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return the largest element, or NaN if there is one."""


@op(
    rules.ORDERED,
    "extreme",
    _over_axes(needs_elements=True),
    gradient=_extreme_gradient,
    accuracy=accuracy.SELECTED,
)
def min(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element, or NaN if there is one."""


@op(_POSITION, "position", _over_axes(needs_elements=True, one_axis=True))
def argmax(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the first position of what `max` gives. With no axis, in the flattened tensor."""


@op(_POSITION, "position", _over_axes(needs_elements=True, one_axis=True))
def argmin(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the first position of what `min` gives. With no axis, in the flattened tensor."""


@op(rules.AS_BOOL, "reduction", _over_axes())
def all(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return whether every element is nonzero."""


@op(rules.AS_BOOL, "reduction", _over_axes())
def any(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return whether some element is nonzero."""
