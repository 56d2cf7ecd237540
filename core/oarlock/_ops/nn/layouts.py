"""Tensors with a batch, channels and spatial axes: the order of those, and sizes that users give.

A `rank` counts the spatial axes alone.
"""

from collections.abc import Sequence
from typing import Any

from oarlock._base.arguments import require_choice
from oarlock._declare.samples import Shape
from oarlock._declare.shapes import as_ints, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.shape.queries import is_tensor

CHANNELS_FIRST = "NCL", "NCHW", "NCDHW"
CHANNELS_LAST = "NLC", "NHWC", "NDHWC"
ALL_FORMATS = "NC", *CHANNELS_FIRST, *CHANNELS_LAST


def require_format(caller: str, data_format: object, rank: int) -> None:
    choices = CHANNELS_FIRST[rank - 1], CHANNELS_LAST[rank - 1]
    require_choice(caller, "data_format", data_format, *choices)


def channels_first(caller: str, x: Tensor, data_format: object, rank: int) -> Tensor:
    """Return `x` or a view of it, with the channels on axis 1."""
    require_format(caller, data_format, rank)
    if x.ndim != rank + 2:
        raise ValueError(f"{caller}: x must have {rank + 2} axes, got shape {x.shape}")
    return x.permute_dims((0, rank + 1, *range(1, rank + 1))) if data_format in CHANNELS_LAST else x


def restored(y: Tensor, data_format: object) -> Tensor:
    """Undo `channels_first` for a result."""
    if data_format not in CHANNELS_LAST:
        return y
    return y.permute_dims((0, *range(2, y.ndim), 1)).clone()


def is_symbolic(item: object) -> bool:
    """Return whether it is a tensor whose elements only a run knows."""
    return is_tensor(item) and type(item) is not Tensor


def as_lengths(caller: str, name: str, given: Any) -> Shape:
    """Read an int, ints, a tensor of them or a list with tensors. In a graph they may be open."""
    items = given if isinstance(given, Sequence) else [given]
    if any(map(is_symbolic, items)):
        return tuple(zeros((), "bool").broadcast_to(given).shape)
    try:
        if items is given:
            given = [item.item() if type(item) is Tensor else item for item in items]
        return tuple(as_ints(given))
    except (TypeError, ValueError):
        raise TypeError(f"{caller}: {name} must be an int or ints, got {given!r}") from None


def spatial_size(caller: str, name: str, given: object, lengths: Shape) -> Shape:
    """Read a length for each spatial axis, or one for all. None in a list keeps a length."""
    rank = len(lengths)
    if isinstance(given, Sequence) and len(given) == rank:
        given = [old if new is None else new for old, new in zip(lengths, given, strict=True)]
    size = as_lengths(caller, name, given)
    if len(size) not in (1, rank) or any(type(n) is int and n < 1 for n in size):
        raise ValueError(f"{caller}: {name} must be {rank} positive ints, got {size}")
    return size * (rank // len(size))


def require_elements(caller: str, x: Tensor) -> None:
    if any(not is_open(length) and length == 0 for length in x.shape[2:]):
        raise ValueError(f"{caller}: the spatial axes must not be empty, got shape {x.shape}")
