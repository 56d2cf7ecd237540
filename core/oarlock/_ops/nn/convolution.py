"""Convolution in two dimensions, its two gradients, and its fused form."""

# The gradients of these ops are each other, which mypy cannot follow through a decorator.
# mypy: disable-error-code="has-type"

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal, require_shape
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import empty
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.nn.pooling import max_pool2d
from oarlock._ops.nn.windows import (
    as_padding,
    checked_images,
    col2im,
    im2col,
    in_format,
    per_axis,
    require_ints,
    require_size,
    sample_images,
    slides,
)


def convolved_shape(
    caller: str,
    x: Shape,
    weight: Shape,
    *,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape,
    groups: int,
    rank: int = 2,
) -> Shape:
    batch, channels = checked_images(caller, "x", x, rank)[:2]
    filters, depth = checked_images(caller, "weight", weight, rank)[:2]
    if groups < 1 or (filters >= 0 and filters % groups):
        raise ValueError(
            f"{caller}: groups must be positive and divide the {filters} filters, got {groups}"
        )
    if not may_equal([channels], [depth if depth < 0 else depth * groups]):
        raise ValueError(
            f"{caller}: x must have weight.shape[1] * groups = {depth * groups} channels, "
            f"got shape {x}"
        )
    along = slides(caller, x[2:], weight[2:], stride, padding, dilation)
    return batch, filters, *(slide.windows for slide in along)


def _conv_shape(x: Shape, weight: Shape, bias: Shape | None, **geometry: Any) -> Shape:
    result = convolved_shape("conv2d", x, weight, **geometry)
    require_shape("conv2d", "bias", bias, weight[:1])
    return result


def transposed_shape(
    caller: str, y_grad: Shape, weight: Shape, *, size: Shape, **geometry: Any
) -> Shape:
    require_size(caller, size)
    depth = checked_images(caller, "weight", weight)[1]
    channels = UNKNOWN if depth < 0 else depth * geometry["groups"]
    x = checked_images(caller, "y_grad", y_grad)[0], channels, *size
    require_shape(caller, "y_grad", y_grad, convolved_shape(caller, x, weight, **geometry))
    return x


def _weight_grad_shape(y_grad: Shape, x: Shape, *, size: Shape, **geometry: Any) -> Shape:
    caller = "conv2d_weight_grad"
    require_ints(caller, "size", size, 2, 1)
    channels = checked_images(caller, "x", x)[1]
    depth = UNKNOWN if channels < 0 else channels // max(geometry["groups"], 1)
    weight = checked_images(caller, "y_grad", y_grad)[1], depth, *size
    require_shape(caller, "y_grad", y_grad, convolved_shape(caller, x, weight, **geometry))
    return weight


def _fused_shape(
    x: Shape,
    weight: Shape,
    scale: Shape | None,
    bias: Shape | None,
    residual: Shape | None,
    *,
    relu: bool,
    **geometry: Any,
) -> Shape:
    result = convolved_shape("fused_conv2d", x, weight, **geometry)
    require_shape("fused_conv2d", "scale", scale, weight[:1])
    require_shape("fused_conv2d", "bias", bias, weight[:1])
    require_shape("fused_conv2d", "residual", residual, result)
    return result


class _Layer(NamedTuple):
    x: Shape
    weight: Shape
    y: Shape
    geometry: dict[str, Any]


