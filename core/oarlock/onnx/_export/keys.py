"""Reading `x[key]`, for a key of ints, slices, None and `...`. Ints may be open."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oarlock._base.dtypes import int64
from oarlock._graph import lengths
from oarlock._graph.inference import expanded_key
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    length_of,
    op,
    positions,
    reshaped,
    scalar,
    unsqueezed,
    where,
)

LEAST, MOST = -(2**63), 2**63 - 1  # As the bounds of a slice, they lie beyond either end.
WHOLE = slice(None)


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


def is_whole(item: Any) -> bool:
    is_slice = isinstance(item, slice)
    return is_slice and item.start in (None, 0) and item.stop is None and item.step in (None, 1)


def _select_alike(first: list[Any], second: list[Any], dims: lengths.Dims) -> bool:
    """Return whether two spelled-out keys are sure to select the same elements."""

    def selection(item: Any, length: lengths.Dim) -> Any:
        if isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            if any(isinstance(bound, Wire) for bound in bounds):
                return object()
            if isinstance(length, int):
                return range(length)[item]
            return ... if is_whole(item) else (*bounds[:2], item.step or 1)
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
    return not rest or (rest[0].step in (None, 1) and all(map(is_whole, rest[1:])))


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
    """Return `x[key]`, for a key that is spelled out.

    A runtime pays for each node, so keys that add or drop axes of length 1 merge with their
    neighbours.
    """
    for other, found in x.parts:
        if _select_alike(items, spelled_out(other, x.ndim), x.dims):
            return found
    items = _simplified(items, x.dims)
    if x.selection is not None:
        source, earlier = x.selection
        is_cheap = _keeps_all(earlier, source.dims) or _keeps_all(items, x.dims)
        if is_cheap and (merged := _merged(earlier, items)) is not None:
            return part(source, merged)
    if all(item == WHOLE for item in items):
        return x
    return replace(_written(x, items), selection=(x, items))


def rejoined(pieces: Sequence[Wire], axis: int) -> Wire | None:
    """Return the tensor whose consecutive slices along an axis these are, if there is one."""
    if pieces[0].selection is None:
        return None
    source, end = pieces[0].selection[0], 0
    for piece in pieces:
        if piece.selection is None or not isinstance(length := piece.dims[axis], int):
            return None
        wanted = [slice(end, end + length) if i == axis else WHOLE for i in range(piece.ndim)]
        if piece.selection[0].name != source.name or piece.selection[1] != wanted:
            return None
        end += length
    return source if end == source.dims[axis] else None


def _simplified(items: list[Any], dims: lengths.Dims) -> list[Any]:
    """Return an equal key, in which an int and a new axis beside it are one slice."""
    remaining = iter(dims)
    pairs = [(item, 1 if item is None else next(remaining)) for item in items]
    result: list[Any] = []
    for are_slices, group in itertools.groupby(pairs, lambda pair: isinstance(pair[0], slice)):
        run = list(group)
        spare = sum(item is None for item, _ in run)
        for item, length in run:
            if are_slices:
                result.append(_plain_slice(item, length))
            elif isinstance(item, int) and isinstance(length, int) and -length <= item < length:
                start = item % length
                result.append(_plain_slice(slice(start, start + 1), length) if spare else start)
                spare -= bool(spare)
            elif item is not None:
                result.append(item)
        result += [None] * spare
    return result


def _plain_slice(item: slice, length: lengths.Dim) -> slice:
    is_fixed = not any(isinstance(bound, Wire) for bound in (item.start, item.stop))
    if is_fixed and isinstance(length, int) and item.step in (None, 1):
        item = slice(*item.indices(length)[:2])
        return WHOLE if item == slice(0, length) else item
    return WHOLE if is_whole(item) else item


def _keeps_all(items: list[Any], dims: lengths.Dims) -> bool:
    pairs = zip((item for item in items if item is not None), dims, strict=True)
    return all(item == WHOLE or (item, length) == (0, 1) for item, length in pairs)


def _merged(first: list[Any], second: list[Any]) -> list[Any] | None:
    """Return the key of `x[first][second]`, unless both narrow one axis."""
    result, pending = [], list(second)
    for outer in first:
        if outer is not None and not isinstance(outer, slice):
            result.append(outer)
            continue
        while (inner := pending.pop(0)) is None:
            result.append(None)
        if WHOLE in (outer, inner) and (outer is not None or inner == WHOLE):
            result.append(outer if inner == WHOLE else inner)
        elif inner != 0 or not (outer is None or _has_one_position(outer)):
            return None
        elif outer is not None:
            result.append(outer.start)
    return result + pending


def _has_one_position(item: slice) -> bool:
    is_plain = isinstance(item.start, int) and item.start >= 0
    return is_plain and item == slice(item.start, item.start + 1)


def _written(x: Wire, items: list[Any]) -> Wire:
    indexed = list(enumerate(item for item in items if item is not None))
    result, sliced = x, []
    for axis, item in indexed:
        if isinstance(item, slice) and not is_whole(item):
            if (bounds := _slice_bounds(item, x.dims[axis])) is None:
                result = op("Gather", result, _selected(item, length_of(x, axis)), axis=axis)
            else:
                sliced.append((*bounds[:2], axis, bounds[2]))
    if sliced:
        result = op("Slice", result, *map(list, zip(*sliced, strict=True)))
    dropped = [(axis, item) for axis, item in indexed if not isinstance(item, slice)]
    if dropped and all((item, x.dims[axis]) == (0, 1) for axis, item in dropped):
        result = op("Squeeze", result, [axis for axis, _ in dropped])
    else:
        for axis, item in reversed(dropped):
            result = op("Gather", result, scalar(item), axis=axis)
    axes = [item for item in items if item is None or isinstance(item, slice)]
    return unsqueezed(result, (axis for axis, item in enumerate(axes) if item is None))
