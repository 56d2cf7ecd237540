"""`x[key]` where the key holds integer tensors or masks, by NumPy's rules.

The ints and slices select a view. The axes that the tensors index are merged into one, along which
`take` reads and `index_copy` writes.
"""

import math
from numbers import Number
from typing import Any

from oarlock import _native
from oarlock._base import dtypes
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import as_ints, broadcast_shape, is_known_as, may_equal, shown
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.indexing.gathering import flat_positions, index_copy, take
from oarlock._ops.indexing.searching import true_positions
from oarlock._ops.shape.queries import is_tensor
from oarlock._ops.shape.views import moveaxis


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
    """What a key selects: `take(merged(x), positions, axis)`."""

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
                self.basic += (slice(None) if item.ndim > 0 else None,) * count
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

    def merged(self, view: Tensor) -> Tensor:
        if self.axes != list(self.gathered):
            view = moveaxis(view, self.axes, self.gathered)
        return view.flatten(self.axis, self.gathered[-1]) if len(self.axes) > 1 else view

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
    view = x[selection.basic]
    if not selection.axes:
        return view
    return take(selection.merged(view), selection.positions(view), selection.axis)


def _is_untracked(x: object) -> bool:
    return type(x) is Tensor and x._node is None and not x._is_stale


def _updated(x: Tensor, selection: _Selection, value: Tensor) -> Tensor | None:
    """Return what the selection's view is to become, or None if it has been written to already."""
    view = x[selection.basic]
    merged, positions, axis = selection.merged(view), selection.positions(view), selection.axis
    before, after = merged.shape[:axis], merged.shape[axis + 1 :]
    shape = (*before, *positions.shape, *after)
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
    positions = positions.flatten()
    slices = value.broadcast_to(shape).reshape((*before, *positions.shape, *after))
    if (
        all(map(_is_untracked, (merged, positions, slices)))
        and merged.data_ptr() == view.data_ptr()
    ):
        _native.run_in_place(index_copy, (merged, positions, axis, slices))
        return None
    indexed = [view.shape[item] for item in selection.axes]
    result = index_copy(merged, positions, axis, slices).reshape((*before, *indexed, *after))
    return moveaxis(result, selection.gathered, selection.axes)


@composite(method=False)
def write_advanced(x: Tensor, key: object, value: object) -> None:
    """Do `x[key] = value`. Where an index repeats, its last value stays."""
    selection = _Selection(x, key)
    given: Any = value
    if selection.axes:
        if isinstance(value, Number):  # NumPy's scalars too, which `asarray` would wrap.
            given = full((), given, x.dtype)
        elif not is_tensor(value):
            given = asarray(value, x.dtype)
        # No view of `x` outlives that call, since a gradient could not follow the write then.
        given = _updated(x, selection, given.astype(x.dtype, copy=False))
        if given is None:
            return
    x[selection.basic] = given
