"""Norms."""

import math
from typing import Any, Literal

import oarlock as ol
from oarlock._declare.shapes import is_open, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.nn import functional as F
from oarlock.onnx._dtypes import DTYPES
from oarlock.onnx._operators.common import Flag, axis_of, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import ElementType, Fixed


def _in_precision(x: Tensor, stash_type: int) -> Tensor:
    """Our norms take their statistics in float32 at least."""
    return in_dtype(x, ol.float64) if DTYPES[stash_type] is ol.float64 else x


def _normalised(
    x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float, centres: bool
) -> Tensor:
    shape, given = x.shape[axis:], [scale] if bias is None else [scale, bias]
    if any(map(is_open, shape)) or any(shown(item.shape) != shape for item in given):
        mean, inverse = statistics(x, axis, epsilon, centres)
        y = in_dtype((x - mean) * inverse, x.dtype) * scale
        return y if bias is None else y + bias
    if centres:
        return F.layer_norm(x, shape, scale, bias, epsilon)
    y = F.rms_norm(x, shape, scale, epsilon)
    return y if bias is None else y + bias


def statistics(x: Tensor, axis: int, epsilon: float, centres: bool) -> tuple[Tensor, Tensor]:
    """Return the mean of the axes from `axis` on, or 0, and the inverse of their deviation."""
    wide, axes = at_least_float32(x), tuple(range(axis, x.ndim))
    mean = ol.mean(wide, axes, True)
    mean = mean if centres else ol.zeros_like(mean)
    return mean, ol.rsqrt(ol.mean(ol.square(wide - mean), axes, True) + epsilon)


@built_in("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: ElementType = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    axis, wide = axis_of(x, axis), _in_precision(x, stash_type)
    y = in_dtype(_normalised(wide, scale, bias, axis, epsilon, True), ol.result_type(x, scale))
    others = statistics(wide, axis, epsilon, True) if outputs > 1 else ()
    return y, *(in_dtype(item, stash_type) for item in others)


@built_in("RMSNormalization")
@built_in("SimplifiedLayerNormalization")  # ONNX Runtime's, which it puts in the default domain.
def rms_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: ElementType = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    axis, wide = axis_of(x, axis), _in_precision(x, stash_type)
    y = in_dtype(_normalised(wide, scale, None, axis, epsilon, False), scale.dtype)
    others = statistics(wide, axis, epsilon, False)[1:] if outputs > 1 else ()
    return y, *(in_dtype(item, stash_type) for item in others)


@built_in("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Fixed,
    variance: Fixed,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    spatial: Literal[1] = 1,
) -> tuple[Tensor, ...]:
    planar = x if 2 <= x.ndim <= 5 else ol.flatten(x, 2) if x.ndim > 5 else x[:, None]
    running: tuple[Tensor, ...] = ()
    if training_mode:
        axes, wide = (0, *range(2, planar.ndim)), at_least_float32(planar)
        latest = ol.mean(wide, axes), ol.var(wide, axes)
        pairs = zip((mean, variance), latest, strict=True)
        running = tuple(
            in_dtype(old * momentum + new * (1 - momentum), old.dtype) for old, new in pairs
        )
        mean, variance = latest
    layout = ["NC", "NCL", "NCHW", "NCDHW"][planar.ndim - 2]
    y = F.batch_norm(planar, mean, variance, scale, bias, epsilon=epsilon, data_format=layout)
    return in_dtype(y if planar is x else ol.reshape(y, x.shape), x.dtype), *running


@built_in("GroupNormalization", since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: ElementType = 1,
) -> Tensor:
    lines = ol.reshape(_in_precision(x, stash_type), [*x.shape[:2], math.prod(x.shape[2:])])
    y = F.group_norm(lines, num_groups, epsilon, scale, bias, "NCL")
    return in_dtype(ol.reshape(y, x.shape), x.dtype)


@built_in("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return group_normalization(x, scale, bias, num_groups=int(scale.shape[0]), epsilon=epsilon)


@built_in("LRN")
def local_response(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = at_least_float32(x)
    squares = ol.reshape(wide * wide, [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    padding = [(size - 1) // 2, size // 2, 0, 0]
    means = F.avg_pool2d(squares, (size, 1), 1, padding, exclusive=False)
    return in_dtype(wide / (bias + alpha * ol.reshape(means, x.shape)) ** beta, x.dtype)


@built_in("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    wide = at_least_float32(x)
    total = ol.sum(ol.abs(wide) if p == 1 else ol.square(wide), axis, keepdims=True)
    return divided_unless_zero(wide, total if p == 1 else ol.sqrt(total), x.dtype)


def divided_unless_zero(x: Tensor, norm: Tensor, dtype: Any) -> Tensor:
    return in_dtype(x / ol.where(norm == 0, 1, norm), dtype)
