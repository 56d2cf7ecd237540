"""Convolution and pooling on images of shape (N, H, W, C). Plans use them from one convolution to
the next, where the chosen backend has the kernels.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import Function, op
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import require_shape
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.nn import activations, basic, convolution, pooling
from oarlock._ops.nn.windows import checked_images

ConvActivation: TypeAlias = Literal[
    "none", "relu", "clip", "leaky_relu", "hardsigmoid", "hardswish", "sigmoid", "silu", "tanh",
    "gelu", "gelu_tanh",
]  # fmt: skip
_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "none": lambda x, *_: x,
    "relu": lambda x, *_: basic.relu(x),
    "clip": lambda x, low, high: x.clip(low, high),
    "leaky_relu": lambda x, slope, _: (x > 0).where(x, x * slope),
    "hardsigmoid": activations.hardsigmoid,
    "hardswish": lambda x, *_: activations.hardswish(x),
    "sigmoid": lambda x, *_: x.sigmoid(),
    "silu": lambda x, *_: activations.silu(x),
    "tanh": lambda x, *_: x.tanh(),
    "gelu": lambda x, *_: basic.gelu(x),
    "gelu_tanh": lambda x, *_: basic.gelu(x, approximate=True),
}
_GEOMETRY = "stride", "padding", "dilation", "groups"
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _first(caller: str, shape: Shape) -> Shape:
    return tuple(checked_images(caller, "x", shape)[axis] for axis in TO_FIRST)


def _last(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in TO_LAST)


def _conv_shape(
    caller: str,
    x: Shape,
    weight: Shape,
    gate: Shape | None,
    scale: Shape | None,
    bias: Shape | None,
    residual: Shape | None,
    **given: Any,
) -> Shape:
    planes, geometry = _first(caller, x), {name: given[name] for name in _GEOMETRY}
    if "size" in given:
        found = convolution.transposed_shape(caller, planes, weight, size=given["size"], **geometry)
    else:
        found = convolution.convolved_shape(caller, planes, weight, **geometry)
    for name in ("input_slope", "alpha", "beta"):
        if math.isnan(given[name]):
            raise ValueError(f"{caller}: {name} must not be NaN")
    require_shape(caller, "gate", gate, (x[0], 1, 1, x[3]))
    require_shape(caller, "scale", scale, found[1:2])
    require_shape(caller, "bias", bias, found[1:2])
    require_shape(caller, "residual", residual, _last(found))
    return _last(found)


def _settings(shape: Shape) -> Iterator[dict[str, Any]]:
    """Two activations for each shape, and all for a small one."""
    names = get_args(ConvActivation)
    yield {"activation": "relu"}
    yield {"activation": "tanh", "input_slope": 0.25, "residual_last": True}
    if len(shape) == 2 and 10 < math.prod(shape) < 100:
        yield from ({"activation": name, "alpha": 0.25, "beta": 0.75} for name in names)


def _conv_samples(is_transposed: bool, make: Inputs, shape: Shape) -> Iterable[Sample]:
    layers = list(convolution.sample_layers(shape))
    for number, settings in enumerate(_settings(shape) if layers else ()):
        x, weight, y, geometry = layers[number % len(layers)]
        if is_transposed:
            x, y, geometry = y, x, geometry | {"size": x[2:]}
        gate = make.within((x[0], 1, 1, x[1]), 0.5, 1) if number < 2 else None
        scale, bias = (make.within(y[1:2], -2, 2) for _ in range(2))
        extras = (scale, bias, make(_last(y))) if number < 2 else (None, bias, None)
        yield call(
            make(_last(x)), make.within(weight, -1, 1), gate, *extras, **geometry, **settings
        )


def _sums(x: Tensor, weight: Tensor, given: dict[str, Any]) -> Tensor:
    planes, geometry = x.permute_dims(TO_FIRST), [given[name] for name in _GEOMETRY]
    if given.get("size") is None:
        y: Tensor = convolution._conv2d(planes, weight, None, *geometry)
    else:
        y = convolution.conv2d_input_grad(planes, weight, given["size"], *geometry)
    return y.permute_dims(TO_LAST).clone()


def _conv(
    x: Tensor,
    weight: Tensor,
    gate: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    **given: Any,
) -> Tensor:
    if given["input_slope"] != 1:
        x = _ACTIVATIONS["leaky_relu"](x, given["input_slope"], 0)
    y = _sums(x if gate is None else x * gate, weight, given)
    y = y if scale is None else y * scale
    y = y if bias is None else y + bias
    y = y if residual is None or given["residual_last"] else y + residual
    y = _ACTIVATIONS[given["activation"]](y, given["alpha"], given["beta"])
    return y + residual if residual is not None and given["residual_last"] else y


def _error_size(
    is_transposed: bool,
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    gate: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape,
    groups: int,
    input_slope: float,
    activation: str,
) -> Tensor:
    """The activations that pass through 0.5 round beside that."""
    size = out.shape[1:3] if is_transposed else None
    given: dict[str, Any] = {"input_slope": 1, "activation": "none", "alpha": 0, "beta": 0}
    given["residual_last"] = False
    given |= zip((*_GEOMETRY, "size"), (stride, padding, dilation, groups, size), strict=True)
    operands = x * max(abs(input_slope), 1), weight, gate, scale, bias, residual
    planes = convolution.winograd_size(
        lambda *terms: _conv(*terms, **given).permute_dims(TO_FIRST), *operands
    )
    return planes.permute_dims(TO_LAST) + ("sigmoid" in activation)


def _convolution_op(caller: str, is_transposed: bool, terms: Any) -> Callable[[Function], Function]:
    size = partial(_error_size, is_transposed)
    return op(
        rules.FLOAT,
        partial(_conv_shape, caller),
        partial(_conv_samples, is_transposed),
        usual_shape="convolution_nhwc",
        decomposition=in_float32(_conv),
        run_time=["size"] if is_transposed else [],
        fused=True,
        method=False,
        accuracy=accuracy.Accuracy(chain=math.inf, size=size, terms=terms),
    )


@_convolution_op(
    "fused_conv_nhwc",
    False,
    lambda x, weight, *_: math.prod(weight[1:]),
)
def fused_conv_nhwc(
    x: Tensor,
    weight: Tensor,
    gate: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
    input_slope: float = 1.0,
    activation: ConvActivation = "none",
    alpha: float = 0.0,
    beta: float = 0.0,
    residual_last: bool = False,
) -> Tensor:
    """Return `activation(conv2d(leaky(x) * gate, weight) * scale + bias + residual)`, for images
    of shape (N, H, W, C). With `residual_last`, the residual is added after the activation.

    The weight and the geometry are `conv2d`'s. `leaky` multiplies what is not above 0 by
    `input_slope`. `gate` has shape (N, 1, 1, C), `scale` and `bias` have an element for each
    filter, and `residual` has the result's shape. `alpha` and `beta` are the bounds of "clip", and
    the slope and the offset of "hardsigmoid"; `alpha` is the slope of "leaky_relu".
    Its rounding errors may be relative to the terms of results up to three pixels away.

    >>> x, weight = ol.asarray([[[[1.0, -2], [3, 4]]]]), ol.asarray([[[[1.0]], [[2]]]])
    >>> given = None, None, ol.asarray([1.0]), None, (1, 1), (0, 0, 0, 0), (1, 1), 1
    >>> fused_conv_nhwc(x, weight, *given, activation="clip", alpha=0, beta=6).tolist()
    [[[[0.0], [6.0]]]]
    >>> fused_conv_nhwc(x, weight, *given, input_slope=0.25).tolist()
    [[[[1.0], [12.0]]]]
    """


@_convolution_op(
    "fused_conv_transpose_nhwc",
    True,
    lambda x, weight, *_: weight[0] * weight[2] * weight[3],
)
def fused_conv_transpose_nhwc(
    x: Tensor,
    weight: Tensor,
    gate: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    size: Ints,
    stride: Ints,
    padding: Ints | None,
    dilation: Ints,
    groups: int,
    input_slope: float = 1.0,
    activation: ConvActivation = "none",
    alpha: float = 0.0,
    beta: float = 0.0,
    residual_last: bool = False,
) -> Tensor:
    """As `fused_conv_nhwc`, around `conv2d_input_grad`. `size` is the result's height and width.

    >>> x, weight = ol.asarray([[[[1.0], [10]]]]), ol.asarray([[[[1.0, -2, 3]]]])
    >>> given = None, None, None, None, (1, 5), (1, 2), (0, 0, 0, 0), (1, 1), 1
    >>> fused_conv_transpose_nhwc(x, weight, *given, activation="relu").flatten().tolist()
    [1.0, 0.0, 13.0, 0.0, 30.0]
    """


def _pool_op(
    caller: str, planar: Any, samples: Any, rounding: accuracy.Accuracy
) -> Callable[[Function], Function]:
    def shape(x: Shape, **geometry: Any) -> Shape:
        return _last(pooling.pooled_shape(caller, _first(caller, x), **geometry))

    def moved_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        return (call(make(_last(x)), **geometry) for x, _, geometry in samples(shape))

    def decomposition(x: Tensor, **geometry: Any) -> Any:
        return planar(x.permute_dims(TO_FIRST), **geometry).permute_dims(TO_LAST).clone()

    return op(
        rules.FLOAT,
        shape,
        moved_samples,
        decomposition=decomposition,
        fused=True,
        method=False,
        accuracy=rounding,
    )


@_pool_op("max_pool_nhwc", pooling._max_pool2d, pooling.sample_pools, accuracy.SELECTED)
def max_pool_nhwc(
    x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints | None, ceil_mode: bool
) -> Tensor:
    """As the op `max_pool2d`, for images of shape (N, H, W, C).

    >>> x = ol.asarray([[[[1.0, 8], [3, 4], [5, 0]]]])
    >>> max_pool_nhwc(x, (1, 2), (1, 1), (0, 0, 0, 0), False).tolist()
    [[[[3.0, 8.0], [5.0, 4.0]]]]
    """


@_pool_op("avg_pool_nhwc", pooling._avg_pool2d, pooling.sample_averages, accuracy.SUMMED)
def avg_pool_nhwc(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints | None,
    ceil_mode: bool,
    exclusive: bool,
    divisor: float | None,
) -> Tensor:
    """As the op `avg_pool2d`, for images of shape (N, H, W, C).

    >>> x = ol.asarray([[[[1.0, 8], [3, 4], [5, 0]]]])
    >>> avg_pool_nhwc(x, (1, 2), (1, 1), (0, 0, 0, 0), False, True, None).tolist()
    [[[[2.0, 6.0], [4.0, 2.0]]]]
    """
