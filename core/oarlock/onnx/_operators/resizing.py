"""Resize, an axis at a time. Coordinates are computed in float32, as ONNX Runtime's are."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import oarlock as ol
from oarlock._declare.shapes import checked_axes
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.nn.resampling import resample, upsample_nearest
from oarlock._ops.nn.resizing import cubic
from oarlock._ops.shape.lengths import are_same
from oarlock._recording.intrinsics import item
from oarlock._recording.lengths import is_length
from oarlock.onnx._lengths import larger, smaller
from oarlock.onnx._operators.common import Flag, along, in_dtype, pairs_of
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Numbers

_Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# With a whole scale, these repeat each element that many times.
_REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
_TIE = 1e-6  # A coordinate this near the middle of two elements was meant to be there.


class _Axis(NamedTuple):
    """Any of its numbers may be open."""

    axis: int
    length: Any
    count: Any  # The length of the result.
    scale: Any
    start: Any = 0.0  # Of the region, as a share of the axis.
    end: Any = 1.0


def _scaled(length: Any, scale: Any, offset: float = 0.0) -> Any:
    """Return `floor(length * scale + offset)`, with the product in float32."""
    if not is_length(scale):
        if not 0 < scale < math.inf:
            raise ValueError(f"a scale must be positive, got {scale}")
        if not is_length(length):
            return math.floor(np.float32(length) * np.float32(scale) + offset)
        if not offset and (ratio := scale.as_integer_ratio())[1] <= 64:
            return length * ratio[0] // ratio[1]
    return item(in_dtype(ol.floor(ol.full((), length, ol.float32) * scale + offset), ol.int64))


def _coordinates(axis: _Axis, transformation: _Transformation) -> Tensor:
    """Return where in the input each element of the result lies."""
    _, length, count, scale, start, end = axis
    steps, gaps = ol.arange(count, dtype=ol.float32), larger(count - 1, 1)
    match transformation:
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (length - 1) / gaps
        case "tf_crop_and_resize":
            steps = steps + 0.5 * (count == 1)
            return start * (length - 1) + steps * (end - start) * (length - 1) / gaps
        case "half_pixel_symmetric":
            return (steps - (count - 1) / 2) / scale + (length - 1) / 2
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
    centres: Tensor = (steps + 0.5) / scale - 0.5
    return centres * (count > 1) if transformation == "pytorch_half_pixel" else centres


def _rounded(coordinates: Tensor, rounding: _Rounding) -> Tensor:
    if rounding in ("floor", "ceil"):
        return ol.floor(coordinates) if rounding == "floor" else ol.ceil(coordinates)
    below = ol.floor(coordinates)
    half = 0.5 + (_TIE if rounding == "round_prefer_floor" else -_TIE)
    return ol.where(coordinates - below > half, below + 1, below)


def _within(positions: Tensor, length: Any) -> Tensor:
    return ol.clip(in_dtype(positions, ol.int64), 0, length - 1)


def _blended(
    x: Tensor, axis: _Axis, coordinates: Tensor, a: float | None, antialias: int, excludes: int
) -> Tensor:
    """`a` is the cubic's coefficient, or None for a line. Antialiasing widens either."""
    narrowing = smaller(axis.scale, 1.0) if antialias else 1
    reach = math.ceil((1 if a is None else 2) / narrowing)
    below = ol.floor(coordinates)[:, None]
    steps = ol.arange(2 * reach, dtype=ol.float32) + (1 - reach)
    distances = ol.abs(coordinates[:, None] - below - steps) * narrowing
    weights = ol.maximum(1 - distances, 0) if a is None else cubic(distances, a)
    positions = _within(below + steps, axis.length)
    if excludes:
        weights = ol.where(in_dtype(positions, ol.float32) == below + steps, weights, 0)
    if excludes or antialias:
        weights = weights / ol.sum(weights, 1, keepdims=True)
    return resample(x, positions, in_dtype(weights, x.dtype), axis.axis)


def _axes(x: Tensor, axes: Sequence[int], scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise ValueError(f"it needs either scales or sizes, for {len(axes)} axes")
    lengths = [x.shape[axis] for axis in axes]
    if scales:
        sizes = list(map(_scaled, lengths, scales))
    else:
        scales = [1.0 if are_same(a, b) else a / b for a, b in zip(sizes, lengths, strict=True)]
        if policy != "stretch":
            scale = functools.reduce(smaller if policy == "not_larger" else larger, scales)
            scales, sizes = [scale] * len(axes), [_scaled(n, scale, 0.5) for n in lengths]
    return list(map(_Axis, axes, lengths, sizes, scales))


def _whole_factors(axes: Sequence[_Axis], rank: int) -> list[int] | None:
    factors = [1] * rank
    for axis in axes:
        if type(axis.scale) is not float or not axis.scale.is_integer() or axis.scale >= 2**31:
            return None
        factors[axis.axis] = int(axis.scale)
        if not are_same(axis.count, axis.length * factors[axis.axis]):
            return None
    return factors if math.prod(factors) > 1 else None


@built_in("Resize", since=11)
def resize(
    x: Tensor,
    roi: Numbers | None = None,
    scales: Numbers | None = None,
    sizes: Numbers | None = None,
    *,
    antialias: Flag = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: _Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: _Rounding = "round_prefer_floor",
) -> Tensor:
    places = checked_axes("Resize", axes or range(x.ndim), x.ndim)
    found = _axes(x, places, scales, sizes, keep_aspect_ratio_policy)
    if crops := coordinate_transformation_mode == "tf_crop_and_resize":
        bounds = zip(found, pairs_of(roi or (), len(found)), strict=True)
        found = [axis._replace(start=start, end=end) for axis, (start, end) in bounds]
    is_float = x.dtype.kind == "float"
    repeats = (coordinate_transformation_mode, nearest_mode) in _REPEATING
    if mode == "nearest" and is_float and repeats and (factors := _whole_factors(found, x.ndim)):
        return upsample_nearest(x, factors)
    y = x if mode == "nearest" else at_least_float32(x) if is_float else in_dtype(x, ol.float32)
    # Gathering along the last axis costs most for each element, so it comes while there are fewest.
    for axis in sorted(found, reverse=True):
        if all(type(n) is float for n in axis[3:]) and axis[3:] == (1, 0, 1):
            continue
        coordinates = _coordinates(axis, coordinate_transformation_mode)
        if mode == "nearest":
            y = ol.take(y, _within(_rounded(coordinates, nearest_mode), axis.length), axis.axis)
        else:
            a = cubic_coeff_a if mode == "cubic" else None
            y = _blended(y, axis, coordinates, a, antialias, exclude_outside)
        if crops:
            is_outside = (coordinates < 0) | (coordinates > axis.length - 1)
            filling = in_dtype(ol.full((), extrapolation_value), y.dtype)
            y = ol.where(along(is_outside, axis.axis, x.ndim), filling, y)
    return in_dtype(y if is_float or mode == "nearest" else ol.round(y), x.dtype)


@built_in("Resize")
@built_in("Upsample")
def upsample(
    x: Tensor, scales: Numbers, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    """An axis that shrinks rounds its coordinates up, and one that grows rounds them down."""
    for axis, scale in reversed(list(enumerate(scales))):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if mode == "nearest" and scale < 1 else "floor",
        )
    return x
