"""Functions that rearrange elements, composed of views, `take` and `where`."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from oarlock._base.modes import in_dynamic_mode
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Axes, Indices, Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import (
    as_ints,
    broadcast_shape,
    cannot_follow,
    checked_axis,
    is_known_as,
    is_open,
    may_equal,
    shown,
)
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, full, zeros, zeros_like
from oarlock._ops.indexing.gathering import concat, take
from oarlock._ops.indexing.searching import is_dry_run, repeat_positions
from oarlock._ops.shape.queries import checked_tensor, is_tensor
from oarlock._ops.shape.views import expand_dims

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "diff",
    "meshgrid",
    "repeat",
    "roll",
    "stack",
    "tile",
    "tril",
    "triu",
    "unstack",
]

_MANY_PARTS = 16


def _known_length(caller: str, x: Tensor, axis: int) -> int:
    if is_open(x.shape[axis]):
        raise cannot_follow(f"{caller}: axis {axis} must have a known length, got shape {x.shape}")
    return x.shape[axis]


def _stacked_alike(arrays: Sequence[Tensor], axis: int) -> Tensor:
    """Joining along an axis that they have spares making a view of each."""
    own = arrays[0].shape
    shape = (*own[:axis], len(arrays), *own[axis:])
    if axis < len(own) or not own:
        return concat(arrays, axis if own else None).reshape(shape)
    if len(arrays) < _MANY_PARTS:
        return concat([item[..., None] for item in arrays], axis)
    return _stacked_alike(arrays, 0).moveaxis(0, -1).clone()


@composite(aliases={"arrays": "x"})
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first = arrays[0].shape
    if in_dynamic_mode() and all(item.shape == first for item in arrays):
        return _stacked_alike(arrays, checked_axis("stack", axis, len(first) + 1))
    for item in arrays:
        if not may_equal(item.shape, first):
            raise ValueError(f"stack: arrays must have one shape, got {first} and {item.shape}")
    axis = checked_axis("stack", axis, len(first) + 1)
    return concat([expand_dims(item, axis) for item in arrays], axis)


@composite()
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each slice along an axis."""
    axis = checked_axis("unstack", axis, x.ndim)
    if in_dynamic_mode():
        return tuple(x.moveaxis(axis, 0) if axis else x)
    before = [slice(None)] * axis
    return tuple(x[(*before, index)] for index in range(_known_length("unstack", x, axis)))


@composite(aliases={"shift": "shifts"})
def roll(x: Tensor, /, shift: Ints, axis: Axes | None = None) -> Tensor:
    """Move elements on by `shift` places, wrapping around. With no axis, `x` is taken as flat."""
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    axes, shifts = as_ints(axis), as_ints(shift)
    if len(shifts) not in (1, len(axes)):
        raise ValueError(
            f"roll: shift must be one int or one for each axis, got {shift} and {axis}"
        )
    result = x if axes else x.clone()
    for one_axis, places in zip(axes, shifts * len(axes), strict=False):
        one_axis = checked_axis("roll", one_axis, x.ndim)
        length = x.shape[one_axis]
        cut = -places % (length + (length == 0))
        before = [slice(None)] * one_axis
        parts = [result[(*before, slice(cut, None))], result[(*before, slice(cut))]]
        result = concat(parts, one_axis)
    return result


@composite(aliases={"repetitions": "repeat_times"})
def tile(x: Tensor, /, repetitions: Ints) -> Tensor:
    """Repeat `x` as a whole, this many times along each of the last axes."""
    counts = as_ints(repetitions)
    if any(type(count) is int and count < 0 for count in counts):
        raise ValueError(f"tile: repetitions must not be negative, got {repetitions}")
    rank = max(x.ndim, len(counts))
    lengths = (*[1] * (rank - x.ndim), *x.shape)
    pairs = list(zip([1] * (rank - len(counts)) + counts, lengths, strict=True))
    if in_dynamic_mode() and rank > 1 and pairs[-1][0] > 1 and math.prod(counts[:-1]) > 1:
        # Copies of whole rows are far longer than copies of the last axis.
        return tile(tile(x, counts[-1:]), [*counts[:-1], 1])
    spread = x.reshape([size for length in lengths for size in (1, length)])
    repeated = spread.broadcast_to([size for pair in pairs for size in pair]).clone()
    return repeated.reshape([count * length for count, length in pairs])


