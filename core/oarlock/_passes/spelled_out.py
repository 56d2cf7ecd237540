"""Rules for the functions that people and exporters spell out in smaller ops."""

import math
from typing import Any

from oarlock._declare.catalog import FUNCTIONS
from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import are_known
from oarlock._passes.matching import AnyNumber, AnyTensor, Match, Pattern, call, near
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

x, weight, bias, cos, sin = (AnyTensor() for _ in range(5))


def _product(a: Pattern, b: Pattern, factor: float) -> Pattern:
    """`a * b * factor`, in any order."""
    return _scaled(a * b, factor) | _scaled(a, factor) * b | a * _scaled(b, factor)


def _scaled(value: Pattern, factor: float) -> Pattern:
    return value * near(factor) | value / near(1 / factor)


def _square(value: Pattern) -> Pattern:
    return call("square", value) | value * value | value**2


def _call_on_x(name: str, **attributes: Any) -> Any:
    return lambda match, emit: emit(FUNCTIONS[name], x=match[x], **attributes)


# Activations.
_GELU = _product(x, call("erf", _scaled(x, math.sqrt(0.5))) + 1, 0.5)
_cubic = near(0.044715)
_cubic_term = (x**3 | _square(x) * x) * _cubic | x * _cubic * x * x | _square(x) * _cubic * x
_root = math.sqrt(2 / math.pi)
_factored = x * near(_root) * ((_square(x) * _cubic | x * _cubic * x) + 1)
_GELU_TANH = _product(x, call("tanh", _scaled(x + _cubic_term, _root) | _factored) + 1, 0.5)
_SILU = x * call("sigmoid", x) | x / (call("exp", -x) + 1)
_shifted = x + 3
_relu6 = call("clip", _shifted, 0, 6) | call(
    "minimum", call("relu", _shifted) | call("maximum", _shifted, 0), 6
)
_hard_sigmoid = call("clip", _scaled(x, 1 / 6) + 0.5, 0, 1) | call(
    "hardsigmoid",
    x,
    when=lambda node: (
        math.isclose(node.arguments["slope"], 1 / 6, rel_tol=1e-6)
        and node.arguments["offset"] == 0.5
        and node.output.dtype.itemsize < 8
    ),
)
_HARD_SWISH = _product(x, _relu6, 1 / 6) | x * _hard_sigmoid


# Normalisations.
def _trailing_axes(node: Node) -> int:
    """Return how many axes a reduction takes if those are the last and it keeps them, or else 0."""
    rank, axis = len(node.operands[0].shape or ()), node.arguments["axis"]
    given = range(rank) if axis in (None, []) else axis if hasattr(axis, "__len__") else [axis]
    axes = sorted(item % rank for item in given) if rank and node.arguments["keepdims"] else []
    return len(axes) if axes == list(range(rank - len(axes), rank)) else 0


def _mean(value: Pattern) -> Pattern:
    return call("mean", value, when=_trailing_axes)


_epsilon = AnyNumber(lambda number, _: 0 <= number < math.inf)


def _divided_by_root(value: Pattern, variance: Pattern) -> Pattern:
    total = variance + _epsilon
    root = call("sqrt", total) | total**0.5
    inverse = (
        call("rsqrt", total) | total**-0.5 | call("reciprocal", root) | call("divide", 1, root)
    )
    return value / root | value * inverse


_centred = x - _mean(x)
_variance = _mean(_square(_centred)) | call(
    "var", x, when=lambda node: _trailing_axes(node) and node.arguments["correction"] == 0
)
_normal = _divided_by_root(_centred, _variance)
_total = _variance + _epsilon
_weighted = _normal * weight | _centred * weight / call("sqrt", _total) | _normal
_LAYER_NORM = _weighted + bias | _weighted
_rms_normal = _divided_by_root(x, _mean(_square(x)))
_RMS_NORM = _rms_normal * weight | _rms_normal


def _norm(name: str) -> Any:
    def build(match: Match, emit: Emitter) -> Value | None:
        counts = {_trailing_axes(node) for node in match.nodes if node.op.name in ("mean", "var")}
        shape = match[x].shape[-max(counts) :]
        given = {"weight": match[weight], "bias": match[bias]}
        if len(counts) > 1 or not are_known(shape):
            return None
        if any(item is not None and item.shape != shape for item in given.values()):
            return None
        epsilon = match[_epsilon]
        return emit(FUNCTIONS[name], x=match[x], normalized_shape=shape, epsilon=epsilon, **given)

    return build


# Rotary embedding.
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


def _is_on_last_axis(node: Node) -> bool:
    return node.arguments["axis"] in (-1, len(node.output.shape or ()) - 1)


def _paired(value: Pattern) -> Pattern:
    return call("expand_dims", value, when=_is_on_last_axis)


def _has_shape_of_x(node: Node) -> bool:
    """For the reshape that merges the pairs."""
    *rows, half, two = node.operands[0].shape or (1, 1)
    return isinstance(half, int) and node.output.shape == (*rows, half * 2) and two == 2


_low, _high = _part(lambda n: range(n // 2)), _part(lambda n: range(n // 2, n))
_even, _odd = _part(lambda n: range(0, n, 2)), _part(lambda n: range(1, n, 2))
_halves_swapped = call("concat", -_high, _low, when=_is_on_last_axis)
_pairs = call("concat", _paired(-_odd), _paired(_even), when=_is_on_last_axis)
_neighbours_swapped = call("reshape", _pairs, when=_has_shape_of_x)
_ROTARY = x * cos + (_halves_swapped | _neighbours_swapped) * sin


def _rotary(match: Match, emit: Emitter) -> Value:
    interleaved = match[_neighbours_swapped] is not None
    operands = {"x": match[x], "cos": match[cos], "sin": match[sin]}
    return emit(FUNCTIONS["fused_rotary"], interleaved=interleaved, **operands)


SPELLED_OUT = [
    Rule(_LAYER_NORM, _norm("layer_norm"), RuleKind.FUSION),
    Rule(_RMS_NORM, _norm("rms_norm"), RuleKind.FUSION),
    Rule(_GELU, _call_on_x("gelu"), RuleKind.FUSION),
    Rule(_GELU_TANH, _call_on_x("gelu", approximate=True), RuleKind.FUSION),
    Rule(_SILU, _call_on_x("silu"), RuleKind.FUSION),
    Rule(_HARD_SWISH, _call_on_x("hardswish"), RuleKind.FUSION),
    Rule(_ROTARY, _rotary, RuleKind.GUARDED_FUSION),
]
