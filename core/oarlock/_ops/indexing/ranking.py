"""The largest, the least and the distinct elements, found by sorting."""

import math
from typing import Any, NamedTuple

from oarlock._base.dtypes import DTypeLike, as_dtype, int32, int64
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import cannot_follow, is_known_as, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.indexing.gathering import concat, take, take_along_axis
from oarlock._ops.indexing.sets import unique_all, unique_inverse
from oarlock._ops.shape.lengths import as_axis, as_length, with_shape

__all__ = ["topk", "unique"]

# Picking blocks first pays if a line is this many times longer than k, in a tensor of this size.
_LEAST_RATIO = 64
_LEAST_SIZE = 8192


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _least_number(blocks: Tensor) -> Tensor:
    """As `min`, but NaN counts as the largest, as it does in a sort."""
    if blocks.dtype.kind != "float":
        return blocks.min(-1)
    is_nan = blocks.isnan()
    return is_nan.all(-1).where(math.nan, is_nan.where(math.inf, blocks).min(-1))


def _candidates(lines: Tensor, k: int, largest: bool) -> Tensor:
    """Return ascending positions among which the winners are, so that few need sorting.

    An element loses to k others unless its block is among the k with the best extremes.
    """
    *batch, length = lines.shape
    width = 2 ** max(4, round(math.log2(length / k) / 2))
    count = length // width
    blocks = lines[..., : count * width].reshape([*batch, count, width])
    extremes = blocks.max(-1) if largest else _least_number(blocks)
    chosen = extremes.argsort(-1, largest)[..., :k].sort()
    positions = (chosen[..., None] * width + arange(width)).reshape([*batch, k * width])
    tail = arange(count * width, length).broadcast_to([*batch, length % width])
    return concat([positions, tail], -1)


def _winners(lines: Tensor, k: Any, largest: bool) -> Tensor:
    length = lines.shape[-1]
    if type(k) is int and not is_open(length) and 0 < k * _LEAST_RATIO <= length:
        if k == 1 and largest:
            return lines.argmax(-1, keepdims=True)
        if any(map(is_open, lines.shape)) or math.prod(lines.shape) >= _LEAST_SIZE:
            positions = _candidates(lines, k, largest)
            order = take_along_axis(lines, positions).argsort(-1, largest)
            return take_along_axis(positions, order[..., :k])
    first = lines.argsort(-1, largest)[..., :k]
    return with_shape("topk", "the result", first, [*lines.shape[:-1], abs(k)])


@composite(aliases={"x": "input", "axis": "dim"})
def topk(
    x: Tensor, /, k: object, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> TopK:
    """Return the `k` largest or least `values` along an axis, by default the last, and `indices`.

    They always come in order, and the earlier of equal ones first. NaN counts as the largest.

    >>> [part.tolist() for part in ol.topk(ol.asarray([3, 9, 4, 9]), 3)]
    [[9, 9, 4], [1, 3, 2]]
    """
    lines = x if x.ndim else x[None]
    axis, count = (
        as_axis("topk", -1 if axis is None else axis, lines.ndim),
        as_length("topk", "k", k),
    )
    length = lines.shape[axis]
    if type(count) is int and (count < 0 or (not is_open(length) and count > length)):
        raise ValueError(
            f"topk: k must be from 0 to the length of axis {axis}, got {count} for shape {x.shape}"
        )
    indices = _winners(lines.detach().moveaxis(axis, -1), count, largest).moveaxis(-1, axis).clone()
    values = take_along_axis(lines, indices, axis)
    return TopK(values, indices) if x.ndim else TopK(values.reshape([]), indices.reshape([]))


def _ranks_of_slices(x: Tensor, axis: int) -> Tensor:
    """Return a number for each slice along an axis, in their lexicographic order."""
    moved = x.detach().moveaxis(axis, 0)
    count, width = moved.shape[0], math.prod(moved.shape[1:])
    if is_open(width):
        raise cannot_follow(f"unique: the other axes must have known lengths, got {x.shape}")
    if is_known_as(width, 0):
        return zeros([count], int64)
    # Ranks of single elements, then of pairs, of fours and so on.
    ranks = unique_inverse(moved.reshape([count, width])).inverse_indices
    while (columns := ranks.shape[1]) > 1:
        pairs = ranks[:, : columns - 1 : 2] * (count * width) + ranks[:, 1::2]
        joined = concat([pairs, ranks[:, columns - columns % 2 :]], 1)
        ranks = unique_inverse(joined).inverse_indices
    return ranks[:, 0]


@composite()
def unique(
    x: Tensor,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along an axis, always in ascending order.

    The flags add the vectors of `unique_all`, in `dtype`, and make the result a tuple.

    >>> ol.unique(ol.asarray([[3, 1], [1, 5], [3, 1]]), axis=0).tolist()
    [[1, 5], [3, 1]]
    """
    if (dtype := as_dtype(dtype, "unique")) not in (int32, int64):
        raise TypeError(f"unique: dtype must be int32 or int64, got {dtype.name}")
    wanted = return_index, return_inverse, return_counts
    if axis is None and not any(wanted):
        return x.unique_values()
    if axis is None:
        values, *others = unique_all(x.flatten())
    else:
        axis = as_axis("unique", axis, x.ndim)
        _, *others = unique_all(_ranks_of_slices(x, axis))
        values = take(x, others[0], axis)
    extras = [item.astype(dtype) for item, flag in zip(others, wanted, strict=True) if flag]
    return (values, *extras) if extras else values
