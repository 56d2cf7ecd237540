"""Normalising each sample by itself: over groups of channels, single ones, or their neighbours."""

import math
from collections.abc import Iterable

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.gradients import passed_on
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import is_open, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.creation.filled import ones, zeros
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.nn.basic import layer_norm
from oarlock._ops.nn.batch_norm import (
    _batch_norm,
    checked_channels,
    require_running,
    update_running,
)
from oarlock._ops.nn.gradients import layer_norm_grad
from oarlock._ops.nn.layouts import ALL_FORMATS, CHANNELS_LAST, restored
from oarlock._ops.nn.pooling import _avg_pool2d
from oarlock._ops.reductions.statistics import var

__all__ = ["group_norm", "instance_norm", "local_response_norm"]


def _prepared(
    caller: str, x: Tensor, data_format: object, epsilon: float = 0, **vectors: Tensor | None
) -> Tensor:
    """Return `x` in float32 or wider, with the channels on axis 1. Any format serves any rank."""
    require_choice(caller, "data_format", data_format, *ALL_FORMATS)
    if x.dtype.kind != "float":
        raise TypeError(f"{caller}: x must be floating point, got {x.dtype.name}")
    x = x.moveaxis(-1, 1) if data_format in CHANNELS_LAST and x.ndim > 2 else x
    shapes = {name: item.shape for name, item in vectors.items() if item is not None}
    checked_channels(caller, x.shape, epsilon, **shapes)
    return at_least_float32(x)


def _finished(y: Tensor, x: Tensor, data_format: object) -> Tensor:
    return restored(y.astype(x.dtype, copy=False), data_format)


def _groups_shape(x: Shape, weight: Shape, bias: Shape, *, epsilon: float) -> Shape:
    if len(x) != 4:
        raise ValueError(f"fused_group_norm: x must have four axes, got shape {x}")
    checked_number("fused_group_norm", "epsilon", epsilon)
    for name, shape in ("weight", weight), ("bias", bias):
        require_shape("fused_group_norm", name, shape, (*x[1:3], 1))
    return x


def _groups_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) in (2, 4):
        whole = shape if len(shape) == 4 else (2, shape[0], 3, shape[1])
        yield call(make(whole), *(make((*whole[1:3], 1)) for _ in "wb"), 1e-3)


def _standardised(x: Tensor, epsilon: float) -> Tensor:
    rows = x.flatten(2)
    return layer_norm(rows, rows.shape[2:], epsilon=epsilon).reshape(x.shape)


def _input_gradient(grad: Tensor, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return layer_norm_grad((grad * weight).flatten(2), x.flatten(2), None, epsilon).reshape(x.shape)


@op(
    rules.FLOAT,
    _groups_shape,
    _groups_samples,
    decomposition=in_float32(
        lambda x, weight, bias, *, epsilon: _standardised(x, epsilon) * weight + bias
    ),
    fused=True,
    method=False,
    gradient={
        "x": _input_gradient,
        "weight": lambda grad, x, epsilon: grad * _standardised(x, epsilon),
        "bias": passed_on,
    },
    accuracy=accuracy.summed_beside(lambda weight, bias: weight.abs() + bias.abs()),
)
def fused_group_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Return `layer_norm` over the last two axes of `(batch, groups, channels, length)`, times
    `weight` and plus `bias`, which are `(groups, channels, 1)`.

    >>> weight, bias = ol.asarray([[[2.0], [3]]]), ol.asarray([[[0.0], [10]]])
    >>> fused_group_norm(ol.asarray([[[[1.0, 3], [3, 1]]]]), weight, bias, 0).tolist()
    [[[[-2.0, 2.0], [13.0, 7.0]]]]
    """


def _by_groups(
    x: Tensor, groups: int, epsilon: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    batch, channels, *lengths = x.shape
    form = groups, channels // groups, 1
    grouped = x.reshape(batch, *form[:2], math.prod(lengths))
    if weight is None and bias is None:
        return _standardised(grouped, epsilon).reshape(x.shape)
    weight = ones(form, x.dtype) if weight is None else weight.reshape(form)
    bias = zeros(form, x.dtype) if bias is None else bias.reshape(form)
    return fused_group_norm(grouped, weight, bias, epsilon).reshape(x.shape)


@composite(method=False, aliases={"x": "input", "epsilon": "eps"})
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: object = "NCHW",
) -> Tensor:
    """Return `layer_norm` of each of `num_groups` runs of channels, in each sample.

    `weight` and `bias` have an element for each channel.

    >>> F.group_norm(ol.asarray([[1.0, 3, 8, 4]]), 2, epsilon=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    wide = _prepared("group_norm", x, data_format, epsilon, weight=weight, bias=bias)
    channels = wide.shape[1]
    groups = checked_count("group_norm", "num_groups", num_groups)
    if not is_open(channels) and channels % groups:
        raise ValueError(
            f"group_norm: num_groups must divide the {channels} channels, got {groups}"
        )
    return _finished(_by_groups(wide, groups, epsilon, weight, bias), x, data_format)


@composite(method=False)
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: object = "NCHW",
) -> Tensor:
    """As `group_norm`, with a group for each channel.

    Running statistics, if given, are updated as by `batch_norm`, with the means of the samples'.
    Without `use_input_stats`, it normalises by those instead.
    """
    caller = "instance_norm"
    wide = _prepared(caller, x, data_format, eps, weight=weight, bias=bias)
    if running_mean is not None or running_var is not None or not use_input_stats:
        if running_mean is None or running_var is None:
            raise ValueError(f"{caller}: running_mean and running_var are both needed")
        require_running(caller, wide, running_mean, running_var, eps)
        if not use_input_stats:
            y = _batch_norm(wide, running_mean, running_var, weight, bias, eps)
            return _finished(y, x, data_format)
        if 0 not in shown(x.shape):
            rows = wide.detach().reshape(*wide.shape[:2], math.prod(wide.shape[2:]))
            latest = rows.mean((0, 2)), var(rows, 2).mean(0)
            update_running((running_mean, running_var), latest, momentum)
    return _finished(_by_groups(wide, wide.shape[1], eps, weight, bias), x, data_format)


@composite(method=False)
def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: object = "NCHW",
) -> Tensor:
    """Return `x / (k + alpha * m) ** beta`, with `m` the mean square of `size` channels."""
    wide = _prepared("local_response_norm", x, data_format)
    checked_count("local_response_norm", "size", size)
    squares = (wide * wide).reshape(wide.shape[0], 1, wide.shape[1], math.prod(wide.shape[2:]))
    padding = size // 2, (size - 1) // 2, 0, 0
    means = _avg_pool2d(squares, (size, 1), (1, 1), padding, False, False, None)
    return _finished(wide / (k + alpha * means.reshape(wide.shape)) ** beta, x, data_format)
