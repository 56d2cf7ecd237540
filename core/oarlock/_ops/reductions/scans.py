"""Running sums and products along an axis."""

import math
from collections.abc import Callable, Iterable

from oarlock._base.dtypes import DTypeLike
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import checked_axis
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.indexing.gathering import concat

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _along_each_axis(x: Tensor) -> Iterable[Sample]:
    yield from (call(x, axis=axis) for axis in range(-1, max(x.ndim - 1, 0)))
    yield call(x, axis=-1, dtype=x.dtype)


def _prod_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if make.dtype.kind in ("bool", "int", "uint") or math.prod(shape) < 8:
        yield from _along_each_axis(make(shape))
    elif make.dtype.kind == "float":
        # Near 1, because whether a long product overflows on the way depends on its order.
        yield from _along_each_axis(make.within(shape, 0.99, 1.01))


def _summed_from_the_end(x: Tensor, axis: int) -> Tensor:
    return _cumulative_sum(x.flip(axis), axis).flip(axis) if x.ndim > 0 else x


@op(
    rules.WIDENING,
    "along_axis",
    lambda make, shape: _along_each_axis(make(shape)),
    gradient=lambda grad, axis: _summed_from_the_end(grad, axis),
    accuracy=accuracy.SUMMED,
)
def _cumulative_sum(x: Tensor, /, axis: int, dtype: DTypeLike | None = None) -> Tensor:
    """Return, at each position, the sum up to and including it. Dtypes are as for `sum`."""


def _times(x: Tensor, y: Tensor) -> Tensor:
    """Zero times an infinity is zero: what does not reach the result has no slope."""
    return (x.isinf() & (y == 0)).where(0, x) * (y.isinf() & (x == 0)).where(0, y)


def _without_division(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient along axis 0. `later[i] = grad[i] + x[i + 1] * later[i + 1]`, by doubling."""
    later, factors, reach = grad, x[1:], 1
    while reach < x.shape[0]:
        later = concat([later[:-reach] + _times(factors, later[reach:]), later[-reach:]])
        factors = _times(factors[:-reach], factors[reach:])
        reach *= 2
    return concat([later[:1], _times(_cumulative_prod(x[:-1], 0), later[1:])])


def _prod_gradient(grad: Tensor, x: Tensor, axis: int) -> Tensor:
    """In the range of float64. Dividing is quicker, where no product has lost its factors."""
    if x.ndim == 0:
        return grad
    x = x.astype("complex128" if x.dtype.kind == "complex" else "float64", copy=False)
    products = _cumulative_prod(x, axis)
    if ((abs(products) > 1e-200) & (abs(products) < 1e200)).all():
        return _summed_from_the_end(grad * products, axis) / x
    lines = (item.moveaxis(axis, 0) for item in (grad.broadcast_to(x.shape), x))
    return _without_division(*lines).moveaxis(0, axis)


@op(
    rules.WIDENING,
    "along_axis",
    _prod_samples,
    gradient=_prod_gradient,
    accuracy=accuracy.MULTIPLIED,
)
def _cumulative_prod(x: Tensor, /, axis: int, dtype: DTypeLike | None = None) -> Tensor:
    """Return, at each position, the product up to and including it. Dtypes are as for `prod`."""


def _scan(
    scan: Callable[..., Tensor],
    x: Tensor,
    axis: int | None,
    dtype: DTypeLike | None,
    initial: int | None,
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{scan.__name__}: axis must be given for shape {x.shape}")
    x = x if x.ndim > 0 else x[None]
    axis = checked_axis(scan.__name__, axis or 0, x.ndim)
    result = scan(x, axis, dtype)
    if initial is None:
        return result
    shape = [1 if index == axis else length for index, length in enumerate(x.shape)]
    return concat([full(shape, initial, result.dtype), result], axis)


@composite()
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Return the running sums along an axis, which only a vector may leave out.

    `include_initial` puts a 0 in front. Dtypes are as for `sum`.
    """
    return _scan(_cumulative_sum, x, axis, dtype, 0 if include_initial else None)


@composite()
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """As `cumulative_sum`, for products. `include_initial` puts a 1 in front."""
    return _scan(_cumulative_prod, x, axis, dtype, 1 if include_initial else None)


@composite()
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """As `cumulative_sum`. With no axis, `x` is flattened first."""
    return _cumulative_sum(x.flatten() if axis is None else x, axis or 0, dtype)


@composite(aliases={"axis": "dim"})
def cumprod(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """As `cumulative_prod`. With no axis, `x` is flattened first."""
    return _cumulative_prod(x.flatten() if axis is None else x, axis or 0, dtype)
