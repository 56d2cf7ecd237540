"""ONNX Runtime's attention operators."""

from collections.abc import Sequence
from typing import Any, Literal

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.nn.padding import padded
from oarlock.nn import functional as F
from oarlock.onnx._lengths import larger
from oarlock.onnx._operators import attention as standard
from oarlock.onnx._operators.attention import after, as_bias, attend, merge_heads, split_heads
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._operators.indexing import tensor_scatter
from oarlock.onnx._operators.microsoft import microsoft, plus
from oarlock.onnx._operators.microsoft_quantized import matmul_integer_to_float
from oarlock.onnx._registry import forwarding_to
from oarlock.onnx._values import Fixed, Number


def _shown_keys(mask: Tensor, batch: Any, keys: Any) -> Tensor:
    """A mask has flags for keys or for pairs, or each sequence's end and perhaps its start."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim != 1:
        raise ValueError(f"a mask must have 1, 2 or 3 axes, got shape {mask.shape}")
    bounds = ol.reshape(in_dtype(mask, ol.int64), [-1, batch, 1, 1, 1])
    positions, starts = ol.arange(keys), ol.sum(bounds[1:], 0)
    return (positions < bounds[0]) & (positions >= starts)


def _attended(
    heads: Sequence[Tensor],
    pasts: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float | None = None,
    unidirectional: Flag = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the result, and the keys and the values with their pasts."""
    query, key, value = heads
    keys, values = after(pasts[0], key), after(pasts[1], value)
    (batch, _, length, _), total = query.shape, keys.shape[2]
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(as_bias(_shown_keys(mask, batch, total), query.dtype, mask_filter_value))
    if unidirectional:
        positions = ol.arange(length)[:, None] + (total - key.shape[2])
        biases.append(as_bias((ol.arange(total) <= positions) | (length == 1), query.dtype))
    return merge_heads(attend(query, keys, values, biases, scale)), keys, values


def _self_attention(
    projected: Tensor,
    sizes: Sequence[int] | None,
    heads: int,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    outputs: int,
    **settings: Any,
) -> tuple[Tensor, ...]:
    parts = [split_heads(part, heads) for part in ol.split(projected, sizes or 3, 2)]
    y, *present = _attended(
        parts, [None, None] if past is None else ol.unstack(past), mask, bias, **settings
    )
    return (y,) if outputs == 1 else (y, ol.stack(present))


@microsoft("Attention")
@forwarding_to(_attended)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] | None = None,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    outputs: int,
    **settings: Any,
) -> tuple[Tensor, ...]:
    return _self_attention(
        F.linear(x, weights, bias),
        qkv_hidden_sizes,
        num_heads,
        mask,
        past,
        attention_bias,
        outputs,
        **settings,
    )


@microsoft("QAttention")
@forwarding_to(_attended)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Fixed,
    weights_scale: Fixed,
    mask: Tensor | None = None,
    x_zero_point: Fixed | None = None,
    weights_zero_point: Fixed | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    outputs: int,
    **settings: Any,
) -> tuple[Tensor, ...]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weights_scale, x_zero_point, weights_zero_point, bias
    )
    return _self_attention(projected, None, num_heads, mask, past, None, outputs, **settings)


@microsoft("MultiHeadAttention")
@forwarding_to(_attended)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    num_heads: int,
    **settings: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    given = [item for item in (query, key, value) if item is not None]
    if given[-1].ndim == 5:  # The last operands are packed, as (batch, length, heads, part, width).
        given[-1:] = (ol.flatten(part, 2) for part in ol.unstack(given[-1], 3))
    heads, start = [], 0
    for x in given:
        width = x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3]
        own = None if bias is None else bias[start : start + width]
        # Keys and values that are split already come from a cache, and have had their bias.
        heads.append(split_heads(plus(x, own), num_heads) if x.ndim == 3 else x)
        start += width
    return _attended(heads, [past_key, past_value], mask, attention_bias, **settings)


@microsoft("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Fixed,
    sin: Fixed,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: Literal[0] = 0,
    scale: Literal[1] = 1,
) -> Tensor:
    """One position alone is that of the first token."""
    if position_ids.ndim < 2:
        position_ids = (ol.reshape(position_ids, []) + ol.arange(x.shape[-2]))[None]
    return standard.rotary_embedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _cached(past: Tensor | None, new: Tensor, starts: Tensor, total: Any) -> Tensor:
    """Return the cache with the new rows after each sequence's own, and zeros after those."""
    past = new[:, :, :0] if past is None else past
    kept = ol.where(ol.arange(past.shape[2])[:, None] < starts[:, None, None, None], past, 0)
    room = padded("GroupQueryAttention", kept, [(0, larger(total - past.shape[2], 0))])
    return tensor_scatter(room, new, starts)


@microsoft("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Number,
    cos: Fixed | None = None,
    sin: Fixed | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: Flag = 0,
    local_window_size: int = -1,
    qk_output: Literal[0] = 0,
    rotary_interleaved: Flag = 0,
    scale: float | None = None,
    smooth_softmax: Literal[0, -1] = 0,
    softcap: Literal[0] = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        q, k, v = ol.split(split_heads(query, sum(counts)), counts, 1)
    else:
        q, k, v = map(split_heads, (query, key, value), counts)
    length, ends = q.shape[2], in_dtype(ol.flatten(last_positions), ol.int64) + 1
    # A first prompt is the whole of the sequences, which may be padded on the right.
    starts = (ends - length) * (total != length)
    positions = starts[:, None] + ol.arange(length)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        at = positions if position_ids is None else position_ids
        tables = ol.take(cos, at, 0), ol.take(sin, at, 0)
        q, k = (standard.rotated(item, *tables, rotary_interleaved) for item in (q, k))
    keys, values = _cached(past_key, k, starts, total), _cached(past_value, v, starts, total)
    distances = positions[:, None, :, None] - ol.arange(total)
    is_shown = (distances >= 0) & (ol.arange(total) < ends[:, None, None, None])
    if local_window_size >= 0:
        is_shown = is_shown & (distances < local_window_size)
    biases = [as_bias(is_shown, q.dtype), *([] if attention_bias is None else [attention_bias])]
    y = attend(q, keys[:, :, :total], values[:, :, :total], biases, scale)
    return merge_heads(y), keys, values
