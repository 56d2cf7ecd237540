"""The ops on images of shape (N, H, W, C), by way of those on (N, C, H, W)."""

from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock_numpy import _elementwise, _images, _nn
from oarlock_numpy._support import Array, Kernels, np


def _planar(name: str, x: Array, *others: Any, **attributes: Any) -> Array:
    y = _images.KERNELS[name](x.transpose(0, 3, 1, 2), *others, **attributes)
    return np.ascontiguousarray(y.transpose(0, 2, 3, 1))


_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "none": lambda x, *_: x,
    "relu": lambda x, *_: np.maximum(x, 0),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "leaky_relu": lambda x, slope, _: np.where(x > 0, x, x * slope),
    "hardsigmoid": lambda x, slope, offset: np.clip(x * slope + offset, 0, 1),
    "gelu": lambda x, *_: _nn.KERNELS["gelu"](x, approximate=False),
    "gelu_tanh": lambda x, *_: _nn.KERNELS["gelu"](x, approximate=True),
}


def _convolution(
    x: Array,
    weight: Array,
    gate: Array | None,
    scale: Array | None,
    bias: Array | None,
    residual: Array | None,
    *,
    input_slope: float,
    activation: str,
    alpha: float,
    beta: float,
    residual_last: bool,
    **geometry: Any,
) -> Array:
    x = np.where(x > 0, x, x * input_slope) * (1 if gate is None else gate)
    if "size" in geometry:
        y = _planar("conv2d_input_grad", x, weight, **geometry)
    else:
        y = _planar("conv2d", x, weight, None, **geometry)
    y = y * (1 if scale is None else scale) + (0 if bias is None else bias)
    residual = 0 if residual is None else residual
    y = y if residual_last else y + residual
    if activation in _ACTIVATIONS:
        y = _ACTIVATIONS[activation](y, alpha, beta)
    else:
        y = _elementwise.KERNELS[activation](y)
    return y + residual if residual_last else y


KERNELS: Kernels = {
    "fused_conv_nhwc": _images.computed_in_double(_convolution),
    "fused_conv_transpose_nhwc": _images.computed_in_double(_convolution),
    "max_pool_nhwc": partial(_planar, "max_pool2d"),
    "avg_pool_nhwc": partial(_planar, "avg_pool2d"),
}
