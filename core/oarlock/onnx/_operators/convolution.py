"""Convolution, transposed and deformable, and its parts."""

import math
from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock._declare.shapes import may_equal
from oarlock._native import Tensor
from oarlock._ops.nn.padding import padded
from oarlock.nn import functional as F
from oarlock.onnx._lengths import larger
from oarlock.onnx._operators.common import along
from oarlock.onnx._operators.sampling import sampled_linearly
from oarlock.onnx._operators.windows import AutoPad, Axis, Ints, axes_of, fixed_padding, with_halves
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Numbers

_CONVOLUTIONS: dict[int, Any] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED: dict[int, Any] = {1: F.conv1d_transpose, 2: F.conv2d_transpose, 3: F.conv3d_transpose}


def _sizes(x: Tensor, weight: Tensor, kernel_shape: Ints) -> list[int]:
    if x.ndim - 2 not in _CONVOLUTIONS or weight.ndim != x.ndim:
        raise ValueError(f"X and W must both have 3, 4 or 5 axes, got {x.shape} and {weight.shape}")
    if kernel_shape and not may_equal(kernel_shape, weight.shape[2:]):
        raise ValueError(f"kernel_shape is {kernel_shape}, but W has shape {weight.shape}")
    return list(map(int, kernel_shape or weight.shape[2:]))


def _geometry(axes: Sequence[Axis], groups: int) -> dict[str, Any]:
    strides, dilations = [item.stride for item in axes], [item.dilation for item in axes]
    return {"stride": strides, "dilation": dilations, "groups": groups}


@built_in("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(x.shape[2:], _sizes(x, weight, kernel_shape), strides, dilations, pads, auto_pad)
    padding: Any = "SAME" if auto_pad == "SAME_UPPER" else fixed_padding(axes)
    if padding is None:
        x, padding = padded("Conv", x, [(item.before, item.after) for item in axes]), 0
    return _CONVOLUTIONS[len(axes)](x, weight, bias, padding=padding, **_geometry(axes, group))


@built_in("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(x.shape[2:], _sizes(x, weight, kernel_shape), strides, dilations, pads)
    extras = output_padding or [0] * len(axes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or [item.length * item.stride for item in axes]
        for position, length in enumerate(wanted[-len(axes) :]):
            item = axes[position]
            total = (item.length - 1) * item.stride + item.span + extras[position] - length
            cut = larger(total, 0)  # A result that is too short grows at its end.
            item = with_halves(item, (cut // 2, cut - cut // 2), auto_pad)
            axes[position] = item._replace(after=item.after + total - cut)
    function, geometry = _TRANSPOSED[len(axes)], _geometry(axes, group)
    fits = all(extra < item.stride for extra, item in zip(extras, axes, strict=True))
    if fits and (padding := fixed_padding(axes)) is not None:
        return function(x, weight, bias, padding=padding, output_padding=extras, **geometry)
    margins = [(-item.before, extra - item.after) for extra, item in zip(extras, axes, strict=True)]
    y = padded("ConvTranspose", function(x, weight, **geometry), margins)
    return y if bias is None else y + along(bias, 1, y.ndim)


def _grid_of_windows(axes: Sequence[Axis]) -> list[Tensor]:
    """Return each axis's positions, which broadcast to (*within a window, *windows)."""
    rank, found = len(axes), []
    for axis, item in enumerate(axes):
        table, shape = item.positions().mT, [1] * 2 * rank
        shape[axis], shape[rank + axis] = table.shape
        found.append(ol.reshape(table, shape))
    return found


@built_in("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Numbers,
    block_shape: Numbers,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = axes_of(image_shape, list(map(int, block_shape)), strides, dilations, pads)
    targets: Any = 0
    whole = [item.before + item.length + item.after for item in axes]
    for item, length, positions in zip(axes, whole, _grid_of_windows(axes), strict=True):
        targets = targets * length + positions + item.before
    planes = [x.shape[0], x.shape[1] // math.prod(block_shape)]
    columns = ol.reshape(x, [*planes, math.prod(targets.shape)])
    y = ol.index_add(
        ol.zeros([*planes, math.prod(whole)], x.dtype), ol.flatten(targets), 2, columns
    )
    return padded("Col2Im", ol.reshape(y, [*planes, *whole]), [(-a.before, -a.after) for a in axes])


@built_in("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    sizes, (batch, channels, *lengths) = _sizes(x, weight, kernel_shape), x.shape
    axes, rank, places = (
        axes_of(lengths, sizes, strides, dilations, pads),
        len(sizes),
        offset.shape[2:],
    )
    count = batch * offset_group
    shifts = ol.unstack(ol.reshape(offset, [count, *sizes, rank, *places]), 1 + rank)
    points = [shift + grid for shift, grid in zip(shifts, _grid_of_windows(axes), strict=True)]
    patches = sampled_linearly(ol.reshape(x, [count, channels // offset_group, *lengths]), points)
    if mask is not None:
        patches = patches * ol.reshape(mask, [count, 1, *sizes, *places])
    depth, filters = channels // group * math.prod(sizes), weight.shape[0]
    columns = ol.reshape(patches, [batch, group, depth, math.prod(places)])
    y = ol.reshape(weight, [group, filters // group, depth]) @ columns
    y = ol.reshape(y, [batch, filters, *places])
    return y if bias is None else y + along(bias, 1, y.ndim)
