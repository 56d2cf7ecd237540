"""Sums of products over chosen axes, composed of `matmul`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from oarlock._declare.catalog import composite
from oarlock._declare.shapes import checked_axes, checked_axis, may_equal
from oarlock._native import Tensor
from oarlock._ops.elementwise.complex_numbers import conjugated
from oarlock._ops.shape.views import moveaxis

__all__ = ["tensordot", "vecdot"]


@composite()
def vecdot(x: Tensor, y: Tensor, /, axis: int = -1) -> Tensor:
    """Return the sum of `conj(x) * y` along an axis of each. The other axes broadcast."""
    left, right = (moveaxis(item, checked_axis("vecdot", axis, item.ndim), -1) for item in (x, y))
    if not may_equal(left.shape[-1:], right.shape[-1:]):
        raise ValueError(
            f"vecdot: x and y must have one length along axis {axis}, "
            f"got shapes {x.shape} and {y.shape}"
        )
    return (conjugated(left)[..., None, :] @ right[..., None])[..., 0, 0]


def _paired_axes(axes: Any, x_rank: int, y_rank: int) -> tuple[list[int], list[int]]:
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be an int or two sequences, got {axes!r}")
        return checked_axes("tensordot", axes[0], x_rank), checked_axes(
            "tensordot", axes[1], y_rank
        )
    count = operator.index(axes)
    if not 0 <= count <= min(x_rank, y_rank):
        raise ValueError(f"tensordot: axes must be from 0 to {min(x_rank, y_rank)}, got {count}")
    return list(range(x_rank - count, x_rank)), list(range(count))


def _as_matrix(x: Tensor, summed: list[int]) -> tuple[Tensor, list[int]]:
    """Return `x` with the summed axes as columns and the rest as rows, and the rest's lengths."""
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    rows, columns = ([x.shape[axis] for axis in part] for part in (kept, summed))
    return x.permute_dims(kept + summed).reshape(math.prod(rows), math.prod(columns)), rows


@composite()
def tensordot(x: Tensor, y: Tensor, /, axes: object = 2) -> Tensor:
    """Return the sums of products over paired axes, with the other axes of `x` and then of `y`.

    `axes` lists those of `x` and those of `y`. An int pairs the last of `x` with the first of `y`.
    """
    x_axes, y_axes = _paired_axes(axes, x.ndim, y.ndim)
    if not may_equal([x.shape[axis] for axis in x_axes], [y.shape[axis] for axis in y_axes]):
        raise ValueError(
            f"tensordot: axes {x_axes} of x must have the lengths of axes {y_axes} of y, "
            f"got shapes {x.shape} and {y.shape}"
        )
    (left, x_lengths), (right, y_lengths) = _as_matrix(x, x_axes), _as_matrix(y, y_axes)
    return (left @ right.mT).reshape(x_lengths + y_lengths)
