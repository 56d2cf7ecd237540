"""Gathering, scattering, sorting and searching."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._base.dtypes import float64, int32, int64
from oarlock._graph import lengths
from oarlock.onnx._export.kernels import working_dtype
from oarlock.onnx._export.keys import is_whole, part, rejoined
from oarlock.onnx._export.ops.logic import in_signed_order
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    expanded,
    flattened,
    length_of,
    node,
    op,
    positions,
    scalar,
    unsqueezed,
    vector,
    where,
)

rule("take", "moves")(lambda x, indices, *, axis: op("Gather", x, indices, axis=axis))
rule("embedding", "moves")(lambda ids, weight: op("Gather", weight, ids))


@rule("concat", "moves")
def _concat(arrays: Sequence[Wire], *, axis: int) -> Wire:
    whole = rejoined(arrays, axis)
    return op("Concat", *arrays, axis=axis) if whole is None else whole


def _spread(index: Wire, axis: int, value: Wire, rank: int) -> Wire:
    """Return, for each element of `value`, the index of its slice."""
    return op("Expand", unsqueezed(index, range(1, rank - axis)), op("Shape", value))


def scattered(x: Wire, index: Wire, axis: int, value: Wire) -> Wire:
    """Return `x` with slices replaced. Those whose index repeats must be equal."""
    if axis == 0:
        return op("ScatterND", x, unsqueezed(index, [1]), value)
    return op("ScatterElements", x, _spread(index, axis, value, x.ndim), value, axis=axis)


def with_part(x: Wire, items: list[Any], value: Wire) -> Wire:
    """Return `x` with `value`, which has the shape of `x[key]`, in the place of that."""
    axes = [item for item in items if item is None or isinstance(item, slice)]
    if added := [axis for axis, item in enumerate(axes) if item is None]:
        value = op("Squeeze", value, added)
    indexed = list(enumerate(item for item in items if item is not None))
    value = unsqueezed(value, (axis for axis, item in indexed if not isinstance(item, slice)))
    outer = []  # Each axis narrows the one before, and is put back into it.
    for axis, item in indexed:
        if not is_whole(item):
            if isinstance(item, slice):
                index = part(positions(length_of(x, axis)), [item])
            else:
                index = flattened(scalar(item))
            outer.append((x, index, axis))
            narrowed = (*x.dims[:axis], lengths.symbol(), *x.dims[axis + 1 :])
            x = op("Gather", x, index, axis=axis).shaped(narrowed)
    for whole, index, axis in reversed(outer):
        value = scattered(whole, index, axis, value)
    return value


@rule("index_add")
def _index_add(x: Wire, index: Wire, value: Wire, *, axis: int) -> Wire:
    spread = _spread(index, axis, value, x.ndim)
    return op("ScatterElements", x, spread, value, axis=axis, reduction="add")


@rule("index_copy", "moves")
def _index_copy(x: Wire, index: Wire, value: Wire, *, axis: int) -> Wire:
    """A scatter takes repeats in any order, so each is first given the last one's slice."""
    turns, blank = positions(length_of(index, 0)), expanded(scalar(0), [length_of(x, axis)])
    last = op("Gather", op("ScatterElements", blank, index, turns, reduction="max"), index)
    return scattered(x, index, axis, op("Gather", value, last, axis=axis))


def _top(keys: Wire, count: Number, axis: int, largest: bool) -> Wire:
    """Return positions. Of equal keys, TopK gives the earlier first."""
    inputs = [keys.to(working_dtype("TopK", keys.dtype)), vector([count])]
    return Wire(node("TopK", inputs, 2, axis=axis, largest=int(largest))[1], int64)


def _ranked(x: Wire, count: Number, axis: int, largest: bool) -> Wire:
    """TopK has no place for NaN, which must come above infinity."""
    if x.dtype.kind != "float":
        return _top(in_signed_order(x), count, axis, largest)
    is_nan = op("IsNaN", x)
    if x.dtype is not float64:
        return _top(where(is_nan, math.inf, op("Min", x.to(float64), 1e300)), count, axis, largest)
    order = _top(where(is_nan, math.inf, x), length_of(x, axis), axis, largest)
    moved = _top(op("GatherElements", is_nan.to(int32), order, axis=axis), count, axis, largest)
    return op("GatherElements", order, moved, axis=axis)


@rule("argsort")
def _argsort(x: Wire, *, axis: int, descending: bool) -> Wire:
    return _ranked(x, length_of(x, axis), axis, descending)


@rule("sort")
def _sort(x: Wire, *, axis: int, descending: bool) -> Wire:
    return op("GatherElements", x, _argsort(x, axis=axis, descending=descending), axis=axis)


@rule("top_positions")
def _top_positions(x: Wire, *, k: int, largest: bool) -> Wire:
    return _ranked(x, k, x.ndim - 1, largest)


@rule("searchsorted")
def _searchsorted(x: Wire, values: Wire, *, right: bool) -> Wire:
    """Sort the values in among `x`, and count how many of `x` come before each."""
    flat = op("Reshape", values, [-1])
    count, total = length_of(x, 0), op("Gather", op("Shape", flat), 0)
    joined = op("Concat", *((x, flat) if right else (flat, x)), axis=0).ranked(1)
    order = _argsort(joined, axis=0, descending=False)
    is_of_x = order < count if right else order >= total
    before = op("CumSum", is_of_x.to(int64), scalar(0))
    found = op("ScatterElements", before, order, before)
    bounds = ([count], [total + count]) if right else ([0], [total])
    return op("Reshape", op("Slice", found, *bounds), op("Shape", values), allowzero=1)


@rule("repeat_positions")
def _repeat_positions(counts: Wire, *, shape: Sequence[Number]) -> Wire:
    """Mark where each position's run ends, and count the marks so far."""
    (total,) = shape
    limit = scalar(total)
    ends = op("CumSum", op("Clip", counts.to(int64), 0, limit), scalar(0))
    ends = op("Min", ends, limit)
    blank, ones = expanded(scalar(0), [total + 1]), op("Expand", scalar(1), op("Shape", ends))
    marks = op("ScatterElements", blank, ends, ones, reduction="add")
    return op("Slice", op("CumSum", marks, scalar(0)), [0], [total])
