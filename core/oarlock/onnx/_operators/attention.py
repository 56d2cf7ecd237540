"""Attention and rotary embedding. Here, operands are (batch, heads, length, width)."""

import math
from typing import Any, Literal

import oarlock as ol
from oarlock._declare.shapes import is_known_as, is_open
from oarlock._native import Tensor
from oarlock._ops.fused.rotary import fused_rotary
from oarlock._ops.nn.padding import padded
from oarlock._ops.shape.lengths import with_shape
from oarlock.nn import functional as F
from oarlock.onnx._dtypes import DTYPES
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import ElementType, Fixed


def split_heads(x: Tensor, heads: int) -> Tensor:
    batch, length, features = x.shape
    return ol.moveaxis(ol.reshape(x, [batch, length, heads, features // heads]), 2, 1)


def merge_heads(x: Tensor) -> Tensor:
    return ol.flatten(ol.moveaxis(x, 1, 2), 2)


def after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else ol.concat([past, new], 2)


def as_bias(is_shown: Tensor, dtype: Any, hidden: float = -math.inf) -> Tensor:
    return ol.where(is_shown, ol.zeros((), dtype), hidden)


def attend(
    query: Tensor, key: Tensor, value: Tensor, biases: list[Tensor], scale: float | None
) -> Tensor:
    """A head of keys may serve several of queries. A query that sees no key gives zeros."""
    bias = sum(biases[1:], biases[0]) if biases else None
    query, key, value = (ol.moveaxis(item, 1, 2) for item in (query, key, value))
    y = F.scaled_dot_product_attention(query, key, value, bias, scale=scale or None)
    return ol.moveaxis(y, 2, 1)


@built_in("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: ElementType = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> Any:
    is_windowed = max(left_window_size, right_window_size) >= 0 or nonpad_kv_seqlen is not None
    is_rounded = q.dtype.itemsize < 4 or DTYPES.get(softmax_precision, q.dtype) is not q.dtype
    has_open_heads = any(map(is_open, [*q.shape[1::2], k.shape[1]] if q.ndim == 4 else q.shape[2:]))
    if outputs > 3 or softcap or scale == 0 or is_windowed or is_rounded or has_open_heads:
        return NotImplemented
    if is_merged := q.ndim == 3:
        q, k, v = (
            split_heads(q, q_num_heads),
            split_heads(k, kv_num_heads),
            split_heads(v, kv_num_heads),
        )
    keys, values, biases = after(past_key, k), after(past_value, v), []
    if mask is not None:
        bias = as_bias(mask, q.dtype) if mask.dtype is ol.bool else in_dtype(mask, q.dtype)
        missing = [(0, keys.shape[2] - bias.shape[-1])]
        biases.append(padded("Attention", bias, missing, bias.ndim - 1, value=-math.inf))
    if is_causal:
        positions = ol.arange(q.shape[2])[:, None] + (keys.shape[2] - k.shape[2])
        biases.append(as_bias(ol.arange(keys.shape[2]) <= positions, q.dtype))
    y = attend(q, keys, values, biases, scale)
    return merge_heads(y) if is_merged else y, keys, values


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """The tables are (batch, length, pairs). The rest of a head stays as it is."""
    width = 2 * cos.shape[-1]
    cos, sin = (ol.repeat(t, 2, -1) if interleaved else ol.concat([t, t], -1) for t in (cos, sin))
    y = fused_rotary(x[..., :width], cos[:, None], sin[:, None], bool(interleaved))
    return y if is_known_as(x.shape[-1] - width, 0) else ol.concat([y, x[..., width:]], -1)


@built_in("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Fixed,
    sin: Fixed,
    position_ids: Tensor | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    if position_ids is not None:
        cos, sin = ol.take(cos, position_ids, 0), ol.take(sin, position_ids, 0)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = (
        with_shape("RotaryEmbedding", "each cache", t[..., :pairs], [*t.shape[:2], pairs])
        for t in (cos, sin)
    )
    y = rotated(heads, cos, sin, interleaved)
    return merge_heads(y) if x.ndim == 3 else y
