"""Operators that read or write elements at given positions, or that find positions."""

from typing import Any, Literal, TypeAlias

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.indexing.selecting import addressed_slices
from oarlock._ops.shape import lengths
from oarlock.onnx._operators.common import Flag, along, axis_of, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import HostValue, Number, Untouched, as_tensor, number

_Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS: dict[str, Any] = {"none": "assign", "max": "amax", "min": "amin"}


@built_in("Gather")
def gather(x: Tensor, indices: Untouched, *, axis: int = 0) -> Tensor:
    if type(indices) is HostValue and indices.ndim == 0:  # Then it is a view.
        return x[lengths.along(axis_of(x, axis), number(indices))]
    return ol.take(x, as_tensor(indices), axis_of(x, axis))


@built_in("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """The other axes of `indices` may be shorter than those of `x`."""
    axis = axis_of(x, axis)
    pairs = enumerate(zip(x.shape, indices.shape, strict=True))
    key = [slice(None if i == axis or lengths.are_same(*pair) else pair[1]) for i, pair in pairs]
    return ol.take_along_axis(x[tuple(key)], indices, axis)


@built_in("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows, indices = indices.shape[:-1], in_dtype(indices, ol.int64)
    counters = [along(ol.arange(x.shape[axis]), axis, len(rows)) for axis in range(batch_dims)]
    columns = [ol.broadcast_to(counter, rows)[..., None] for counter in counters]
    return ol.gather_nd(x, ol.concat([*columns, indices], -1) if columns else indices)


@built_in("Scatter")
@built_in("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: _Reduction = "none"
) -> Tensor:
    how = _REDUCTIONS.get(reduction, reduction)
    updates = lengths.with_shape("ScatterElements", "updates", updates, indices.shape)
    return ol.put_along_axis(x, indices, updates, axis, how, broadcast=False)


@built_in("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: _Reduction = "none"
) -> Tensor:
    slices, positions = addressed_slices("ScatterND", x, indices)
    positions = ol.flatten(positions)
    updates = ol.reshape(updates, [positions.shape[0], *slices.shape[1:]])
    if reduction == "none":
        return ol.reshape(ol.index_copy(slices, positions, 0, updates), x.shape)
    spread = ol.broadcast_to(along(positions, 0, updates.ndim), updates.shape)
    return ol.reshape(scatter_elements(slices, spread, updates, reduction=reduction), x.shape)


@built_in("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = axis_of(cache, axis)
    positions = along(ol.arange(update.shape[axis]), axis, cache.ndim)
    if write_indices is not None:
        positions = positions + along(write_indices, 0, cache.ndim)
    if mode == "circular":
        positions = positions % cache.shape[axis]
    return scatter_elements(cache, ol.broadcast_to(positions, update.shape), update, axis=axis)


@built_in("ReverseSequence")
def reverse_sequence(
    x: Tensor, counts: Tensor, *, batch_axis: Flag = 1, time_axis: Flag = 0
) -> Tensor:
    if batch_axis == time_axis:
        raise ValueError("batch_axis and time_axis must differ")
    steps = along(ol.arange(x.shape[time_axis]), time_axis, 2)
    ends = along(in_dtype(counts, ol.int64), batch_axis, 2)
    sources = ol.where(steps < ends, ends - 1 - steps, steps)
    return ol.take_along_axis(x, sources[(..., *[None] * (x.ndim - 2))], time_axis)


@built_in("NonZero")
def nonzero(x: Tensor) -> Tensor:
    found = ol.stack(ol.nonzero(x if x.ndim else x[None]))
    return found if x.ndim else found[:0]


@built_in("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    (positions,) = ol.nonzero(condition)
    return ol.take(x, positions, axis)


@built_in("TopK")
def top_k(
    x: Tensor, k: Number, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Tensor, Tensor]:
    """Any order will do without `sorted`."""
    return ol.topk(x, k, axis, bool(largest))


@built_in("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: Flag = 1) -> tuple[Tensor, ...]:
    values, firsts, inverse, counts = ol.unique(x, True, True, True, axis)
    if sorted:
        return values, firsts, inverse, counts
    order = ol.argsort(firsts)
    values, inverse = ol.take(values, order, axis), ol.take(ol.argsort(order), inverse)
    return values, ol.take(firsts, order), inverse, ol.take(counts, order)
