"""Convolution in one and three dimensions, and transposed, on the ops for two.

A sequence is an image of one row. For a volume, each window's slices become channels of an image.
"""

from oarlock._declare.catalog import composite
from oarlock._declare.samples import Shape
from oarlock._declare.shapes import is_open, may_equal, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import index_add, take
from oarlock._ops.nn.convolution import _conv2d, conv2d_input_grad, convolved_shape
from oarlock._ops.nn.layouts import channels_first, require_elements, restored, spatial_size
from oarlock._ops.nn.padding import padded
from oarlock._ops.nn.windows import (
    as_padding,
    checked_images,
    on_plane,
    padding_on_plane,
    padding_pairs,
    per_axis,
    require_ints,
    slides,
    window_positions,
)

__all__ = ["conv1d", "conv1d_transpose", "conv2d_transpose", "conv3d", "conv3d_transpose"]

# For each rank, the spatial axes that serve as an image's height and width.
_PLANES = {1: (None, 0), 2: (0, 1), 3: (1, 2)}


def _plane_geometry(
    stride: Shape, padding: Shape | None, dilation: Shape
) -> tuple[Shape, Shape | None, Shape]:
    axes = _PLANES[len(stride)]
    return on_plane(stride, axes), padding_on_plane(padding, axes), on_plane(dilation, axes)


def _slice_numbers(channels: int, depth: int, size: int, stride: int, dilation: int) -> Tensor:
    """Number a volume's slices through all its channels. The axes are (window, channel, within)."""
    table = window_positions(depth, size, stride, dilation)
    return table[:, None] + arange(channels)[:, None] * depth


def _convolved(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    given: tuple[object, object, object],
    groups: int,
    data_format: object,
) -> Tensor:
    caller = f"conv{rank}d"
    x = channels_first(caller, x, data_format, rank)
    stride, padding, dilation = _geometry(caller, rank, *given, data_format)
    convolved_shape(
        caller,
        shown(x.shape),
        shown(weight.shape),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        rank=rank,
    )
    require_shape(caller, "bias", None if bias is None else bias.shape, weight.shape[:1])
    geometry = *_plane_geometry(stride, padding, dilation), groups
    if rank == 1:
        y = _conv2d(x.expand_dims(2), weight.expand_dims(2), bias, *geometry)
        return restored(y.squeeze(2), data_format)
    x = padded(
        caller, x, padding_pairs(padding, x.shape[2:], weight.shape[2:], stride, dilation)[:1]
    )
    numbers = _slice_numbers(x.shape[1], x.shape[2], weight.shape[2], stride[0], dilation[0])
    images = take(x.flatten(1, 2), numbers.flatten(1), 1).flatten(0, 1)
    y = _conv2d(images, weight.flatten(1, 2), bias, *geometry)
    y = y.reshape(x.shape[0], numbers.shape[0], *y.shape[1:])
    return y.moveaxis(2, -1 if data_format == "NDHWC" else 1).clone()


def _geometry(
    caller: str, rank: int, stride: object, padding: object, dilation: object, data_format: object
) -> tuple[Shape, Shape | None, Shape]:
    return (
        per_axis(caller, "stride", stride, rank),
        as_padding(caller, padding, data_format, rank),
        per_axis(caller, "dilation", dilation, rank),
    )