@composite()
def repeat(x: Tensor, repeats: Indices, /, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis, by one count or by one each. With no axis, `x` is flat.

    >>> ol.repeat(ol.asarray([4, 5, 6]), ol.asarray([2, 0, 1])).tolist()
    [4, 4, 6]
    """
    x = x.flatten() if axis is None else x
    axis = checked_axis("repeat", axis or 0, x.ndim)
    if isinstance(repeats, int) and (type(repeats) is not int or repeats >= 0):  # Nothing is read.
        shape = [*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]]
        return expand_dims(x, axis + 1).broadcast_to(shape).clone().flatten(axis, axis + 1)
    counts: Any = full((), repeats) if isinstance(repeats, int | float | complex) else repeats
    if counts.dtype.kind not in ("int", "uint"):
        raise TypeError(f"repeat: repeats must have an integer dtype, got {counts.dtype.name}")
    if shown(counts.shape) not in ((), (1,)) and not may_equal(counts.shape, [x.shape[axis]]):
        raise ValueError(
            f"repeat: repeats must be one count or {x.shape[axis]}, got shape {counts.shape}"
        )
    counts = counts.astype("int64", copy=False).broadcast_to([x.shape[axis]])
    is_bad = (counts < 0).any() | (counts.sum(dtype="float64") >= 2**62)
    if is_dry_run():
        return take(x, repeat_positions(counts, [1]), axis)
    if type(is_bad) is Tensor and is_bad:
        raise ValueError("repeat: repeats must not be negative, and must add up to less than 2**62")
    total = is_bad.where(-1, counts.sum())  # A program refuses the negative length when it runs.
    return take(x, repeat_positions(counts, [total]), axis)


@composite()
def diff(
    x: Tensor,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences between neighbours along an axis, taken `n` times.

    `prepend` and `append` are joined to `x` first. For bool, the result is where they differ.
    """
    axis = checked_axis("diff", axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    result = concat(parts, axis) if len(parts) > 1 or n == 0 else x
    before = [slice(None)] * axis
    for _ in range(n):
        later, earlier = result[(*before, slice(1, None))], result[(*before, slice(-1))]
        result = later != earlier if result.dtype.kind == "bool" else later - earlier
        if is_known_as(result.shape[axis], 0):
            break
    return result


def broadcast_shapes(*shapes: Sequence[int | None]) -> tuple[int | None, ...]:
    """Return the shape that tensors of these shapes broadcast to. None is an unknown length."""
    if any(length is not None and operator.index(length) < 0 for item in shapes for length in item):
        raise ValueError(f"broadcast_shapes: lengths must not be negative, got {shapes}")
    known = [
        [-1 if length is None else operator.index(length) for length in item] for item in shapes
    ]
    result = broadcast_shape("broadcast_shapes", known)
    return tuple(None if length < 0 else length for length in result)


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Return views of the tensors, all in the shape that they broadcast to."""
    shapes = [checked_tensor("broadcast_arrays", item).shape for item in arrays]
    shape = broadcast_shape("broadcast_arrays", shapes)
    if any(type(length) is int and length < 0 for length in shape):  # Only a run knows it.
        shape = reduce(operator.or_, (zeros_like(item, "bool") for item in arrays)).shape
    return tuple(item.broadcast_to(shape) for item in arrays)


def _triangle_shape(x: Shape, *, k: int, upper: bool) -> Shape:
    if len(x) < 2:
        caller = "triu" if upper else "tril"
        raise ValueError(f"{caller}: x must have at least two axes, got shape {x}")
    return x


def _triangle_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) >= 2:
        for k, upper in (0, False), (1, True), (-2, False), (-1, True), (shape[-1] + 1, True):
            yield call(make(shape), k, upper)


def _triangle_gradient(grad: Tensor, k: int, upper: bool) -> Tensor:
    return grad.triu(k) if upper else grad.tril(k)


def _masked_triangle(x: Tensor, *, k: int, upper: bool) -> Tensor:
    rows, columns = map(arange, _triangle_shape(x.shape, k=k, upper=upper)[-2:])
    numbers = columns - rows[:, None]
    return (numbers >= k if upper else numbers <= k).where(x, zeros((), x.dtype))


@op(
    rules.ANY,
    _triangle_shape,
    _triangle_samples,
    decomposition=_masked_triangle,
    gradient=_triangle_gradient,
    fused=True,
    method=False,
)
def triangle(x: Tensor, /, k: int, upper: bool) -> Tensor:
    """Return `triu(x, k)` if `upper`, and otherwise `tril(x, k)`.

    >>> triangle(ol.asarray([[1, 2], [3, 4]]), 0, True).tolist()
    [[1, 2], [0, 4]]
    """


@composite(aliases={"k": "diagonal"})
def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """Return `x` with zeros above the diagonal that is `k` places above the main one."""
    # A graph takes the mask, which it can fold, and which may be of open lengths.
    return (triangle if in_dynamic_mode() else _masked_triangle)(x, k=k, upper=False)


@composite(aliases={"k": "diagonal"})
def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """Return `x` with zeros below the diagonal that is `k` places above the main one."""
    return (triangle if in_dynamic_mode() else _masked_triangle)(x, k=k, upper=True)


def meshgrid(*arrays: Tensor, indexing: str = "xy", name: str | None = None) -> tuple[Tensor, ...]:
    """Return each vector repeated over the grid of them all.

    "xy" puts the first vector along axis 1 and the second along axis 0; "ij" keeps their order.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    if any(getattr(item, "ndim", None) != 1 or not is_tensor(item) for item in arrays):
        raise ValueError("meshgrid: each of arrays must be a tensor with one axis")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [arrays[axis].shape[0] for axis in axes]
    return tuple(
        expand_dims(item, [other for other in axes if other != axis]).broadcast_to(shape).clone()
        for item, axis in zip(arrays, axes, strict=True)
    )
