"""Adding up the gradients that reach one tensor.

The gradient of a small part of a tensor stays that small until it is added, in place, to a buffer
of the whole. So a loop over rows costs as much backwards as it did forwards.
"""

import math
from collections.abc import Callable
from typing import Any

from oarlock._autograd.tape import ViewNode
from oarlock._base.grad_mode import enabled
from oarlock._base.places import HOST, placed_on
from oarlock._native import Tensor
from oarlock._ops.creation.containers import SelectedRows, selected_rows
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.indexing.gathering import Taken, concat, is_small_part, take_gradient
from oarlock._ops.indexing.sets import unique_inverse


class Buffer:
    """A contiguous gradient that only the backward pass holds, and so may write to."""

    __slots__ = ("dtype", "shape", "values")

    def __init__(self, values: Tensor) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype


class Sliced:
    """A gradient that is zero except for `values` at a basic key."""

    __slots__ = ("dtype", "key", "shape", "values")

    def __init__(self, values: Tensor, shape: tuple[int, ...], key: Any) -> None:
        self.values, self.shape, self.dtype, self.key = values, shape, values.dtype, key


class _Viewed:
    """A gradient that is zero except for a part of one of its views."""

    __slots__ = ("dtype", "is_reshaped", "part", "shape", "values", "view")

    def __init__(self, part: Any, shape: tuple[int, ...], node: ViewNode) -> None:
        self.part, self.shape, self.values, self.dtype = part, shape, part.values, part.dtype
        self.view: Callable[[Tensor], Tensor] = node.view
        # Only a contiguous buffer is sure to be reshaped without a copy.
        self.is_reshaped = node.name == "reshape"


class Joint:
    """The gradients of several tensors that one function differentiates together, by position."""

    __slots__ = ("parts", "place")
    dtype = shape = None

    def __init__(self, position: int, part: Tensor) -> None:
        self.parts, self.place = {position: part}, part.place


class _Rows(list[SelectedRows]):
    """Sparse gradients that are yet to be joined."""


def _is_small(total: Any) -> bool:
    is_part = type(total) in (Sliced, Taken, _Viewed)
    return is_part and is_small_part(math.prod(total.values.shape) or 1, math.prod(total.shape))


def through_view(node: ViewNode, total: Any, shape: tuple[int, ...]) -> _Viewed | None:
    """Return the gradient of the tensor that was viewed, if it can stay small."""
    if enabled.get() or not _is_small(total):  # Recording its write would cost the whole.
        return None
    if type(total) is _Viewed and total.is_reshaped and node.name != "reshape":
        return None
    return _Viewed(total, shape, node)


def through_broadcast(total: Any, shape: tuple[int, ...]) -> Taken | None:
    """Return the gradient of a small tensor from that of a part of its broadcast, if it is one."""
    if not _is_small(total) or not is_small_part(
        max(math.prod(shape), 2048), math.prod(total.shape)
    ):
        return None
    positions = arange(math.prod(shape), device=total.values.place)
    positions, part = _unwrapped(positions.reshape(shape).broadcast_to(total.shape), total)
    is_sliced = type(part) is Sliced
    positions = positions[part.key] if is_sliced else positions.take(part.indices, part.axis)
    return Taken(part.values, shape, positions, None)


def summed(first: Any, second: Any) -> Any:
    """Return the sum of two gradients of any kind. Either may be used up."""
    if type(first) is Joint:
        first.parts |= second.parts
        return first
    if type(second) is SelectedRows and type(first) in (SelectedRows, _Rows):
        rows = first if type(first) is _Rows else _Rows([first])
        rows.append(second)
        return rows
    if type(second) is Buffer or (type(second) is Tensor and type(first) is not Buffer):
        first, second = second, first
    if type(second) is SelectedRows:
        second = Taken(second._block._tensor(), second.shape, second._rows.to(second.place), 0)
    if type(second) not in (Sliced, _Viewed) and not _is_small(second):
        return Buffer(dense(first) + dense(second))
    buffer = dense(first)
    if type(first) in (Tensor, Taken):  # Another's, or a view.
        buffer = buffer.clone()
    _add_part(buffer, second)
    return Buffer(buffer)


def finished(total: Any) -> Tensor | SelectedRows:
    if type(total) is not _Rows:
        return total if type(total) is SelectedRows else dense(total)
    rows = concat([item._rows.to(item.place) for item in total])
    return selected_rows(rows, total[0].height(), concat([item._block._tensor() for item in total]))


def dense(total: Any) -> Tensor:
    kind = type(total)
    if kind is Tensor:
        return total  # type: ignore[no-any-return]
    if kind is Buffer:
        return total.values  # type: ignore[no-any-return]
    if kind in (SelectedRows, _Rows):
        return finished(total).to_dense()
    if kind is Taken:
        with placed_on(total.values.place):
            return take_gradient(*total)
    result = zeros(total.shape, total.dtype, device=total.values.place)
    if kind is Sliced:
        result[total.key] = total.values
    else:
        _add_part(result, total)
    return result


def _unwrapped(whole: Tensor, part: Any) -> tuple[Tensor, Any]:
    """Return the innermost part, and the view of `whole` to which it belongs."""
    while type(part) is _Viewed:
        whole, part = part.view(whole), part.part
    return whole, part


def _add_part(buffer: Tensor, part: Any) -> None:
    buffer, part = _unwrapped(buffer, part)
    if type(part) is Sliced:
        key, values = part.key, part.values
    elif buffer.place is HOST or part.indices.size == 1:
        key, values = _without_repeats(part)
    else:  # Finding the repeats would wait for the device.
        key, values = ..., dense(part)
    buffer[key] = buffer[key] + values


def _without_repeats(part: Taken) -> tuple[tuple[Any, ...], Tensor]:
    """Return a key that selects no element twice, and the gradient of what it selects."""
    shape, axis = part.shape, part.axis or 0
    lengths = shape if part.axis is None else shape[axis : axis + 1]
    before, after = shape[:axis], shape[axis + len(lengths) :]
    positions = part.indices.flatten().astype("int64") % math.prod(lengths)
    values = part.values.reshape((*before, positions.size, *after))
    if positions.size > 1:
        positions, places = unique_inverse(positions)
        sums = zeros((*before, positions.size, *after), part.dtype, device=values.place)
        values = sums.index_add(places, axis, values)
    indices = [positions // math.prod(lengths[at + 1 :]) % n for at, n in enumerate(lengths)]
    return (*[slice(None)] * axis, *indices), values
