"""`x[key]` where the key holds integer tensors or masks, by NumPy's rules.

The ints and slices select a view. The axes that the tensors index are merged into one, along which
`take` reads and `index_copy` writes.
"""

import math
import operator
from itertools import pairwise
from numbers import Number
from typing import Any

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.places import HOST
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import as_ints, broadcast_shape, is_known_as, may_equal, shown
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, full
from oarlock._ops.indexing.gathering import (
    are_last,
    flat_positions,
    index_copy,
    is_small_part,
    take,
)
from oarlock._ops.indexing.searching import true_positions
from oarlock._ops.shape.queries import is_tensor
from oarlock._ops.shape.views import moveaxis

_WHOLE = slice(None)
# Copying a tensor of up to this many elements costs less than avoiding the copy does.
_FEW_ELEMENTS = 32768
# As many elements are copied on the host in the time that it takes to write one slice.
_ELEMENTS_PER_WRITE = 1024
_ELEMENTS_PER_LAUNCH = 65536  # The same, on a device.


def _read_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    index = item
    if not is_tensor(item):
        if isinstance(item, bool | list | tuple | range) or hasattr(item, "__array__"):
            try:
                index = asarray(item)
            except TypeError:
                index = None
            except OverflowError:
                raise IndexError("indexing: an index is out of the range of int64") from None
            if index is not None and index.size == 0 and not hasattr(item, "dtype"):
                index = asarray(item, dtypes.int64)
        elif hasattr(item, "__index__"):
            return as_ints(item)[0]
    if not is_tensor(index) or index.dtype.kind not in ("bool", "int", "uint"):
        got = f"dtype {index.dtype.name}" if is_tensor(index) else repr(item)
        raise IndexError(
            f"indexing: an index must be an int, a slice, None, ..., integers or a mask, got {got}"
        )
    return index


def _is_mask(item: Any) -> bool:
    return is_tensor(item) and item.dtype.kind == "bool"


