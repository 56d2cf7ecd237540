"""Reading and replacing `x[key]`, for a key of ints, slices, None and `...`. Ints may be open."""

import operator
from typing import Any

from oarlock._base.dtypes import int64
from oarlock._graph import lengths
from oarlock._graph.inference import expanded_key
from oarlock.onnx._export.ops.indexing import scattered
from oarlock.onnx._export.ops.shape import LEAST, MOST
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    flattened,
    length_of,
    op,
    positions,
    reshaped,
    scalar,
    unsqueezed,
    where,
)


def _number(item: Any) -> Any:
    if isinstance(item, Wire):
        return (item if item.shape == () else reshaped(item, [])).to(int64)
    return None if item is None else min(max(operator.index(item), LEAST), MOST)


def spelled_out(key: Any, rank: int) -> list[Any]:
    """Return a key with an item for each axis, and any None among those."""
    return [
        slice(*map(_number, (x.start, x.stop, x.step))) if isinstance(x, slice) else _number(x)
        for x in expanded_key(key, rank)
    ]


def _is_whole(item: Any) -> bool:
    is_slice = isinstance(item, slice)
    return is_slice and item.start in (None, 0) and item.stop is None and item.step in (None, 1)


def select_alike(first: list[Any], second: list[Any], dims: lengths.Dims) -> bool:
    """Return whether two spelled-out keys are sure to select the same elements."""

    def selection(item: Any, length: lengths.Dim) -> Any:
        if isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            if any(isinstance(bound, Wire) for bound in bounds):
                return object()
            if isinstance(length, int):
                return range(length)[item]
            return ... if _is_whole(item) else (*bounds[:2], item.step or 1)
        if not isinstance(item, int):
            return object()
        return item + length if isinstance(length, int) and item < 0 else item

    has_new_axes = not len(first) == len(second) == len(dims)
    return not has_new_axes and [*map(selection, first, dims)] == [*map(selection, second, dims)]


def is_one_stretch(items: list[Any]) -> bool:
    """Return whether what a key selects of a contiguous tensor is sure to be contiguous."""
    rest = [item for item in items if item is not None]
    while rest and not isinstance(rest[0], slice):
        rest.pop(0)
    return not rest or (rest[0].step in (None, 1) and all(map(_is_whole, rest[1:])))


def _selected(item: slice, length: Number) -> Wire:
    """Return the positions that a slice selects, by Python's rules."""
    step = scalar(1 if item.step is None else item.step)
    least = -(step < 0).to(int64)
    most = least + length

    def bound(given: Number | None, forward: Wire, backward: Wire) -> Wire:
        if given is None:
            return where(step < 0, backward, forward)
        found = where(scalar(given) < 0, scalar(given) + length, scalar(given))
        return where(found < least, least, where(found > most, most, found))

    # ONNX Runtime takes a Range before a Gather for a Slice, in which negative bounds mean more.
    first = bound(item.start, least, most)
    return first + step * positions(
        op("Max", -((first - bound(item.stop, most, least)) // step), 0)
    )


def _slice_bounds(item: slice, length: Any) -> tuple[Number, Number, int] | None:
    """Return the inputs of Slice, or None if it may clamp them in another way than Python."""
    start, stop, step = item.start, item.stop, 1 if item.step is None else item.step
    if isinstance(step, Wire):
        return None
    if step > 0:
        return 0 if start is None else start, MOST if stop is None else stop, step
    if any(isinstance(number, Wire) for number in (start, stop)):
        return None
    if isinstance(length, int):
        chosen = range(length)[item]
        return (chosen[0], chosen[-1] - 1 - length, step) if chosen else (0, 0, 1)
    is_plain = (start is None or start >= -1) and (stop is None or stop < 2**31 - 1)
    return (
        (-1 if start is None else start, LEAST if stop is None else stop, step)
        if is_plain
        else None
    )


def part(x: Wire, items: list[Any]) -> Wire:
    """Return `x[key]`, for a key that is spelled out."""
    indexed = list(enumerate(item for item in items if item is not None))
    result, sliced = x, []
    for axis, item in indexed:
        if isinstance(item, slice) and not _is_whole(item):
            if (bounds := _slice_bounds(item, x.dims[axis])) is None:
                result = op("Gather", result, _selected(item, length_of(x, axis)), axis=axis)
            else:
                sliced.append((*bounds[:2], axis, bounds[2]))
    if sliced:
        result = op("Slice", result, *map(list, zip(*sliced, strict=True)))
    for axis, item in reversed(indexed):
        if not isinstance(item, slice):
            result = op("Gather", result, scalar(item), axis=axis)
    axes = [item for item in items if item is None or isinstance(item, slice)]
    return unsqueezed(result, (axis for axis, item in enumerate(axes) if item is None))


def with_part(x: Wire, items: list[Any], value: Wire) -> Wire:
    """Return `x` with `value`, which has the shape of `x[key]`, in the place of that."""
    axes = [item for item in items if item is None or isinstance(item, slice)]
    if added := [axis for axis, item in enumerate(axes) if item is None]:
        value = op("Squeeze", value, added)
    indexed = list(enumerate(item for item in items if item is not None))
    value = unsqueezed(value, (axis for axis, item in indexed if not isinstance(item, slice)))
    outer = []  # Each axis narrows the one before, and is put back into it.
    for axis, item in indexed:
        if not _is_whole(item):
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
