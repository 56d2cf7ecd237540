"""Rules for rotary position embedding, in the ways that it is written."""

from typing import Any

from oarlock._declare.catalog import FUNCTIONS
from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import always_broadcasts
from oarlock._passes.matching import AnyTensor, Match, Pattern, call, is_on_last_axis
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

x, cos, sin = (AnyTensor() for _ in range(3))


def _part(wanted: Any) -> Pattern:
    """`x[..., key]`, where the key selects `wanted(length)` of the last axis."""

    def selects(node: Node) -> bool:
        key, (*rows, length) = node.arguments["key"], node.operands[0].shape or (1,)
        *others, last = key if isinstance(key, tuple) and key else [key]
        return (
            len(node.operands) == 1
            and isinstance(length, int)
            and length % 2 == 0
            and type(last) is slice
            and all(item is ... or item == slice(None) for item in others)
            and (... in others or len(others) == len(rows))
            and range(length)[last] == wanted(length)
        )

    return call("getitem", x, when=selects)


def _paired(value: Pattern) -> Pattern:
    return call("expand_dims", value, when=is_on_last_axis)


def _has_shape_of_x(node: Node) -> bool:
    """For the reshape that merges the pairs."""
    if len(shape := node.operands[0].shape or ()) < 2:
        return False
    *rows, half, two = shape
    return isinstance(half, int) and node.output.shape == (*rows, half * 2) and two == 2


_low, _high = _part(lambda n: range(n // 2)), _part(lambda n: range(n // 2, n))
_even, _odd = _part(lambda n: range(0, n, 2)), _part(lambda n: range(1, n, 2))
_halves_swapped = call("concat", -_high, _low, when=is_on_last_axis)
_pairs = call("concat", _paired(-_odd), _paired(_even), when=is_on_last_axis)
_neighbours_swapped = call("reshape", _pairs, when=_has_shape_of_x)
_ROTARY = x * cos + (_halves_swapped | _neighbours_swapped) * sin


def _rotary(match: Match, emit: Emitter) -> Value:
    interleaved = match[_neighbours_swapped] is not None
    operands = {"x": match[x], "cos": match[cos], "sin": match[sin]}
    emit.takes_all_lengths = all(
        always_broadcasts(match[item].shape, match[x].shape) for item in (cos, sin)
    )
    return emit(FUNCTIONS["fused_rotary"], interleaved=interleaved, **operands)


# `a * cos - b * sin` and `b * cos + a * sin` for each pair, where the tables are half as wide.
def _turned(a: Pattern, b: Pattern) -> tuple[Pattern, Pattern]:
    return a * cos - b * sin, b * cos + a * sin


_turned_halves = call("concat", *_turned(_low, _high), when=is_on_last_axis)
_turned_pairs = call("concat", *map(_paired, _turned(_even, _odd)), when=is_on_last_axis)
_turned_neighbours = call("reshape", _turned_pairs, when=_has_shape_of_x)


def _rotary_of_pairs(match: Match, emit: Emitter) -> Value | None:
    interleaved, width = match[_turned_neighbours] is not None, match[x].shape[-1]
    if any(match[item].shape[-1:] != (width // 2,) for item in (cos, sin)):
        return None

    def doubled(table: Value) -> Value:
        if not interleaved:
            return emit(FUNCTIONS["concat"], arrays=[table, table], axis=-1)
        column = emit(FUNCTIONS["expand_dims"], x=table, axis=-1)
        pairs = emit(FUNCTIONS["concat"], arrays=[column, column], axis=-1)
        kept = [0] * (len(table.shape or ()) - 1)
        return emit(FUNCTIONS["reshape"], x=pairs, shape=[*kept, width])

    tables = {"cos": doubled(match[cos]), "sin": doubled(match[sin])}
    return emit(FUNCTIONS["fused_rotary"], x=match[x], interleaved=interleaved, **tables)


ROTARY = [
    Rule(_ROTARY, _rotary, RuleKind.GUARDED_FUSION),
    Rule(_turned_halves | _turned_neighbours, _rotary_of_pairs, RuleKind.GUARDED_FUSION),
]
