"""Attention as Paddle lays it out, composed of ops."""

import math
from typing import NoReturn

from oarlock._base.places import HOST
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import cannot_follow, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.fused.attention import (
    attention_weights,
    finite_part,
    fused_attention,
    nan_unless_finite,
    shown_product,
)
from oarlock._ops.nn.activations import dropout
from oarlock._ops.shape.arrangement import repeat

_NAME = "scaled_dot_product_attention"


def _heads_first(x: Tensor) -> Tensor:
    return x.permute_dims((0, 2, 1, 3) if x.ndim == 4 else (1, 0, 2))


def _are_counts(*lengths: int) -> bool:
    return all(not is_open(length) and length > 0 for length in lengths)


def _shared_among(x: Tensor, heads: int) -> Tensor:
    """Repeat each head of keys or values for the heads of queries that share it."""
    own = x.shape[-2]
    is_shared = _are_counts(own, heads) and own != heads
    return repeat(x, heads // own, axis=-2) if is_shared else x


def _check(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    def refuse(rule: str) -> NoReturn:
        shapes = ", ".join(str(tuple(x.shape)) for x in (query, key, value))
        raise ValueError(f"{_NAME}: {rule}, got shapes {shapes}")

    if query.ndim not in (3, 4) or not query.ndim == key.ndim == value.ndim:
        refuse("query, key and value must all be (batch, length, heads, width), or lack the batch")
    heads, shared = query.shape[-2], key.shape[-2]
    if _are_counts(heads, shared) and (heads % shared if enable_gqa else heads != shared):
        rule = "a multiple of key's" if enable_gqa else "as many as key's"
        refuse(f"the heads of query must be {rule}")
    if query.dtype.kind != "float":
        raise TypeError(f"{_NAME}: query must be real floating point, got {query.dtype.name}")


def _is_known_moderate(x: Tensor) -> bool:
    """Whether no product of it overflows. A trace cannot look, and a device would have to wait."""
    return type(x) is Tensor and x.place is HOST and bool((x.detach().abs() < 1e9).all())


def _with_dropout(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, p: float
) -> Tensor:
    if mask is None or all(map(_is_known_moderate, (query, key, value))):
        return dropout(attention_weights(query, key, mask, 1), p) @ value
    # The gradients of these ops know no mask. So they get finite operands, and a query or key that
    # is not finite makes NaN of the results that it reaches afterwards.
    is_hidden = mask == -math.inf
    weights = is_hidden.where(0, attention_weights(finite_part(query), finite_part(key), mask, 1))
    of_query, of_key = nan_unless_finite(query), nan_unless_finite(key)
    return shown_product(dropout(weights, p), value + of_key, is_hidden) + of_query


@composite(method=False)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value` for each head.

    The operands and the result are `(batch, length, heads, width)`, and may lack the batch.
    `attn_mask` broadcasts to `(batch, heads, queries, keys)`; one of bool is True where a query
    may look. `is_causal`, given instead, lets query `i` see keys 0 to `i`. In `training`, the
    share `dropout_p` of the weights is dropped. `scale` defaults to `1 / sqrt(width)`. With
    `enable_gqa`, each head of `key` and `value` may serve several neighbouring heads of `query`.
    What False, minus infinity or `is_causal` hides has no effect, even if it is NaN or infinite.
    A query that may see no key gives zeros.
    """
    _check(query, key, value, enable_gqa)
    if is_causal and attn_mask is not None:
        raise ValueError(f"{_NAME}: give attn_mask or is_causal, not both")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"{_NAME}: dropout_p must be from 0 to 1, got {dropout_p}")
    if scale is None:
        if is_open(query.shape[-1]):
            raise cannot_follow(f"{_NAME}: scale must be given while the width is unknown")
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    key, value = (_heads_first(_shared_among(x, query.shape[-2])) for x in (key, value))
    query = _heads_first(query)

    mask = attn_mask
    if is_causal:
        mask = arange(query.shape[-2])[:, None] >= arange(key.shape[-2])
    if mask is not None and mask.dtype.kind == "bool":
        mask = mask.where(zeros((), query.dtype), -math.inf)

    def attend(mask: Tensor | None) -> Tensor:
        if not training or dropout_p == 0:
            return fused_attention(query, key, value, mask, scale)
        # Half precision may not hold the scores.
        result = _with_dropout(at_least_float32(query) * scale, key, value, mask, dropout_p)
        given = (item for item in (query, key, value, mask) if item is not None)
        return result.astype(result_type(*given), copy=False)

    if mask is None or is_causal:
        return _heads_first(attend(mask))
    # The softmax of a row that is hidden throughout would be 0 / 0.
    is_blind = (mask == -math.inf).all(-1, keepdims=True)
    return _heads_first(is_blind.where(0, attend(is_blind.where(0, mask))))
