"""Pooling. What our ops lack, such as dilation, is done by gathering windows, an axis at a time."""

import math
from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.nn import functional as F
from oarlock.onnx._operators.common import Flag, along, in_dtype, lowest
from oarlock.onnx._operators.windows import AutoPad, Axis, Ints, axes_of, fixed_padding
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Numbers

_MAXIMA: dict[int, Any] = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_MEANS: dict[int, Any] = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


def _rounds_up(ceil_mode: int, auto_pad: AutoPad) -> bool:
    return bool(ceil_mode) and not auto_pad.startswith("SAME")


def _settings(x: Tensor, axes: Sequence[Axis], auto_pad: AutoPad) -> list[Any] | None:
    """Return the size, stride and padding for our ops, or None if they have no such windows."""
    padding = "SAME" if auto_pad == "SAME_UPPER" else fixed_padding(axes)
    if len(axes) not in _MAXIMA or x.dtype.kind != "float" or padding is None:
        return None
    is_fixed = padding != "SAME"
    if any(a.dilation > 1 or (is_fixed and max(a.before, a.after) >= a.size) for a in axes):
        return None
    return [[item.size for item in axes], [item.stride for item in axes], padding]


def _windows(x: Tensor, axis: int, positions: Tensor, outside: Any) -> Tensor:
    """Replace an axis by those of the windows and of the elements within each."""
    inside = ol.clip(positions, 0, x.shape[axis] - 1)
    is_inside = (inside == positions)[(..., *[None] * (x.ndim - 1 - axis))]
    return ol.where(is_inside, ol.take(x, inside, axis), outside)


def _sums(x: Tensor, axes: Sequence[Axis], ceil_mode: bool) -> Tensor:
    for axis, item in enumerate(axes, 2):
        x = ol.sum(_windows(x, axis, item.positions(ceil_mode), 0), axis + 1)
    return x


@built_in("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: Flag = 0,
    strides: Ints = None,
    outputs: int,
) -> Any:
    axes = axes_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = _rounds_up(ceil_mode, auto_pad)
    if outputs == 1 and (settings := _settings(x, axes, auto_pad)):
        return _MAXIMA[len(axes)](x, *settings, ceil_mode=rounds_up)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    numbers = ol.reshape(ol.arange(math.prod(x.shape)), [x.shape[axis] for axis in order])
    numbers = ol.permute_dims(numbers, order)
    for axis, item in reversed(list(enumerate(axes, 2))):  # So that the first of equal ones wins.
        positions = item.positions(rounds_up)
        values = _windows(x, axis, positions, lowest(x.dtype))
        x = ol.max(values, axis + 1)
        if outputs > 1:
            candidates = _windows(numbers, axis, positions, -1)
            wins = ((values == ol.expand_dims(x, axis + 1)) | (values != values)) & (
                candidates >= 0
            )
            first = ol.argmax(wins, axis + 1, keepdims=True)
            numbers = ol.squeeze(ol.take_along_axis(candidates, first, axis + 1), axis + 1)
    return x, numbers


@built_in("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    rounds_up = _rounds_up(ceil_mode, auto_pad)
    if settings := _settings(x, axes, auto_pad):
        return _MEANS[len(axes)](x, *settings, ceil_mode=rounds_up, exclusive=not count_include_pad)
    y = _sums(at_least_float32(x), axes, rounds_up)
    for axis, item in enumerate(axes, 2):
        positions = item.positions(rounds_up)
        if not count_include_pad:
            counts = ol.sum((positions >= 0) & (positions < item.length), 1)
        elif item.dilation == 1:
            counts = ol.sum(positions < item.length + item.after, 1)
        else:  # The standard's tests count what `ceil_mode` adds as padding, for these alone.
            counts = ol.full([1], item.size)
        y = y / along(in_dtype(ol.maximum(counts, 1), y.dtype), axis, x.ndim)
    return in_dtype(y, x.dtype)


@built_in("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    powers = ol.abs(at_least_float32(x)) ** p
    return in_dtype(_sums(powers, axes, _rounds_up(ceil_mode, auto_pad)) ** (1 / p), x.dtype)


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@built_in("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return ol.mean(x, _spatial(x), True)


@built_in("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return ol.max(x, _spatial(x), True)


@built_in("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    total = ol.sum(ol.abs(at_least_float32(x)) ** p, _spatial(x), keepdims=True)
    return in_dtype(total ** (1 / p), x.dtype)


@built_in("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Numbers | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(x.shape[2:], kernel_shape, strides, None, pads)
    lengths = [(a.length - 1) * a.stride + a.size - a.before - a.after for a in axes]
    shape = output_shape or [*x.shape[:2], *lengths]
    y = ol.index_copy(ol.zeros([math.prod(shape)], x.dtype), ol.flatten(indices), 0, ol.flatten(x))
    return ol.reshape(y, shape)
