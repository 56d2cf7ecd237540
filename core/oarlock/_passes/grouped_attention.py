"""Rules for `fused_grouped_attention`. What `fused_attention` does as well is left to that op."""

import math
from collections.abc import Iterator
from typing import Any

from oarlock._base.dtypes import bfloat16, float16, float32
from oarlock._declare.catalog import OPS
from oarlock._graph.ir import Node, Value, ValueKind
from oarlock._graph.lengths import always_broadcasts
from oarlock._ops.fused.grouped_attention import fused_grouped_attention
from oarlock._passes import attention_masks as masks
from oarlock._passes.attention_operands import Operand
from oarlock._passes.fusions import is_moderate
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock._passes.matching import (
    AnyNumber,
    AnyTensor,
    Match,
    Pattern,
    Source,
    call,
    is_on_last_axis,
)
from oarlock._passes.rewriting import Emitter, Rule, RuleKind


class _Element(Pattern):
    """A number below infinity, or a constant that has just that."""

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        number = masks.element_in(given, match.source)
        if number is not None and number < math.inf:
            yield match.binding(self, number)


def _order(rank: int, swaps_last: bool, swaps_heads: bool) -> list[int]:
    *batch, heads, tokens, width = range(rank)
    tokens, width = (width, tokens) if swaps_last else (tokens, width)
    return [*batch, tokens, heads, width] if swaps_heads else [*batch, heads, tokens, width]


def _swaps_heads(node: Node) -> bool:
    axes = axes_of(node)
    return len(axes) >= 3 and axes == _order(len(axes), False, True)


def _maybe_cast(value: Pattern) -> Pattern:
    """Half-precision code takes its softmax in float32."""
    return call("astype", value, when=lambda node: node.output.dtype.kind == "float") | value


def _is_plain_product(node: Node) -> bool:
    return not node.arguments["transpose_x"]


_query = Operand(may_be_scaled=True, is_cached=False)
_key = Operand(may_be_scaled=True, is_cached=True)
_value = Operand(may_be_scaled=False, is_cached=True)
_mask, _shown, _hidden, _blind = (AnyTensor() for _ in range(4))
_multiplier, _divisor, _cap, _cap_divisor = (AnyNumber(is_moderate) for _ in range(4))
_fill, _zero = _Element(), _Element()

_product = call("matmul", _query, _key, when=_is_plain_product)
_wide = _maybe_cast(_product)
_scaled = _wide * _multiplier | _wide / _divisor | _wide
_capped = _maybe_cast(call("tanh", _scaled / _cap_divisor) * _cap | _scaled)
_biased = _capped + _mask | _capped
_masked = call("where", _shown, _biased, _fill) | call("where", _hidden, _fill, _biased) | _biased
_softmax = _maybe_cast(call("softmax", _maybe_cast(_masked), when=is_on_last_axis))
_weights = call("where", call("isnan", _softmax), _zero, _softmax) | _softmax
_spelled_out = call("matmul", _weights, _value, when=_is_plain_product)
# As `scaled_dot_product_attention` records it.
_whole = call("fused_attention", _query, _key, _value)
_attended = _spelled_out | call("where", _blind, _zero, _whole) | _whole
_tokens_first = call(PERMUTATIONS, _attended, when=_swaps_heads)


def _before_blind_rows(mask: Any, is_blind: Value, source: Source) -> Value | None:
    """Return `m`, if the mask is `where(is_blind, 0, m)` and that says which rows `m` hides."""
    nodes = [masks.steady_node(value, source) for value in (mask, is_blind)]
    nodes.append(nodes[1] and masks.steady_node(nodes[1].arguments.get("x"), source))
    if [node and node.op.name for node in nodes] != ["where", "all", "equal"]:
        return None
    (condition, zero, inner), (_, axis, keeps), (compared, lowest) = (
        node.arguments.values() for node in nodes if node
    )
    numbers = source.number_in(zero), source.number_in(lowest)
    is_same = condition is is_blind and compared is inner and numbers == (0, -math.inf)
    return inner if is_same and keeps and axis in (-1, (-1,), [-1]) else None


def _settings(match: Match) -> dict[str, Any] | None:
    """Return the op's attributes and its additive mask."""
    if match[_zero] not in (None, 0) or match[_cap] != match[_cap_divisor]:
        return None
    scale = match[_query].factor * match[_key].factor
    if (whole := match.node(_whole)) is None:
        return {
            "mask": match[_mask],
            "scale": scale * (match[_multiplier] or 1) / (match[_divisor] or 1),
            "softcap": abs(match[_cap] or 0.0),
            "fill": -math.inf if match[_fill] is None else match[_fill],
            "zero_rows": "none" if match[_zero] is None else "nan",
        }
    if type(whole.arguments["scale"]) is Value:
        return None
    given = {"mask": whole.arguments["mask"], "scale": scale * whole.arguments["scale"]}
    if match[_blind] is None:
        return given
    mask = _before_blind_rows(given["mask"], match[_blind], match.source)
    return None if mask is None else given | {"mask": mask, "zero_rows": "hidden"}


