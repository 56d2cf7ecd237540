"""Quantised operators. Sums of integer products are exact, as the standard has them."""

import math
from typing import Any

import oarlock as ol
from oarlock._base.dtypes import integer_range
from oarlock._declare.shapes import is_known_as
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.quantized.integers import (
    centred,
    dynamic_quantize,
    integer_linear,
    integer_product,
)
from oarlock.onnx._dtypes import DTYPES, ELEMENT_TYPES, NARROW
from oarlock.onnx._operators.common import along, axis_of, in_dtype
from oarlock.onnx._operators.convolution import conv
from oarlock.onnx._registry import built_in, forwarding_to
from oarlock.onnx._values import ElementType, Fixed


def spread(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Return a scale or a zero point so that it broadcasts to `x`.

    It is for the whole of `x`, for each slice along an axis, or for each block along it.
    """
    if is_known_as(math.prod(setting.shape), 1):
        return ol.reshape(setting, [])
    axis = axis_of(x, axis)
    if not block_size:
        return along(setting, axis, x.ndim)
    return ol.take(setting, ol.arange(x.shape[axis]) // block_size, axis)


def rounded(x: Tensor, zero_point: Tensor | None, element: int = 0) -> Tensor:
    """Return the nearest integers, moved by the zero point, in `element` or else in its dtype."""
    element = element or ELEMENT_TYPES[ol.uint8 if zero_point is None else zero_point.dtype]
    held, y = NARROW.get(element) or integer_range(DTYPES[element]), ol.round(at_least_float32(x))
    y = y if zero_point is None else y + in_dtype(zero_point, y.dtype)
    return in_dtype(ol.clip(y, held.start, held.stop - 1), element)


@built_in("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Fixed,
    zero_point: Fixed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
    precision: ElementType = 0,
    saturate: int = 1,  # It concerns the 8-bit floats alone, which are refused.
) -> Tensor:
    dtype = DTYPES.get(precision) or (scale.dtype if scale.dtype.kind == "float" else ol.float64)
    steps = in_dtype(x, dtype) / in_dtype(spread(scale, x, axis, block_size), dtype)
    zero_point = None if zero_point is None else spread(zero_point, x, axis, block_size)
    return rounded(steps, zero_point, output_dtype)


@built_in("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Fixed,
    zero_point: Fixed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
) -> Tensor:
    zero_point = None if zero_point is None else spread(zero_point, x, axis, block_size)
    y = centred(x, zero_point) * at_least_float32(spread(scale, x, axis, block_size))
    return in_dtype(y, output_dtype or scale.dtype)


@built_in("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    codes, scale, zero_point = dynamic_quantize(in_dtype(x, ol.float32))
    return codes, in_dtype(scale, x.dtype), zero_point


def for_rows(setting: Any) -> Any:
    """A vector that goes with the left operand of a product has an entry for each row."""
    if setting is None or setting.ndim != 1:
        return setting
    return setting[0] if is_known_as(setting.shape[0], 1) else setting[:, None]


@built_in("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Fixed | None = None, b_zero_point: Fixed | None = None
) -> Tensor:
    a_zero, b_zero = for_rows(a_zero_point), b_zero_point
    if b_zero is not None and b_zero.shape == (1,):
        b_zero = b_zero[0]
    pairs = (a, a_zero, 0), (b, b_zero, 1)
    is_plain = all(
        x.dtype in (ol.uint8, ol.int8)
        and (zero is None or (zero.dtype is x.dtype and zero.ndim <= rank))
        for x, zero, rank in pairs
    )
    return (integer_linear if is_plain and b.ndim == 2 else integer_product)(a, b, a_zero, b_zero)


@built_in("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Fixed,
    a_zero_point: Fixed,
    b: Tensor,
    b_scale: Fixed,
    b_zero_point: Fixed,
    y_scale: Fixed,
    y_zero_point: Fixed,
) -> Tensor:
    sums = in_dtype(matmul_integer(a, b, a_zero_point, b_zero_point), ol.float32)
    scale = at_least_float32(for_rows(a_scale)) * b_scale / for_rows(y_scale)
    return rounded(sums * scale, for_rows(y_zero_point))


@built_in("ConvInteger")
@forwarding_to(conv)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Fixed | None = None,
    w_zero_point: Fixed | None = None,
    **geometry: Any,
) -> Tensor:
    """Convolution takes no integers, and float64 holds these sums."""
    w_zero_point = None if w_zero_point is None else spread(w_zero_point, w, 0)
    operands = centred(x, x_zero_point, ol.float64), centred(w, w_zero_point, ol.float64)
    return in_dtype(ol.round(conv(*operands, **geometry)), ol.int32)


@built_in("QLinearConv")
@forwarding_to(conv)
def qlinear_conv(
    x: Tensor,
    x_scale: Fixed,
    x_zero_point: Fixed,
    w: Tensor,
    w_scale: Fixed,
    w_zero_point: Fixed,
    y_scale: Fixed,
    y_zero_point: Fixed,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **geometry)
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    scale = x_scale * spread(w_scale, sums, 1) / y_scale
    return rounded(in_dtype(sums, ol.float32) * scale, y_zero_point)
