"""Lengths that composed functions are given, which in a graph only a run may know."""

import operator
from typing import Any

from oarlock._declare.shapes import checked_axis, is_known_as, may_equal, shown
from oarlock._native import Tensor
from oarlock._ops.shape.queries import is_tensor
from oarlock._ops.shape.views import squeeze


def as_length(caller: str, name: str, given: Any) -> Any:
    """Return an int, an open length or a 0-D Variable. A tensor must hold one integer."""
    if is_tensor(given):
        if given.dtype.kind not in ("int", "uint") or shown(given.shape) not in ((), (1,), (-1,)):
            got = f"{given.dtype.name} of shape {given.shape}"
            raise TypeError(f"{caller}: {name} must be one integer, got {got}")
        return given.item() if type(given) is Tensor else given.reshape([]) if given.ndim else given
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{caller}: {name} must be an int, got {given!r}")
    return given if isinstance(given, int) else operator.index(given)


def is_several(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0


def as_lengths(caller: str, name: str, given: Any) -> list[Any]:
    """As `as_length`, for each entry of a sequence or a vector."""
    if not is_several(given):
        return [as_length(caller, name, given)]
    return [as_length(caller, f"each entry of {name}", item) for item in given]


def as_axis(caller: str, given: Any, rank: int) -> int:
    axis = given if type(given) is int else operator.index(as_length(caller, "axis", given))
    return checked_axis(caller, axis, rank)


def is_minus_one(length: Any) -> bool:
    """Return whether it was written as -1, which an open length also equals."""
    return type(length) is int and length == -1


def are_same(first: Any, second: Any) -> bool:
    """Return whether two lengths are equal in every run."""
    return first is second or is_known_as(first - second, 0)


def with_shape(caller: str, name: str, x: Tensor, shape: Any) -> Tensor:
    """Return `x`, which must have this shape. If only a run can tell, that refuses another."""
    if not may_equal(x.shape, shape):
        raise ValueError(f"{caller}: {name} must have shape {shown(shape)}, got {x.shape}")
    for axis, length in enumerate(shape):  # One at a time, since `reshape` checks only the size.
        if not are_same(x.shape[axis], length):
            # Past the rank of `x`, a 0 cannot stand for one of its lengths.
            padded = x.reshape([*[1] * x.ndim, *replaced(x.shape, axis, length)])
            x = squeeze(padded, tuple(range(x.ndim)))
    return x


def replaced(shape: Any, axis: int, *lengths: Any) -> list[Any]:
    """Return a shape with these lengths in place of that of an axis."""
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the key that applies an index or a slice to one axis."""
    return (*[slice(None)] * axis, item)
