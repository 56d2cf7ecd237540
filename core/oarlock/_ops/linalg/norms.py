"""Paddle's names for norms and the inverse."""

from numbers import Real
from typing import Any

from oarlock._base.dtypes import DTypeLike
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Axes
from oarlock._declare.shapes import checked_axes
from oarlock._native import Tensor
from oarlock._ops.linalg.matrix_functions import matrix_norm
from oarlock._ops.linalg.solving import inv
from oarlock._ops.linalg.vector_norms import vector_norm

__all__ = ["dist", "inverse", "norm"]


@composite(aliases={"x": "input", "p": "ord", "axis": "dim"})
def norm(
    x: Tensor,
    /,
    p: object = None,
    axis: Axes | None = None,
    keepdims: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return the `matrix_norm` over two axes, or else the `vector_norm`, by default over all.

    With no `p`, or "fro", it is the root of the sum of squares. `x` is converted to `dtype` first.

    >>> ol.norm(ol.asarray([[3.0, 4.0], [0.0, 2.0]]), axis=1).tolist()
    [5.0, 2.0]
    """
    if not (p is None or isinstance(p, Real) or (isinstance(p, str) and p in ("fro", "nuc"))):
        raise ValueError(f"norm: p must be a number, 'fro', 'nuc' or None, got {p!r}")
    x = x if dtype is None else x.astype(dtype, copy=False)
    axes = None if axis is None or axis == [] else checked_axes("norm", axis, x.ndim)
    order: Any = p
    if p is None or p == "fro":
        return vector_norm(x, 2, axis, keepdims)
    if p == "nuc":
        axes = list(range(x.ndim)) if axes is None else axes
        if len(axes) != 2:
            raise ValueError(f"norm: 'nuc' needs two axes, got {len(axes)}")
    if axes is None or len(axes) != 2:
        return vector_norm(x, order, axis, keepdims)
    result = matrix_norm(x.moveaxis(axes, [-2, -1]), p)
    return result.expand_dims(axes) if keepdims else result


@composite()
def dist(x: Tensor, y: Tensor, /, p: float = 2) -> Tensor:
    """Return the `vector_norm` of `x - y`."""
    return vector_norm(x - y, p)


@composite()
def inverse(x: Tensor, /) -> Tensor:
    """As `linalg.inv`."""
    return inv(x)
