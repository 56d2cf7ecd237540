"""The largest, the least and the distinct elements, mostly found by sorting."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from oarlock._base.dtypes import DTypeLike, as_dtype, int32, int64
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import DEVICE_DECOMPOSITIONS, OnDevices, composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import NO_GRADIENT
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import cannot_follow, is_known_as, is_open
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones, zeros
from oarlock._ops.indexing.gathering import concat, take, take_along_axis
from oarlock._ops.indexing.sets import unique_all, unique_inverse
from oarlock._ops.shape.lengths import as_axis, as_length, with_shape

__all__ = ["topk", "unique"]

_FEW = 8


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _positions_shape(x: Shape, *, k: int, largest: bool) -> Shape:
    if not x or k < 0 or 0 <= x[-1] < k:
        raise ValueError(f"top_positions: k must be from 0 to the last length of {x}, got {k}")
    return (*x[:-1], k)


def _positions_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape:
        for k, largest in (5, True), (1, False), (shape[-1] // 2, False), (shape[-1], True):
            yield call(make(shape), min(k, shape[-1]), largest)


def _sorted_positions(x: Tensor, *, k: Any, largest: bool) -> Tensor:
    first = x.argsort(-1, largest)[..., :k]
    return with_shape("topk", "the result", first, [*x.shape[:-1], abs(k)]).clone()


def _picked_positions(x: Tensor, *, k: int, largest: bool) -> Tensor:
    """Take them one after another, on a device that cannot sort."""
    if k == 0 or chosen_backend_has("argsort", x.dtype, x.place):
        return _sorted_positions(x, k=k, largest=largest)
    length, is_nan, picks = x.shape[-1], x != x, []
    positions, is_left = arange(length), ones((), "bool")
    # An element that equals the best comes before NaN, which comes before all others.
    unequal = is_nan.where(positions + length, 2 * length)
    worst: Any = -math.inf if largest else math.inf
    if x.dtype.kind != "float":
        worst = (x.min if largest else x.max)(-1, keepdims=True)
    for _ in range(k):
        if largest:
            best = is_left.where(x, worst).max(-1, keepdims=True)
        else:
            best = (is_left & ~is_nan).where(x, worst).min(-1, keepdims=True)
        ranks = is_left.where((x == best).where(positions, unequal), 2 * length)
        first = ranks.min(-1, keepdims=True)
        picks.append((first < length).where(first, first - length))
        is_left = is_left & (positions != picks[-1])
    return concat(picks, -1)


DEVICE_DECOMPOSITIONS["top_positions"] = OnDevices(
    ["bool", "int", "uint", "float"], _picked_positions
)


@op(
    rules.ORDERED.giving(Result.INDEX),
    _positions_shape,
    _positions_samples,
    decomposition=_sorted_positions,
    fused=True,
    method=False,
    gradient=NO_GRADIENT,
)
def top_positions(x: Tensor, k: int, largest: bool) -> Tensor:
    """Return the first `k` of `argsort(x, -1, descending=largest)`.

    >>> top_positions(ol.asarray([3, 9, 4, 9]), 3, True).tolist()
    [1, 3, 2]
    """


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
    is_few = type(count) is int and (is_open(length) or count <= max(length // 32, _FEW))
    winners = top_positions if is_few else _sorted_positions
    indices = winners(lines.detach().moveaxis(axis, -1), k=count, largest=largest)
    indices = indices if axis == lines.ndim - 1 else indices.moveaxis(-1, axis).clone()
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
