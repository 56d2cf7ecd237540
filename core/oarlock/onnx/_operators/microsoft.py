"""ONNX Runtime's fused operators, which its optimisers write into models."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import oarlock as ol
from oarlock._native import Tensor
from oarlock.nn import functional as F
from oarlock.onnx._operators import normalisation
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._operators.convolution import conv
from oarlock.onnx._operators.elementwise import swish
from oarlock.onnx._operators.products import gemm
from oarlock.onnx._registry import built_in, forwarding_to

microsoft = partial(built_in, domain="com.microsoft")

_Activation = Literal["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip"]
_ACTIVATIONS: dict[str, Any] = {
    "Relu": F.relu,
    "Tanh": ol.tanh,
    "Sigmoid": ol.sigmoid,
    "LeakyRelu": F.leaky_relu,
    "HardSigmoid": F.hardsigmoid,
    "HardSwish": F.hardswish,
    "Clip": ol.clip,
}


def plus(x: Tensor, *others: Tensor | None) -> Tensor:
    return sum((item for item in others if item is not None), x)


@microsoft("Gelu")
def gelu(x: Tensor) -> Tensor:
    return F.gelu(x)


@microsoft("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@microsoft("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias), approximate=True)


@microsoft("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


def _skipped(
    total: Tensor, y: Tensor, epsilon: float, centres: bool, outputs: int
) -> tuple[Tensor, ...]:
    if outputs == 1:
        return (y,)
    mean, inverse = normalisation.statistics(total, total.ndim - 1, epsilon, centres)
    return y, mean, inverse, total


@microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> tuple[Tensor, ...]:
    total = plus(x, bias, skip)
    return _skipped(
        total, F.layer_norm(total, gamma.shape, gamma, beta, epsilon), epsilon, True, outputs
    )


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> tuple[Tensor, ...]:
    total = plus(x, bias, skip)
    return _skipped(total, F.rms_norm(total, gamma.shape, gamma, epsilon), epsilon, False, outputs)


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Flag = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    position_ids = ol.arange(ids.shape[1]) if position_ids is None else position_ids
    total = ol.take(words, ids, 0) + ol.take(positions, position_ids, 0)
    if segments is not None and segment_ids is not None:
        total = total + ol.take(segments, segment_ids, 0)
    counts = ol.zeros(ids.shape[:1]) if mask is None else ol.sum(mask == 1, 1)
    return F.layer_norm(total, gamma.shape, gamma, beta, epsilon), in_dtype(counts, ol.int32), total


@microsoft("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    a = ol.moveaxis(a, 0, -2) if transBatchA else a
    b = ol.moveaxis(b, 0, -2) if transBatchB else b
    return ol.matmul(a, b, bool(transA), bool(transB)) * alpha


@microsoft("FusedGemm")
@forwarding_to(gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: _Activation,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **product: Any,
) -> Tensor:
    y = gemm(a, b, c, **product)
    if activation == "HardSigmoid" and activation_alpha is None:
        activation_alpha = 0.2
    settings = [item for item in (activation_alpha, activation_beta) if item is not None]
    return _ACTIVATIONS[activation](y, *settings)


@microsoft("FusedConv")
@forwarding_to(conv)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: _Activation | None = None,
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    y = plus(conv(x, weight, bias, **geometry), residual)
    return y if activation is None else _ACTIVATIONS[activation](y, *activation_params)
