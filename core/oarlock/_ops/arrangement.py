"""Functions that rearrange elements, composed of views, `take` and `where`."""

from collections.abc import Sequence
from typing import Any

from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Axes, Ints
from oarlock._declare.shapes import checked_axis, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation import arange, zeros
from oarlock._ops.indexing import concat
from oarlock._ops.logic import logical_not
from oarlock._ops.views import expand_dims

__all__ = ["meshgrid", "nonzero", "roll", "stack", "tile", "tril", "triu", "unstack"]


def _ints(given: Ints) -> list[int]:
    return list(given) if isinstance(given, Sequence) else [given]


def _known_length(caller: str, x: Tensor, axis: int) -> int:
    if x.shape[axis] < 0:
        raise ValueError(f"{caller}: axis {axis} must have a known length, got shape {x.shape}")
    return x.shape[axis]


@composite(aliases={"arrays": "x"})
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first = arrays[0].shape
    for item in arrays:
        if not may_equal(item.shape, first):
            raise ValueError(f"stack: arrays must have one shape, got {first} and {item.shape}")
    axis = checked_axis("stack", axis, len(first) + 1)
    return concat([expand_dims(item, axis) for item in arrays], axis)


@composite()
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each slice along an axis."""
    axis = checked_axis("unstack", axis, x.ndim)
    before = [slice(None)] * axis
    return tuple(x[(*before, index)] for index in range(_known_length("unstack", x, axis)))


@composite(aliases={"shift": "shifts"})
def roll(x: Tensor, /, shift: Ints, axis: Axes | None = None) -> Tensor:
    """Move elements on by `shift` places, wrapping around. With no axis, `x` is taken as flat."""
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x._lengths())
    axes, shifts = _ints(axis), _ints(shift)
    if len(shifts) not in (1, len(axes)):
        raise ValueError(
            f"roll: shift must be one int or one for each axis, got {shift} and {axis}"
        )
    result = x if axes else x.clone()
    for one_axis, places in zip(axes, shifts * len(axes), strict=False):
        one_axis = checked_axis("roll", one_axis, x.ndim)
        length = x._lengths()[one_axis]
        cut = -places % (length + (length == 0))
        before = [slice(None)] * one_axis
        parts = [result[(*before, slice(cut, None))], result[(*before, slice(cut))]]
        result = concat(parts, one_axis)
    return result


@composite(aliases={"repetitions": "repeat_times"})
def tile(x: Tensor, /, repetitions: Ints) -> Tensor:
    """Repeat `x` as a whole, this many times along each of the last axes."""
    counts = _ints(repetitions)
    if min(counts, default=0) < 0:
        raise ValueError(f"tile: repetitions must not be negative, got {repetitions}")
    rank = max(x.ndim, len(counts))
    lengths = (*[1] * (rank - x.ndim), *x._lengths())
    pairs = list(zip([1] * (rank - len(counts)) + counts, lengths, strict=True))
    spread = x.reshape([size for length in lengths for size in (1, length)])
    repeated = spread.broadcast_to([size for pair in pairs for size in pair]).clone()
    return repeated.reshape([count * length for count, length in pairs])


def _diagonal_numbers(caller: str, x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"{caller}: x must have at least two axes, got shape {x.shape}")
    return arange(_known_length(caller, x, -1)) - arange(_known_length(caller, x, -2))[:, None]


@composite(aliases={"k": "diagonal"})
def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """Return `x` with zeros above the diagonal that is `k` places above the main one."""
    return (_diagonal_numbers("tril", x) <= k).where(x, zeros((), x.dtype))


@composite(aliases={"k": "diagonal"})
def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """Return `x` with zeros below the diagonal that is `k` places above the main one."""
    return (_diagonal_numbers("triu", x) >= k).where(x, zeros((), x.dtype))


@composite()
def nonzero(x: Tensor, /, as_tuple: bool = True) -> Any:
    """Return the positions of the nonzero elements in row-major order, as a vector for each axis.

    `as_tuple=False` gives Paddle's form: one matrix with a row for each element.
    """
    if x.ndim == 0:
        raise ValueError("nonzero: x must have at least one axis, got a 0-D tensor")
    is_zero = logical_not(x).flatten()
    remaining = is_zero.argsort()[: logical_not(is_zero).sum()]  # The sort is stable.
    positions: list[Tensor] = []
    for length in reversed(x._lengths()):
        divisor = length + (length == 0)
        positions.insert(0, remaining % divisor)
        remaining = remaining // divisor
    return tuple(positions) if as_tuple else stack(positions, 1)


def meshgrid(*arrays: Tensor, indexing: str = "xy", name: str | None = None) -> tuple[Tensor, ...]:
    """Return each vector repeated over the grid of them all.

    "xy" puts the first vector along axis 1 and the second along axis 0; "ij" keeps their order.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    if any(getattr(item, "ndim", None) != 1 or not hasattr(item, "_lengths") for item in arrays):
        raise ValueError("meshgrid: each of arrays must be a tensor with one axis")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [arrays[axis]._lengths()[0] for axis in axes]
    return tuple(
        expand_dims(item, [other for other in axes if other != axis]).broadcast_to(shape).clone()
        for item, axis in zip(arrays, axes, strict=True)
    )