def _with_masks(given: dict[str, Any], match: Match, emit: Emitter, keys: Any) -> bool:
    """Put in the bounds or the mask for any condition. Return whether the op can say that."""
    source, mask, fill = match.source, given["mask"], given.get("fill", -math.inf)
    condition, shows = match[_shown] or match[_hidden], match[_shown] is not None
    if condition is None and mask is not None and (found := masks.condition_of(mask, source)):
        given |= (bounds := masks.bounds_of(*found, keys, source, emit)) or {}
        given["mask"] = None if bounds else mask
    elif condition is not None:
        if fill == -math.inf and (bounds := masks.bounds_of(condition, shows, keys, source, emit)):
            given |= bounds
        elif mask is not None and fill != -math.inf:  # It would fill what that mask hides too.
            return False
        else:
            added = mask or emit.scalar(0.0, match[_query].value.dtype)
            x, y = (added, -math.inf) if shows else (-math.inf, added)
            given["mask"] = emit(OPS["where"].function, condition=condition, x=x, y=y)
    return True


def _always_fits(query: Value, key: Value, value: Value, others: list[Any], heads: int) -> bool:
    """Whether the op takes these in every run. `heads` is their axis, -3 or -2."""
    q, k, v = (item.shape or () for item in (query, key, value))
    scores = (*q[:-3], q[heads], q[-5 - heads], k[-5 - heads])
    return (
        (*q[:-3], q[-1]) == (*k[:-3], k[-1])
        and k[:-1] == v[:-1]
        and isinstance(q[heads], int)
        and isinstance(k[heads], int)
        and all(always_broadcasts(item.shape, scores) for item in others)
    )


def _takes_dtypes(query: Value, key: Value, value: Value, mask: Value | None, match: Match) -> bool:
    dtype = query.dtype
    casts = (node.output.dtype for node in match.nodes if node.op.name == "astype")
    cached = (dtype, float16, bfloat16) if dtype is float32 else (dtype,)
    return (
        dtype.kind == "float"
        and key.dtype in cached
        and value.dtype in cached
        and (mask is None or mask.dtype is dtype)
        # A cast to a narrower dtype would round on purpose.
        and all(item is dtype or item.itemsize > dtype.itemsize for item in casts)
    )


def _grouped_attention(match: Match, emit: Emitter) -> Value | None:
    heads_first = match[_tokens_first] is None
    # Eager code would see a view with other strides.
    if not heads_first and match.source.is_exposed(emit.root.output):
        return None
    origins = [match[item] for item in (_query, _key, _value)]
    rank = len(origins[0].axes)
    if (given := _settings(match)) is None or any(len(item.axes) != rank for item in origins):
        return None
    if any(item.heads not in (1, origins[0].heads) for item in origins):
        return None  # The op would take any divisor, and the products would not.
    flips = [False, False, False]
    if (product := match.node(_product)) is not None:
        flips[1:] = (
            not product.arguments["transpose_y"],
            match.node(_spelled_out).arguments["transpose_y"],
        )
    query, key, value = (
        item.arranged(emit, _order(rank, flip, not heads_first))
        for item, flip in zip(origins, flips, strict=True)
    )
    heads, key_shape = -3 if heads_first else -2, key.shape or ()
    if not _with_masks(given, match, emit, key_shape[-5 - heads]):
        return None
    bounds = [given[name] for name in ("first_key", "last_key") if name in given]
    is_wider = (
        not heads_first
        or bounds
        or any(item.saves_work for item in origins)
        or key_shape[heads] == 1 != (query.shape or ())[heads]
        or any(node.op.name in ("astype", "tanh", "where") for node in match.nodes)
    )
    others = [item for item in (given["mask"], *bounds) if item is not None]
    if not is_wider or any(type(x) is not Value or x.kind is not ValueKind.TENSOR for x in others):
        return None
    if not _takes_dtypes(query, key, value, given["mask"], match):
        return None
    emit.takes_all_lengths = _always_fits(query, key, value, others, heads)
    operands = {"query": query, "key": key, "value": value}
    return emit(fused_grouped_attention, **operands, **given, heads_first=heads_first)


GROUPED_ATTENTION = Rule(_tokens_first | _attended, _grouped_attention, RuleKind.MIXED_FUSION)
