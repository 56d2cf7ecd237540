"""The operators that ONNX Runtime's quantisers write."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.quantized.few_bits import GROUP_MULTIPLE, quantized_linear, unpacked
from oarlock._ops.quantized.integers import centred
from oarlock._ops.shape.lengths import with_shape
from oarlock.nn import functional as F
from oarlock.onnx._dtypes import ELEMENT_TYPES
from oarlock.onnx._lengths import ceiling_quotient
from oarlock.onnx._operators import pooling, quantized
from oarlock.onnx._operators.common import Flag, as_matrix, axis_of, in_dtype
from oarlock.onnx._operators.elementwise import leaky_relu
from oarlock.onnx._operators.microsoft import embed_layer_normalization, microsoft, plus
from oarlock.onnx._operators.quantized import dequantize_linear, matmul_integer, rounded
from oarlock.onnx._registry import forwarding_to
from oarlock.onnx._values import Fixed

_Bits: TypeAlias = Literal[2, 4, 8]

microsoft("QuantizeLinear")(quantized.quantize_linear)
microsoft("DequantizeLinear")(dequantize_linear)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Fixed,
    b_scale: Fixed,
    a_zero_point: Fixed | None = None,
    b_zero_point: Fixed | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = in_dtype(matmul_integer(a, b, a_zero_point, b_zero_point), ol.float32)
    return plus(in_dtype(sums * (a_scale * b_scale), a_scale.dtype), bias)


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Fixed,
    b_zero_point: Fixed | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = quantized.dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@microsoft("QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Fixed,
    a_zero_point: Fixed,
    b: Tensor,
    b_scale: Fixed,
    b_zero_point: Fixed,
    c: Tensor | None = None,
    y_scale: Fixed | None = None,
    y_zero_point: Fixed | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    sums = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero_point, b_zero_point)
    sums, scale = in_dtype(plus(sums, c), ol.float32), a_scale * b_scale * alpha
    return sums * scale if y_scale is None else rounded(sums * (scale / y_scale), y_zero_point)


@microsoft("QEmbedLayerNormalization")
def quantized_embedding(
    ids: Tensor, segment_ids: Tensor | None, *others: Fixed, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor]:
    """`others` are five quantised operands, the mask, five scales and five zero points."""
    triples = zip(others[:5], others[6:11], others[11:], strict=True)
    tables: Any = [None if x is None else dequantize_linear(x, *rest) for x, *rest in triples]
    operands: Any = ids, segment_ids, *tables, others[5]
    return embed_layer_normalization(*operands, epsilon=epsilon)[:2]


def _unpacked(x: Tensor, bits: int, count: Any) -> Tensor:
    return unpacked(x, bits, x.dtype)[..., :count]


@microsoft("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Fixed,
    zero_points: Fixed | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    bits: _Bits = 4,
    block_size: int,
    accuracy_level: int = 0,  # The least precision that will do for `a`: 0 and 1 are float32.
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    blocks, dtype = ceiling_quotient(K, block_size), scales.dtype
    are_codes = zero_points is None or zero_points.dtype is ol.uint8
    if zero_points is not None and are_codes:
        zero_points = _unpacked(ol.reshape(zero_points, [N, -1]), bits, blocks)
    if are_codes and g_idx is None and block_size % GROUP_MULTIPLE == 0:
        a = with_shape("MatMulNBits", "A", a, [*a.shape[:-1], K])
        groups = [ol.reshape(b, [N, blocks, block_size * bits // 8])]
        others = ol.reshape(scales, [N, blocks]), zero_points, bias
        return quantized_linear(a, groups, *others, bits=bits, rounds_x=accuracy_level > 1)
    if zero_points is None:
        zero_points = ol.full([N, blocks], 2 ** (bits - 1), dtype)
    codes = _unpacked(ol.reshape(b, [N, -1]), bits, blocks * block_size)
    if g_idx is None:
        codes, settings = ol.reshape(codes, [N, blocks, block_size]), lambda x: x[..., None]
    else:
        codes, settings = codes[:, :K], lambda x: ol.take(x, g_idx[:K], 1)
    zero, scale = (settings(ol.reshape(item, [N, blocks])) for item in (zero_points, scales))  # type: ignore[no-untyped-call]
    weight = ol.flatten(centred(codes, zero, dtype) * scale, 1)[:, :K]
    return F.linear(a, weight.mT, bias)


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    x: Tensor,
    indices: Tensor,
    scales: Fixed,
    zero_points: Fixed | None = None,
    *,
    bits: _Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    is_narrow: bool = False,
) -> Tensor:
    """An index that is out of range gives zeros."""
    axis, blocked = axis_of(x, gather_axis), axis_of(x, quantize_axis)
    length, is_packed = x.shape[axis], not is_narrow
    is_valid = (indices >= -length) & (indices < length)
    places = ol.flatten(ol.where(is_valid, indices, 0))

    def gathered(table: Tensor) -> Tensor:
        return table if axis == blocked else ol.take(table, places, axis)

    codes, scales = gathered(x), gathered(scales)
    zero = None if zero_points is None else gathered(zero_points)
    if is_packed:
        codes = _unpacked(codes, bits, None)
        middle = ol.full((), 2 ** (bits - 1), ol.uint8)
        zero = middle if zero is None else _unpacked(zero, bits, scales.shape[-1])
    y = dequantize_linear(codes, scales, zero, axis=blocked, block_size=block_size)
    y = ol.take(y, places, axis) if axis == blocked else y
    y = ol.reshape(y, [*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]])
    return ol.where(is_valid[(..., *[None] * (x.ndim - 1 - axis))], y, 0)


def _requantized(y: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor) -> Tensor:
    return quantized.quantize_linear(y, scale, zero_point, output_dtype=ELEMENT_TYPES[like.dtype])


def _add_binary(name: str, function: Callable[..., Tensor]) -> None:
    @microsoft(name)
    def binary(
        a: Tensor,
        a_scale: Fixed,
        a_zero_point: Fixed | None,
        b: Tensor,
        b_scale: Fixed,
        b_zero_point: Fixed | None,
        scale: Fixed,
        zero_point: Fixed | None = None,
    ) -> Tensor:
        first, second = (
            dequantize_linear(a, a_scale, a_zero_point),
            dequantize_linear(b, b_scale, b_zero_point),
        )
        return _requantized(function(first, second), scale, zero_point, a)


def _add_unary(name: str, function: Callable[..., Tensor]) -> None:
    """`function` takes the operator's attributes, and the floats."""

    def unary(
        x: Tensor,
        x_scale: Fixed,
        x_zero_point: Fixed | None,
        scale: Fixed,
        zero_point: Fixed | None = None,
        **attributes: Any,
    ) -> Tensor:
        y = function(dequantize_linear(x, x_scale, x_zero_point), **attributes)
        return _requantized(y, scale, zero_point, x)

    microsoft(name)(forwarding_to(function)(unary))


def _global_mean(x: Tensor, *, channels_last: Literal[0] = 0) -> Tensor:
    return pooling.global_average_pool(x)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    if opset >= 13:
        return F.softmax(x, axis)
    return ol.reshape(F.softmax(as_matrix(x, axis_of(x, axis))), x.shape)


_add_binary("QLinearAdd", ol.add)
_add_binary("QLinearMul", ol.multiply)
_add_unary("QLinearSigmoid", lambda x: ol.sigmoid(x))
_add_unary("QLinearLeakyRelu", leaky_relu)
_add_unary("QLinearAveragePool", pooling.average_pool)
_add_unary("QLinearGlobalAveragePool", _global_mean)
_add_unary("QLinearSoftmax", _softmax)


@microsoft("QLinearConcat")
def quantized_concat(scale: Fixed, zero_point: Fixed, *triples: Fixed, axis: int) -> Tensor:
    parts = [dequantize_linear(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _requantized(ol.concat(parts, axis), scale, zero_point, zero_point)
