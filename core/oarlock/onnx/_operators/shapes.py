"""Operators that read shapes, or rearrange elements without looking at them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import oarlock as ol
from oarlock._declare.shapes import checked_axes, is_known_as, is_open
from oarlock._native import Tensor
from oarlock._ops.nn.padding import padded
from oarlock._ops.shape.lengths import along, are_same, replaced, with_shape
from oarlock._recording.intrinsics import assume
from oarlock.onnx._lengths import ceiling_quotient, chosen, decided, larger
from oarlock.onnx._operators.common import Flag, as_matrix, as_scalar, axis_of, pairs_of
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Fixed, HostValue, Number, Numbers, Untouched

_FAR = 2**31 - 1  # Exporters write the end of an axis as the largest int32 or int64.


@built_in("Shape")
def shape_of(x: Untouched, *, start: int = 0, end: int | None = None) -> HostValue:
    lengths = tuple(x.shape)[start:end]
    return HostValue.holding(lengths, [len(lengths)], ol.int64)


@built_in("Size")
def size_of(x: Untouched) -> HostValue:
    return HostValue.holding([math.prod(x.shape)], [], ol.int64)


@built_in("Reshape")
def reshape(x: Tensor, shape: Numbers, *, allowzero: Flag = 0) -> Tensor:
    if allowzero:
        if any(is_known_as(length, 0) for length in shape):  # To our op, a 0 could keep a length.
            x = with_shape("Reshape", "data", ol.flatten(x), [0])
        return ol.reshape(x, shape)
    kept = [old if is_known_as(new, 0) else new for old, new in zip(x.shape, shape, strict=False)]
    return ol.reshape(x, [*kept, *shape[len(kept) :]])


@built_in("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return as_matrix(x, axis if axis == x.ndim else axis_of(x, axis))


@built_in("Squeeze")
def squeeze(x: Tensor, axes: Numbers | None = None) -> Tensor:
    return ol.squeeze(x, tuple(axes or (i for i, length in enumerate(x.shape) if length == 1)))


@built_in("Unsqueeze")
def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    return ol.expand_dims(x, tuple(axes))


@built_in("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return ol.permute_dims(x, list(range(x.ndim))[::-1] if perm is None else perm)


@built_in("Expand")
def expand(x: Tensor, shape: Numbers) -> Tensor:
    """Each of the two shapes may broadcast to the other."""
    own = [1] * (len(shape) - x.ndim) + list(x.shape)
    pairs = zip(own, [1] * (x.ndim - len(shape)) + shape, strict=True)
    return ol.broadcast_to(x, [_broadcast_length(*pair) for pair in pairs])


def _broadcast_length(own: Any, wanted: Any) -> Any:
    if is_known_as(own, 1):
        return wanted
    return own if are_same(own, wanted) else chosen(wanted == 1, own, wanted)


@built_in("Tile")
def tile(x: Tensor, repeats: Numbers) -> Tensor:
    if len(repeats) != x.ndim:
        raise ValueError(f"it needs {x.ndim} repeats, got {len(repeats)}")
    return ol.tile(x, repeats)


@built_in("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return ol.concat(inputs, axis)


@built_in("Slice")
def slice_(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Tensor:
    key = [slice(None)] * x.ndim
    places = checked_axes("Slice", axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(
        places, starts, ends, steps or [1] * len(starts), strict=True
    ):
        length = x.shape[axis]
        if decided(step > 0) is not True:  # Going backward, Python would select nothing.
            start = chosen(start < 0, larger(start, -length), start)
        elif type(end) is int and end >= _FAR and (is_open(length) or length <= end):
            end = None
        key[axis] = slice(start, end, step)
    return x[tuple(key)]


def parts_of(x: Tensor, lengths: Sequence[Any], axis: int) -> list[Tensor]:
    ends = [0, *accumulate(lengths)]
    if any(decided(length < 0) is True for length in lengths):
        raise ValueError(f"the lengths of the parts must not be negative, got {lengths}")
    x = with_shape("Split", "input", x, replaced(x.shape, axis, ends[-1]))
    return [x[along(axis, slice(*bounds))] for bounds in pairwise(ends)]


@built_in("Split")
def split(
    x: Tensor,
    split: Numbers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    axis, count = axis_of(x, axis), num_outputs or outputs
    if not split:
        length = x.shape[axis]
        each = ceiling_quotient(length, count)
        split = [each] * (count - 1) + [length - each * (count - 1) if num_outputs else each]
    return tuple(parts_of(x, split, axis))


@built_in("Pad")
def pad(
    x: Tensor,
    pads: Numbers,
    value: Fixed | None = None,
    axes: Numbers | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    places = checked_axes("Pad", range(x.ndim) if axes is None else axes, x.ndim)
    given = dict(zip(places, pairs_of(pads, len(places)), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    crops = [(-larger(-before, 0), -larger(-after, 0)) for before, after in pairs]
    margins = [(larger(before, 0), larger(after, 0)) for before, after in pairs]
    if mode == "constant":  # A crop may reach into the margin on the other side.
        filling = 0 if value is None else as_scalar(value)
        return padded("Pad", padded("Pad", x, margins, 0, mode, filling), crops, 0)
    x = padded("Pad", x, crops, 0)
    for axis, pair in enumerate(margins if mode == "reflect" else ()):
        fits = decided(larger(*pair) < x.shape[axis])
        if fits is True or all(decided(n > 0) is False for n in pair):
            continue
        if fits is not False and not any(map(is_open, pair)):
            assume(fits, f"Pad: the plan is for axes that are longer than the margins {pair}")
        else:
            x, margins[axis] = ol.take(x, _mirrored(x.shape[axis], *pair), axis), (0, 0)
    return padded("Pad", x, margins, 0, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _mirrored(length: int, before: int, after: int) -> Tensor:
    """Return the positions for margins that may be wider than the axis, and so reflect again."""
    period = larger(2 * length - 2, 1)
    phases = (ol.arange(before + length + after) - before) % period
    return ol.minimum(phases, period - phases)


@built_in("Trilu")
def trilu(x: Tensor, k: Number | None = None, *, upper: Flag = 1) -> Tensor:
    *_, rows, columns = x.shape
    diagonals, bound = ol.arange(columns) - ol.arange(rows)[:, None], 0 if k is None else k
    return ol.where(diagonals >= bound if upper else diagonals <= bound, x, ol.zeros((), x.dtype))


@built_in("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    parts, order = (
        ((*block, depth), (3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (1, 4, 2, 5, 3))
    )
    spread = ol.permute_dims(ol.reshape(x, [batch, *parts, height, width]), (0, *order))
    return ol.reshape(spread, [batch, depth, height * blocksize, width * blocksize])


@built_in("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = ol.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    gathered = ol.permute_dims(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ol.reshape(gathered, [batch, channels * blocksize**2, rows, columns])