def _spread(
    x: Tensor,
    weight: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """Return the gradient of a convolution for its input, whose spatial lengths are `size`."""
    rank = len(size)
    geometry = on_plane(size, _PLANES[rank]), *_plane_geometry(stride, padding, dilation), groups
    if rank == 1:
        return conv2d_input_grad(x.expand_dims(2), weight.expand_dims(2), *geometry).squeeze(2)
    if rank == 2:
        return conv2d_input_grad(x, weight, *geometry)
    batch, channels, depth = x.shape[0], weight.shape[1] * groups, size[0] + sum(padding[:2])
    numbers = _slice_numbers(channels, depth, weight.shape[2], stride[0], dilation[0]).flatten()
    images = conv2d_input_grad(x.moveaxis(2, 1).flatten(0, 1), weight.flatten(1, 2), *geometry)
    slices = at_least_float32(images).reshape(batch, numbers.shape[0], *size[1:])
    y = index_add(zeros((batch, channels * depth, *size[1:]), slices.dtype), numbers, 1, slices)
    y = y.astype(images.dtype, copy=False).reshape(batch, channels, depth, *size[1:])
    return padded("conv3d_transpose", y, [(-padding[0], -padding[1])])


def _require_filters(
    caller: str, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> None:
    inputs, outputs, *_ = checked_images(caller, "weight", shown(weight.shape), x.ndim - 2)
    if groups < 1 or (inputs >= 0 and inputs % groups):
        raise ValueError(
            f"{caller}: groups must be positive and divide the {inputs} channels, got {groups}"
        )
    if not may_equal(x.shape[1:2], [inputs]):
        raise ValueError(
            f"{caller}: x must have weight.shape[0] = {inputs} channels, got shape {x.shape}"
        )
    require_shape(caller, "bias", None if bias is None else bias.shape, [outputs * groups])
    require_elements(caller, x)


def _extra_lengths(
    caller: str,
    least: Shape,
    output_padding: object,
    output_size: object,
    stride: Shape,
    dilation: Shape,
) -> Shape:
    """Return how much longer than `least` each axis of the result is."""
    extras = per_axis(caller, "output_padding", output_padding, len(least))
    require_ints(caller, "output_padding", extras, len(least), 0)
    if output_size is None:
        if any(n >= max(limits) for n, *limits in zip(extras, stride, dilation, strict=True)):
            raise ValueError(
                f"{caller}: output_padding must be less than the stride or the dilation, "
                f"got {extras}"
            )
        return extras
    if any(extras):
        raise ValueError(f"{caller}: give output_padding or output_size, but not both")
    size = spatial_size(caller, "output_size", output_size, least)
    extras = tuple(wanted - length for wanted, length in zip(size, least, strict=True))
    if any(type(n) is int and not 0 <= n < step for n, step in zip(extras, stride, strict=True)):
        raise ValueError(
            f"{caller}: output_size must exceed {least} by less than the stride {stride}, "
            f"got {size}"
        )
    return extras


def _transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    given: tuple[object, object, object],
    output: tuple[object, object],
    groups: int,
    data_format: object,
) -> Tensor:
    caller = f"conv{rank}d_transpose"
    x = channels_first(caller, x, data_format, rank)
    _require_filters(caller, x, weight, bias, groups)
    stride, padding, dilation = _geometry(caller, rank, *given, data_format)
    slides(caller, (-1,) * rank, shown(weight.shape[2:]), stride, padding, dilation)
    pairs = padding_pairs(padding, x.shape[2:], weight.shape[2:], stride, dilation)
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, pairs, strict=True)
    least = tuple((n - 1) * step + (k - 1) * gap + 1 - sum(pair) for n, k, step, gap, pair in axes)
    extras = _extra_lengths(caller, least, *output, stride, dilation)
    size = tuple(length + extra for length, extra in zip(least, extras, strict=True))
    if any(type(length) is int and length < 1 for length in size):
        raise ValueError(f"{caller}: a padding of {pairs} leaves nothing of the result")
    # Extra lengths of a whole stride or more hold further windows, to which nothing contributes.
    further = [0 if is_open(n) else n // step for n, step in zip(extras, stride, strict=True)]
    x = padded(caller, x, [(0, count) for count in further])
    if any(map(is_open, widths := sum(pairs, ()))):  # The ops take no open padding.
        whole = tuple(length + sum(pair) for length, pair in zip(size, pairs, strict=True))
        y = _spread(x, weight, whole, stride, (0,) * (2 * rank), dilation, groups)
        y = padded(caller, y, [(-before, -after) for before, after in pairs])
    else:
        y = _spread(x, weight, size, stride, widths, dilation, groups)
    return restored(y if bias is None else y + bias[(..., *[None] * rank)], data_format)


@composite(method=False, aliases={"x": "input"})
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
    data_format: object = "NCL",
) -> Tensor:
    """As `conv2d`, for sequences. `weight` has shape `(filters, channels // groups, length)`.

    >>> F.conv1d(ol.asarray([[[1.0, 2, 4]]]), ol.asarray([[[-1.0, 1]]]), padding=[1, 0]).tolist()
    [[[1.0, 1.0, 2.0]]]
    """
    return _convolved(1, x, weight, bias, (stride, padding, dilation), groups, data_format)


@composite(method=False, aliases={"x": "input"})
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
    data_format: object = "NCDHW",
) -> Tensor:
    """As `conv2d`, for volumes, whose axes are depth, height and width."""
    return _convolved(3, x, weight, bias, (stride, padding, dilation), groups, data_format)


@composite(method=False)
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    output_padding: object = 0,
    groups: int = 1,
    dilation: object = 1,
    output_size: object = None,
    data_format: object = "NCL",
) -> Tensor:
    """As `conv2d_transpose`, for sequences. `groups` comes before `dilation` here.

    >>> x, weight = ol.asarray([[[1.0, 10]]]), ol.asarray([[[1.0, 2, 3]]])
    >>> F.conv1d_transpose(x, weight, stride=2).tolist()
    [[[1.0, 2.0, 13.0, 20.0, 30.0]]]
    """
    geometry, output = (stride, padding, dilation), (output_padding, output_size)
    return _transposed(1, x, weight, bias, geometry, output, groups, data_format)


@composite(method=False)
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    output_padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
    output_size: object = None,
    data_format: object = "NCHW",
) -> Tensor:
    """Return the sum of a filter for each pixel, scaled by it: the transpose of `conv2d`.

    `weight` has shape `(channels, results // groups, height, width)`, and `padding` is cut from the
    result. With a stride, several sizes convolve to that of `x`: `output_padding` is added to the
    least of them, or `output_size` names one.
    """
    geometry, output = (stride, padding, dilation), (output_padding, output_size)
    return _transposed(2, x, weight, bias, geometry, output, groups, data_format)


@composite(method=False)
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    output_padding: object = 0,
    groups: int = 1,
    dilation: object = 1,
    output_size: object = None,
    data_format: object = "NCDHW",
) -> Tensor:
    """As `conv2d_transpose`, for volumes. `groups` comes before `dilation` here."""
    geometry, output = (stride, padding, dilation), (output_padding, output_size)
    return _transposed(3, x, weight, bias, geometry, output, groups, data_format)