def sample_layers(shape: Shape) -> Iterator[_Layer]:
    for x in sample_images(shape):
        channels = x[1]
        for weight, stride, padding, dilation, groups in [
            ((channels + 1, channels, 3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 1),
            ((2 * channels, 1, 2, 3), (2, 3), None, (2, 1), channels),
        ]:
            geometry: dict[str, Any] = {
                "stride": stride,
                "padding": padding,
                "dilation": dilation,
                "groups": groups,
            }
            yield _Layer(x, weight, convolved_shape("conv2d", x, weight, **geometry), geometry)


def _conv_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for number, (x, weight, _, geometry) in enumerate(sample_layers(shape)):
        bias = None if number else make.within(weight[:1], -2, 2)
        yield call(make(x), make.within(weight, -1, 1), bias, **geometry)


def _input_grad_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for x, weight, y, geometry in sample_layers(shape):
        yield call(make(y), make.within(weight, -1, 1), x[2:], **geometry)


def _weight_grad_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for x, weight, y, geometry in sample_layers(shape):
        yield call(make.within(y, -1, 1), make(x), weight[2:], **geometry)


def _fused_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for number, (x, weight, y, geometry) in enumerate(sample_layers(shape)):
        scale, bias = (make.within(weight[:1], -2, 2) for _ in range(2))
        extras = (scale, None, None) if number else (scale, bias, make(y))
        yield call(make(x), make.within(weight, -1, 1), *extras, **geometry, relu=not number)


def _patches(x: Tensor, size: Shape, groups: int, **geometry: Any) -> Tensor:
    """Return the axes (image, group, element of a filter, window)."""
    down, across = slides("conv2d", x.shape[2:], size, **geometry)
    windows = im2col(im2col(x, 3, across.table()), 2, down.table())
    depth = x.shape[1] // groups * size[0] * size[1]
    shape = x.shape[0], groups, depth, down.windows * across.windows
    return windows.permute_dims((0, 1, 3, 5, 2, 4)).reshape(shape)


def _filters(weight: Tensor, groups: int) -> Tensor:
    rows = weight.flatten(1)
    return rows.reshape(groups, rows.shape[0] // groups, rows.shape[1])


def _planes(y: Tensor, groups: int) -> Tensor:
    return y.reshape(y.shape[0], groups, y.shape[1] // groups, y.shape[2] * y.shape[3])


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None, **geometry: Any) -> Tensor:
    shape = convolved_shape("conv2d", x.shape, weight.shape, **geometry)
    empty(shape, x.dtype)  # If that is too much, it fails before the windows are listed.
    y = _filters(weight, geometry["groups"]) @ _patches(x, weight.shape[2:], **geometry)
    y = y.reshape(shape)
    return y if bias is None else y + bias[:, None, None]


def _input_grad(
    y_grad: Tensor, weight: Tensor, *, size: Shape, groups: int, **geometry: Any
) -> Tensor:
    down, across = slides("conv2d", size, weight.shape[2:], **geometry)
    patches = _filters(weight, groups).mT @ _planes(y_grad, groups)
    shape = y_grad.shape[0], weight.shape[1] * groups, *weight.shape[2:], *y_grad.shape[2:]
    windows = patches.reshape(shape).permute_dims((0, 1, 4, 2, 5, 3))
    return col2im(col2im(windows, 2, down.table(), size[0]), 3, across.table(), size[1]).clone()


def _weight_grad(y_grad: Tensor, x: Tensor, *, size: Shape, groups: int, **geometry: Any) -> Tensor:
    products = _planes(y_grad, groups) @ _patches(x, size, groups, **geometry).mT
    return products.sum(0).reshape(y_grad.shape[1], x.shape[1] // groups, *size)


def _fused(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    relu: bool,
    **geometry: Any,
) -> Tensor:
    y = _conv2d(x, weight, None, **geometry)
    if scale is not None:
        y = y * scale[:, None, None]
    if bias is not None:
        y = y + bias[:, None, None]
    if residual is not None:
        y = y + residual
    return y.maximum(0) if relu else y


def _filter_size(x: Shape, weight: Shape, *others: Shape) -> int:
    return math.prod(weight[1:])


def _summed_by_channel(grad: Tensor) -> Tensor:
    return grad.sum((0, 2, 3))


@op(
    rules.AS_FLOAT,
    _conv_shape,
    _conv_samples,
    usual_shape="convolution",
    decomposition=in_float32(_conv),
    gradient={
        "x": lambda grad, weight, x_shape, stride, padding, dilation, groups: conv2d_input_grad(
            grad, weight, x_shape[2:], stride, padding, dilation, groups
        ),
        "weight": lambda grad, x, weight_shape, stride, padding, dilation, groups: (
            conv2d_weight_grad(grad, x, weight_shape[2:], stride, padding, dilation, groups)
        ),
        "bias": _summed_by_channel,
    },
    accuracy=accuracy.summed_in_any_order(_filter_size),
)
def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """Return each filter's correlation with images of shape (N, C, H, W), plus its bias.

    `stride` and `dilation` are pairs. `padding` is (top, bottom, left, right), or None for "SAME".
    """


@op(
    rules.AS_FLOAT,
    partial(transposed_shape, "conv2d_input_grad"),
    _input_grad_samples,
    usual_shape="convolution",
    decomposition=in_float32(_input_grad),
    run_time=["size"],
    method=False,
    gradient={
        "y_grad": lambda grad, weight, stride, padding, dilation, groups: _conv2d(
            grad, weight, None, stride, padding, dilation, groups
        ),
        "weight": lambda grad, y_grad, weight_shape, stride, padding, dilation, groups: (
            conv2d_weight_grad(y_grad, grad, weight_shape[2:], stride, padding, dilation, groups)
        ),
    },
    accuracy=accuracy.summed_in_any_order(lambda _, weight: weight[0] * weight[2] * weight[3]),
)
def conv2d_input_grad(
    y_grad: Tensor,
    weight: Tensor,
    size: Ints,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """Return the gradient of `conv2d` for its images, whose height and width are `size`."""


@op(
    rules.AS_FLOAT,
    _weight_grad_shape,
    _weight_grad_samples,
    decomposition=in_float32(_weight_grad),
    method=False,
    gradient={
        "y_grad": lambda grad, x, stride, padding, dilation, groups: _conv2d(
            x, grad, None, stride, padding, dilation, groups
        ),
        "x": lambda grad, y_grad, x_shape, stride, padding, dilation, groups: conv2d_input_grad(
            y_grad, grad, x_shape[2:], stride, padding, dilation, groups
        ),
    },
    accuracy=accuracy.summed_in_any_order(lambda y_grad, _: y_grad[0] * y_grad[2] * y_grad[3]),
)
def conv2d_weight_grad(
    y_grad: Tensor,
    x: Tensor,
    size: Ints,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """Return the gradient of `conv2d` for its filters, whose height and width are `size`."""


class _Backward(NamedTuple):
    """The gradients of what `fused_conv2d` has before its `relu`, and before its scale."""

    total: Tensor
    sums: Tensor
    geometry: tuple[Any, ...]


def _backward(
    grad: Tensor,
    out: Tensor,
    scale: Tensor | None,
    relu: bool,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape,
    groups: int,
) -> _Backward:
    total = (out > 0).where(grad, 0) if relu else grad
    sums = total if scale is None else total * scale[:, None, None]
    return _Backward(total, sums, (stride, padding, dilation, groups))


def winograd_size(convolve: Callable[..., Tensor], *operands: Tensor | None) -> Tensor:
    """Return the size against which errors count, in the planes that `convolve` gives.

    Winograd's method mixes the terms of neighbouring windows, and rounds four times as much.
    """
    squares = convolve(*(x if x is None else x.isfinite().where(x * x, 0) for x in operands))
    return 4 * max_pool2d(squares, 7, 1, 3) ** 0.5  # type: ignore[no-any-return]


def _fused_size(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape,
    groups: int,
) -> Tensor:
    convolve = partial(
        fused_conv2d, stride=stride, padding=padding, dilation=dilation, groups=groups, relu=False
    )
    return winograd_size(convolve, x, weight, scale, bias, residual)


@op(
    rules.AS_FLOAT,
    _fused_shape,
    _fused_samples,
    usual_shape="convolution",
    decomposition=in_float32(_fused),
    fused=True,
    method=False,
    gradient={
        "shared": _backward,
        "x": lambda grad, shared, weight, x_shape: conv2d_input_grad(
            shared.sums, weight, x_shape[2:], *shared.geometry
        ),
        "weight": lambda grad, shared, x, weight_shape: conv2d_weight_grad(
            shared.sums, x, weight_shape[2:], *shared.geometry
        ),
        "scale": lambda grad, shared, x, weight: _summed_by_channel(
            shared.total * _conv2d(x, weight, None, *shared.geometry)
        ),
        "bias": lambda grad, shared: _summed_by_channel(shared.total),
        "residual": lambda grad, shared: shared.total,
    },
    accuracy=accuracy.Accuracy(chain=math.inf, size=_fused_size, terms=_filter_size),
)
def fused_conv2d(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
    relu: bool,
) -> Tensor:
    """Return `conv2d(x, weight) * scale + bias + residual`, through `relu` if that is set.

    `scale` and `bias` have an element for each filter, and `residual` has the result's shape.
    Its rounding errors may be relative to the terms of results up to three pixels away.
    """


@composite(method=False)
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: int = 1,
    data_format: object = "NCHW",
) -> Tensor:
    """Return each filter's correlation with the images `x`, plus its bias.

    `weight` has shape `(filters, channels // groups, height, width)`. `stride` and `dilation` are
    an int or a pair. `padding` is also `[top, bottom, left, right]`, a pair for each axis of `x`,
    "VALID" for none, or "SAME" for `ceil(length / stride)` results.
    """
    stride, dilation = (
        per_axis("conv2d", "stride", stride),
        per_axis("conv2d", "dilation", dilation),
    )
    padding = as_padding("conv2d", padding, data_format)
    return in_format(
        "conv2d", data_format, _conv2d, x, weight, bias, stride, padding, dilation, groups
    )
