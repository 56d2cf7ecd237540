"""Paddle's ways to broadcast, transpose and slice."""

import builtins
from typing import Any

from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Ints
from oarlock._declare.shapes import checked_axes, is_known_as, may_equal, shown
from oarlock._native import Tensor
from oarlock._ops.shape.lengths import as_axis, as_lengths, is_minus_one, replaced

__all__ = ["expand", "expand_as", "permute", "slice", "strided_slice", "t", "unflatten"]


def _expanded(caller: str, x: Tensor, wanted: list[Any]) -> Tensor:
    added = len(wanted) - x.ndim
    shape = [
        x.shape[axis - added] if is_minus_one(length) and axis >= added >= 0 else length
        for axis, length in enumerate(wanted)
    ]
    fits = added >= 0 and all(
        is_known_as(old, 1) or may_equal([old], [new])
        for old, new in zip(x.shape, shape[added:], strict=True)
    )
    if not fits or any(type(length) is int and length < 0 for length in shape):
        got = [length if type(length) is int else -1 for length in wanted]
        raise ValueError(f"{caller}: x of shape {x.shape} cannot be broadcast to {got}")
    return x.broadcast_to(shape).clone()


@composite(aliases={"x": "input", "shape": "size"}, gathers_ints=True)
def expand(x: Tensor, /, shape: Ints) -> Tensor:
    """Return a copy of `x` that is repeated to fill `shape`, in which -1 keeps a length.

    `broadcast_to` gives a view instead.

    >>> ol.asarray([1, 2]).expand([2, -1]).tolist()
    [[1, 2], [1, 2]]
    """
    return _expanded("expand", x, as_lengths("expand", "shape", shape))


@composite(aliases={"y": "other"})
def expand_as(x: Tensor, /, y: Tensor) -> Tensor:
    """As `expand`, to the shape of `y`."""
    return _expanded("expand_as", x, list(y.shape))


@composite(aliases={"x": "input"}, gathers_ints=True)
def permute(x: Tensor, /, dims: Ints) -> Tensor:
    """As `permute_dims`. The axes may be separate arguments."""
    return x.permute_dims(dims)


@composite(aliases={"x": "input"})
def t(x: Tensor, /) -> Tensor:
    """Return a transposed view of a matrix, or a plain view of a vector or a 0-D tensor."""
    if x.ndim > 2:
        raise ValueError(f"t: x must have at most two axes, got shape {x.shape}; use transpose")
    return x.mT if x.ndim == 2 else x[...]


@composite(aliases={"x": "input", "axis": "dim", "shape": "sizes"})
def unflatten(x: Tensor, /, axis: int, shape: Ints) -> Tensor:
    """Return a view in which an axis is cut into several. One of their lengths may be -1."""
    axis, lengths = as_axis("unflatten", axis, x.ndim), as_lengths("unflatten", "shape", shape)
    count, missing = 1, sum(map(is_minus_one, lengths))
    for length in lengths:
        count = count if is_minus_one(length) else count * length
    if missing == 1 and not is_known_as(count, 0):
        rest = x.shape[axis] // count
        lengths, count = [rest if is_minus_one(n) else n for n in lengths], count * rest
    if any(type(n) is int and n < 0 for n in lengths) or not may_equal([count], [x.shape[axis]]):
        raise ValueError(
            f"unflatten: shape must multiply to the length of axis {axis}, "
            f"got {shape} for shape {shown(x.shape)}"
        )
    return x.reshape(replaced(x.shape, axis, *lengths))


def _sliced(caller: str, x: Tensor, axes: Ints, **bounds: object) -> Tensor:
    chosen = checked_axes(caller, axes, x.ndim)
    columns = [as_lengths(caller, name, given) for name, given in bounds.items()]
    for name, column in zip(bounds, columns, strict=True):
        if len(column) != len(chosen):
            raise ValueError(
                f"{caller}: {name} must have an entry for each of {len(chosen)} axes, "
                f"got {len(column)}"
            )
    key = [builtins.slice(None)] * x.ndim
    for axis, *ends in zip(chosen, *columns, strict=True):
        key[axis] = builtins.slice(*ends)
    return x[tuple(key)]


@composite(aliases={"x": "input"})
def slice(x: Tensor, /, axes: Ints, starts: Ints, ends: Ints) -> Tensor:
    """Return the view that takes `start:end` along each of these axes."""
    return _sliced("slice", x, axes, starts=starts, ends=ends)


@composite()
def strided_slice(x: Tensor, /, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Tensor:
    """Return the view that takes `start:end:stride` along each of these axes."""
    return _sliced("strided_slice", x, axes, starts=starts, ends=ends, strides=strides)
