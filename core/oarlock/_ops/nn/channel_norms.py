"""Normalising each sample by itself: over groups of channels, single ones, or their neighbours."""

import math

from oarlock._base.arguments import checked_count, require_choice
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import is_open, shown
from oarlock._native import Tensor
from oarlock._ops.creation.filled import ones, zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.nn.basic import layer_norm
from oarlock._ops.nn.batch_norm import (
    _batch_norm,
    checked_channels,
    require_running,
    update_running,
)
from oarlock._ops.nn.layouts import ALL_FORMATS, CHANNELS_LAST, restored
from oarlock._ops.nn.pooling import _avg_pool2d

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


def _by_groups(
    x: Tensor, groups: int, epsilon: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    batch, channels, *lengths = x.shape
    size = channels // groups * math.prod(lengths)
    y = layer_norm(x.reshape(batch, groups, size), [size], epsilon=epsilon).reshape(x.shape)
    if weight is None and bias is None:
        return y
    # It scales and shifts in one pass.
    return _batch_norm(y, zeros(channels, y.dtype), ones(channels, y.dtype), weight, bias, 0.0)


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
            latest = rows.mean((0, 2)), rows.var(2).mean(0)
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
