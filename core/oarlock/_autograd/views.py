"""Gradients where a view and the tensor that it shows, its root, are written to.

A write through a view is recorded as one to a part of the root. Each view of the root is then
stale, and takes its history from the root again when it is next used.
"""

import math
from typing import Any

from oarlock._base.grad_mode import recording
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, full
from oarlock._ops.shape.eager import is_packed


def root_of(view: Tensor) -> Tensor | None:
    """Return the tensor whose history holds all of a view's, if there is one."""
    root = view._root
    if root is None or (root._node is None and view._node is not None):
        return None
    return root if is_packed(root) else None


def write_through(root: Tensor, view: Tensor, key: Any, value: Any) -> None:
    """Do `view[key] = value`."""
    alias = view.detach()
    alias[...] = alias  # The runtime checks this write, and then skips it.
    part = _Part(root, view)
    changed = part.read().clone()
    changed[key] = value
    part.write(changed)


def catch_up(view: Tensor, caller: str) -> None:
    """Give a stale view the history that its elements have in the root."""
    if (root := root_of(view)) is None:
        raise RuntimeError(
            f"{caller}: this view was taken before its tensor was written to, so its gradient "
            "cannot be followed; take the view again"
        )
    with eagerly(), recording(True):
        view._node = _Part(root, view).read()._node
    view._catch_up()


class _Part:
    """The elements of a root that a view shows."""

    def __init__(self, root: Tensor, view: Tensor) -> None:
        self._root = root
        # These two bring the view's elements into the order in which they lie.
        self._flipped = tuple(axis for axis, stride in enumerate(view.strides) if stride < 0)
        self._order = sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))
        arranged = self._arranged(view.detach())
        self._shape, self._key = arranged.shape, _key_in(root, arranged)

    def read(self) -> Tensor:
        part = self._root[self._key]
        part = part.reshape(self._shape) if part.ndim else part.broadcast_to(self._shape)
        part = part.permute_dims([self._order.index(axis) for axis in range(part.ndim)])
        return part.flip(self._flipped) if self._flipped else part

    def write(self, values: Tensor) -> None:
        shape = self._root.detach()[self._key].shape
        self._root[self._key] = self._arranged(values).reshape(shape)

    def _arranged(self, x: Tensor) -> Tensor:
        return (x.flip(self._flipped) if self._flipped else x).permute_dims(self._order)


def _key_in(root: Tensor, view: Tensor) -> tuple[Any, ...]:
    """Return a key that selects the view's elements from the root, in their order."""
    if root.ndim == 0:
        return (...,)
    offset = (view.data_ptr() - root.data_ptr()) // root.dtype.itemsize
    steps = [math.prod(root.shape[axis + 1 :]) or 1 for axis in range(root.ndim)]
    if view.size and is_packed(view) and offset % steps[0] == view.size % steps[0] == 0:
        return (slice(offset // steps[0], (offset + view.size) // steps[0]),)
    if view.size and (slices := _slices(root.shape, steps, offset, view)) is not None:
        return slices
    positions = full((), offset, device=HOST)
    for length, stride in zip(view.shape, view.strides, strict=True):
        positions = positions[..., None] + arange(length, device=HOST) * stride
    axes = zip(steps, root.shape, strict=True)
    return tuple((positions // step % max(length, 1)).to(root.place) for step, length in axes)


def _slices(
    shape: tuple[int, ...], steps: list[int], offset: int, view: Tensor
) -> tuple[slice, ...] | None:
    """None unless each axis of the view runs along one of the root's, and they keep their order."""
    starts = [offset // step % length for step, length in zip(steps, shape, strict=True)]
    key = [slice(start, start + 1) for start in starts]
    axes = (axis for axis, length in enumerate(shape) if length > 1)
    for length, stride in zip(view.shape, view.strides, strict=True):
        if length == 1:
            continue
        axis = next((axis for axis in axes if stride % steps[axis] == 0), None)
        if axis is None or stride <= 0:
            return None
        step = stride // steps[axis]
        if (last := starts[axis] + (length - 1) * step) >= shape[axis]:
            return None
        key[axis] = slice(starts[axis], last + 1, step)
    return tuple(key)