def _axes_used_by(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


class _Selection:
    """What a key selects: `take(merged(moved(view(x))), positions, axis)`."""

    def __init__(self, x: Tensor, key: object) -> None:
        items = [_read_item(item) for item in (key if isinstance(key, tuple) else [key])]
        spare = x.ndim - sum(map(_axes_used_by, items))
        if spare < 0:
            raise IndexError(
                f"indexing: a tensor of shape {x.shape} takes at most {x.ndim} indices, "
                f"got {x.ndim - spare}"
            )
        self.basic: tuple[Any, ...] = ()
        self._indices: list[tuple[Tensor, range]] = []  # Each with its axes of the view.
        axis = 0
        for item in items:
            if _is_mask(item) or (is_tensor(item) and item.ndim > 0):
                index = item if item.ndim > 0 else item[None]  # A 0-D mask indexes a new axis.
                count = _axes_used_by(index)
                self.basic += (_WHOLE if item.ndim > 0 else None,) * count
                self._indices.append((index, range(axis, axis + count)))
            else:
                count = spare if item is ... else int(item is None or isinstance(item, slice))
                self.basic += (item,)
            axis += count
        self.axes = [axis for _, axes in self._indices for axis in axes]
        # Beside tensors, ints count as 0-D ones. If they stand apart, their axes come first.
        places = [at for at, item in enumerate(items) if is_tensor(item) or isinstance(item, int)]
        is_together = self.axes and places[-1] - places[0] < len(places)
        self.axis = self.axes[0] if is_together else 0
        self.gathered = range(self.axis, self.axis + len(self.axes))

    def view(self, x: Tensor) -> Tensor:
        return x if all(item is _WHOLE for item in self.basic) else x[self.basic]

    def moved(self, view: Tensor) -> Tensor:
        """Return a view in which the indexed axes are the gathered ones."""
        is_in_order = self.axes == list(self.gathered)
        return view if is_in_order else moveaxis(view, self.axes, self.gathered)

    def around(self, moved: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the lengths before the gathered axes, and those after them."""
        return moved.shape[: self.axis], moved.shape[self.gathered.stop :]

    def merged(self, moved: Tensor) -> Tensor:
        return moved.flatten(self.axis, self.gathered[-1]) if len(self.axes) > 1 else moved

    def merges_freely(self, moved: Tensor) -> bool:
        """Return whether `merged` is known to be a view."""
        if type(moved) is not Tensor:
            return len(self.axes) == 1
        axes = [(moved.shape[i], moved.strides[i]) for i in self.gathered if moved.shape[i] > 1]
        return all(outer == length * inner for (_, outer), (length, inner) in pairwise(axes))

    def positions(self, view: Tensor) -> Tensor:
        indices, lengths = [], []
        for index, axes in self._indices:
            length = math.prod(view.shape[axes.start : axes.stop])
            if _is_mask(index):
                wanted = view.shape[axes.start : axes.stop]
                # The standard lets a mask have length 0 along any axis.
                pairs = zip(shown(index.shape), wanted, strict=True)
                given = [size or other for size, other in pairs]
                if not may_equal(given, wanted):
                    raise IndexError(
                        f"indexing: a mask must have the shape of its axes, {wanted}, "
                        f"got {index.shape}"
                    )
                index = true_positions(index.reshape([0 if 0 in shown(index.shape) else length]))
            indices.append(index)
            lengths.append(length)
        if len(indices) == 1:
            return indices[0]
        broadcast_shape("indexing", [index.shape for index in indices], IndexError)
        return flat_positions(indices, lengths)


@composite(method=False)
def read_advanced(x: Tensor, key: object) -> Tensor:
    """Return `x[key]`, a copy."""
    selection = _Selection(x, key)
    if not selection.axes:
        return x[selection.basic]
    view = selection.view(x)
    moved, positions = selection.moved(view), selection.positions(view)
    if len(selection.axes) > 1:
        before, after = selection.around(moved)
        if not before and not after:
            return take(moved, positions)
        shape = (*before, *positions.shape, *after)
        if _is_small_part_of(shape, moved) and not selection.merges_freely(moved):
            # Merging the axes would copy them all, so each element gets its own position.
            outer, inner = math.prod(before), math.prod(after)
            starts = arange(outer)[:, None] * (math.prod(moved.shape) // outer)
            starts = starts + positions.flatten() * inner
            return take(moved, (starts[..., None] + arange(inner)).reshape(shape))
    return take(selection.merged(moved), positions, selection.axis)


def _is_small_part_of(shape: tuple[int, ...], x: Tensor) -> bool:
    if any(type(length) is not int for length in (*shape, *x.shape)):
        return False
    size = math.prod(x.shape)
    odds = 1 if type(x) is Tensor else 16  # A recorded one will most likely merge freely.
    return size > _FEW_ELEMENTS and is_small_part(odds * math.prod(shape), size)


def value_for(x: Tensor, value: Any) -> Any:
    """Return what is assigned to a part of `x` as a tensor."""
    if isinstance(value, Number):  # NumPy's scalars too, which `asarray` would wrap.
        return full((), value, x.dtype, device=x.place)  # type: ignore[arg-type]
    return value if is_tensor(value) else asarray(value, x.dtype, device=x.place)


def _slices(
    value: Any, selection: _Selection, moved: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the positions as a vector, and what is assigned, with one slice for each."""
    before, after = selection.around(moved)
    shape = (*before, *positions.shape, *after)
    value = value_for(moved, value).astype(moved.dtype, copy=False)
    while value.ndim > len(shape) and is_known_as(value.shape[0], 1):
        value = value[0]
    known = shown(shape)
    if value.ndim > len(known) or not all(
        given == 1 or may_equal([given], [wanted])
        for given, wanted in zip(shown(value.shape)[::-1], known[::-1], strict=False)
    ):
        raise ValueError(
            f"item assignment: value must broadcast to shape {known}, got {value.shape}"
        )
    slices: Tensor = value.broadcast_to(shape)
    if positions.ndim == 1:
        return positions, slices
    positions = positions.flatten()
    return positions, slices.reshape((*before, *positions.shape, *after))


def recordable_write(
    x: Tensor, key: object, value: Tensor, always_basic: bool = False
) -> tuple[Any, Tensor]:
    """Check `x[key] = value`, and return a key with no lists, and a value, that do the same.

    Where copying costs little, the key is a basic one, which a plan writes without entering Python.
    """
    items = tuple(map(_read_item, key if isinstance(key, tuple) else [key]))
    selection = _Selection(x, items)
    if not selection.axes:
        return selection.basic, value
    view = x[selection.basic]
    moved, positions = selection.moved(view), selection.positions(view)
    positions, slices = _slices(value, selection, moved, positions)
    is_small = all(type(n) is int for n in view.shape) and math.prod(view.shape) <= _FEW_ELEMENTS
    is_all_masked = sum(item.ndim for item in items if _is_mask(item)) >= view.ndim
    if not (always_basic or is_small or is_all_masked):
        return items, value
    result = index_copy(selection.merged(moved), positions, selection.axis, slices)
    return selection.basic, moveaxis(
        result.reshape(moved.shape), selection.gathered, selection.axes
    )


@composite(method=False)
def write_advanced(x: Tensor, key: object, value: object) -> None:
    """Do `x[key] = value`, with no gradient. Where an index repeats, its last value stays."""
    selection = _Selection(x, key)
    if not selection.axes:
        x[selection.basic] = value
        return
    view = selection.view(x)
    moved, positions, axis = selection.moved(view), selection.positions(view), selection.axis
    positions, slices = _slices(value, selection, moved, positions)
    if type(slices) is not Tensor or type(positions) is not Tensor:
        raise TypeError("item assignment: a program cannot write to an eager tensor")
    cost = _ELEMENTS_PER_WRITE if x.place is HOST else _ELEMENTS_PER_LAUNCH
    is_few = 2 * slices.size + cost * positions.size < moved.size
    if len(selection.axes) == 1 or selection.merges_freely(moved):
        arguments = selection.merged(moved), positions, axis, slices
        if not is_few:
            _native.run_in_place(index_copy, arguments)
        elif not _native.try_in_place([(index_copy, arguments)], ""):
            _write_each(moved, selection.gathered, positions, slices)
    elif is_few:
        _write_each(moved, selection.gathered, positions, slices)
    else:
        result = index_copy(selection.merged(moved), positions, axis, slices)
        moved[...] = result.reshape(moved.shape)


def _write_each(x: Tensor, axes: range, positions: Tensor, slices: Tensor) -> None:
    """For a few slices of a tensor that the `index_copy` kernel would copy whole."""
    lengths, before = x.shape[axes.start : axes.stop], [_WHOLE] * axes.start
    steps = [math.prod(lengths[at + 1 :]) for at in range(len(lengths))]
    checked = flat_positions([positions], [math.prod(lengths)]).tolist()
    slices = slices.clone()  # They may overlap `x`.
    x[:0] = x[:0]  # A read-only tensor is refused even if there are no positions.
    for turn, position in enumerate(checked):
        key = [position // step % length for step, length in zip(steps, lengths, strict=True)]
        x[(*before, *key)] = slices[(*before, turn)]


def frozen_key(key: Any) -> Any:
    """Return a key that nothing can change, with plain ints for 0-D integer tensors."""
    if type(key) is int or key is None or key is ...:
        return key
    if isinstance(key, tuple):
        return tuple(map(_frozen_item, key))
    return _frozen_item(key)


def _frozen_item(item: Any) -> Any:
    if type(item) is int or item is None or item is ...:
        return item
    if isinstance(item, slice):
        ends = item.start, item.stop, item.step
        return slice(*[end if end is None else operator.index(end) for end in ends])
    index = _read_item(item)
    if is_tensor(index) and (index.ndim > 0 or _is_mask(index)):
        return index.clone()
    return operator.index(index)


def written_gradient(grad: Tensor, key: Any) -> Tensor:
    """Return `grad[key]` for a frozen key, with zeros for each repeat of an index but its last."""
    part, items = grad[key], key if type(key) is tuple else (key,)
    if all(type(item) is not Tensor or _is_mask(item) for item in items):
        return part
    selection = _Selection(grad, key)
    view = selection.view(grad)
    positions = selection.positions(view)
    if positions.size < 2:
        return part
    length = math.prod(view.shape[axis] for axis in selection.axes)
    targets = flat_positions([positions.flatten()], [length])
    order = targets.argsort()
    is_last = take(are_last(take(targets, order)), order.argsort())
    spare = part.ndim - selection.axis - positions.ndim
    return is_last.reshape((*positions.shape, *[1] * spare)).where(part, 0)
