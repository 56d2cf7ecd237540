"""Moving elements between an image's channels and its pixels."""

import math

from oarlock._base.arguments import checked_count
from oarlock._declare.catalog import composite
from oarlock._declare.samples import Shape
from oarlock._declare.shapes import is_open, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import index_add, take
from oarlock._ops.nn.layouts import channels_first, spatial_size
from oarlock._ops.nn.padding import padded
from oarlock._ops.nn.windows import (
    checked_images,
    per_axis,
    require_ints,
    slides,
    window_positions,
)

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _divided(caller: str, what: str, length: int, parts: int) -> int:
    if not is_open(length) and length % parts:
        raise ValueError(f"{caller}: the {what} of x must be a multiple of {parts}, got {length}")
    return length // parts


def _regrouped(parts: Tensor, groups: list[Shape], data_format: object) -> Tensor:
    """Merge groups of axes into the channels, the height and the width, in one copy."""
    groups = [*groups[1:], groups[0]] if data_format == "NHWC" else groups
    shape = [math.prod(parts.shape[axis] for axis in group) for group in groups]
    return parts.permute_dims(sum(groups, (0,))).reshape((parts.shape[0], *shape), copy=True)


@composite(method=False)
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: object = "NCHW") -> Tensor:
    """Return images in which each `upscale_factor ** 2` channels have become a square of pixels.

    >>> F.pixel_shuffle(ol.arange(4).reshape(1, 4, 1, 1), 2).tolist()
    [[[[0, 1], [2, 3]]]]
    """
    caller = "pixel_shuffle"
    x = channels_first(caller, x, data_format, 2)
    side = checked_count(caller, "upscale_factor", upscale_factor)
    channels = _divided(caller, "channels", x.shape[1], side * side)
    parts = x.reshape(x.shape[0], channels, side, side, *x.shape[2:])
    return _regrouped(parts, [(1,), (4, 2), (5, 3)], data_format)


@composite(method=False)
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: object = "NCHW") -> Tensor:
    """The inverse of `pixel_shuffle`."""
    caller = "pixel_unshuffle"
    x = channels_first(caller, x, data_format, 2)
    side = checked_count(caller, "downscale_factor", downscale_factor)
    height, width = (_divided(caller, "height and width", n, side) for n in x.shape[2:])
    parts = x.reshape(*x.shape[:2], height, side, width, side)
    return _regrouped(parts, [(1, 3, 5), (2,), (4,)], data_format)


@composite(method=False)
def channel_shuffle(x: Tensor, groups: int, data_format: object = "NCHW") -> Tensor:
    """Return images whose channels are taken from each of `groups` equal runs in turn.

    >>> F.channel_shuffle(ol.arange(6).reshape(1, 6, 1, 1), 2).flatten().tolist()
    [0, 3, 1, 4, 2, 5]
    """
    caller = "channel_shuffle"
    x = channels_first(caller, x, data_format, 2)
    each = _divided(caller, "channels", x.shape[1], checked_count(caller, "groups", groups))
    parts = x.reshape(x.shape[0], groups, each, *x.shape[2:])
    return _regrouped(parts, [(2, 1), (3,), (4,)], data_format)


def _patches(
    caller: str,
    size: Shape,
    kernel_sizes: object,
    strides: object,
    paddings: object,
    dilations: object,
) -> tuple[list[tuple[int, int]], Tensor]:
    """Return the padding, and positions in a flat padded image: (within a window, window)."""
    window = per_axis(caller, "kernel_sizes", kernel_sizes)
    stride, dilation = (
        per_axis(caller, "strides", strides),
        per_axis(caller, "dilations", dilations),
    )
    widths = per_axis(caller, "paddings", paddings)
    widths = widths * 2 if len(widths) == 2 else widths
    require_ints(caller, "kernel_sizes", window, 2, 1)
    require_ints(caller, "paddings", widths, 4, 0)
    pairs = [(widths[0], widths[2]), (widths[1], widths[3])]
    slides(caller, shown(size), window, stride, sum(pairs, ()), dilation)
    lengths = [length + sum(pair) for length, pair in zip(size, pairs, strict=True)]
    rows, columns = (table.T for table in map(window_positions, lengths, window, stride, dilation))
    positions = rows[:, None, :, None] * lengths[1] + columns[:, None]
    return pairs, positions.flatten(2).flatten(0, 1)


@composite(method=False, aliases={"x": "input"})
def unfold(
    x: Tensor,
    kernel_sizes: object,
    strides: object = 1,
    paddings: object = 0,
    dilations: object = 1,
) -> Tensor:
    """Return each window of images (N, C, H, W) as a column: (N, C * height * width, windows).

    `paddings` is an int, a pair, or `[top, left, bottom, right]`.

    >>> F.unfold(ol.asarray([[[[1, 2, 3]]]]), [1, 2]).tolist()
    [[[1, 2], [2, 3]]]
    """
    size = checked_images("unfold", "x", x.shape)[2:]
    pairs, positions = _patches("unfold", size, kernel_sizes, strides, paddings, dilations)
    return take(padded("unfold", x, pairs).flatten(2), positions, 2).flatten(1, 2)


@composite(method=False)
def fold(
    x: Tensor,
    output_sizes: object,
    kernel_sizes: object,
    strides: object = 1,
    paddings: object = 0,
    dilations: object = 1,
) -> Tensor:
    """The transpose of `unfold`: return images of `output_sizes`, to which each column is added."""
    if x.ndim != 3:
        raise ValueError(f"fold: x must have 3 axes, got shape {x.shape}")
    size = spatial_size("fold", "output_sizes", output_sizes, (0, 0))
    pairs, positions = _patches("fold", size, kernel_sizes, strides, paddings, dilations)
    require_shape("fold", "x", x.shape, (*x.shape[:2], positions.shape[1]))
    planes = x.shape[0], _divided("fold", "second length", x.shape[1], positions.shape[0])
    lengths = [length + sum(pair) for length, pair in zip(size, pairs, strict=True)]
    wide = at_least_float32(x) if x.dtype.kind == "float" else x
    columns = wide.reshape(*planes, math.prod(positions.shape))
    y = index_add(zeros((*planes, math.prod(lengths)), wide.dtype), positions.flatten(), 2, columns)
    y = y.astype(x.dtype, copy=False).reshape(*planes, *lengths)
    return padded("fold", y, [(-before, -after) for before, after in pairs])
