"""Rules for the functions that people and exporters spell out in smaller ops."""

import math
from typing import Any

from oarlock._base.dtypes import float32
from oarlock._declare.catalog import FUNCTIONS
from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import are_known
from oarlock._passes.matching import AnyNumber, AnyTensor, Match, Pattern, call, near
from oarlock._passes.rewriting import Emitter, Rule, RuleKind
from oarlock._passes.rotary import ROTARY

x, weight, bias = (AnyTensor() for _ in range(3))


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
_rectified = call("relu", _shifted) | call("maximum", _shifted, 0)
_relu6 = (
    call("clip", _shifted, 0, 6)
    | call("minimum", _rectified, 6)
    | call("clip", _rectified, None, 6)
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


# Half-precision code normalises in float32, and may apply its weight after rounding.
_widened_norm = call("rms_norm", call("astype", x))
_rounded_norm = call("astype", _widened_norm)
_own_norm = call("rms_norm", x)


def _weighted_norm(match: Match, emit: Emitter) -> Value | None:
    norm, dtype = match.node(_widened_norm) or match.node(_own_norm), match[x].dtype
    given = norm.arguments | {"x": match[x]}
    if dtype.kind != "float":
        return None
    if match[_rounded_norm] is not None and match[_rounded_norm].dtype is not dtype:
        return None
    if match[weight] is not None:
        if given["weight"] is not None or match[weight].shape != match[x].shape[-1:]:
            return None
        given["weight"] = match[weight]
    if given["weight"] is not None and given["weight"].dtype is not dtype:
        return None
    is_one_axis = given["normalized_shape"] in (match[x].shape[-1:], match[x].shape[-1])
    is_wide_enough = norm.output.dtype is (float32 if dtype.itemsize == 2 else dtype)
    return emit(FUNCTIONS["rms_norm"], **given) if is_one_axis and is_wide_enough else None


WEIGHTED_NORM = Rule(
    (_rounded_norm | _own_norm) * weight | _rounded_norm, _weighted_norm, RuleKind.MIXED_FUSION
)
SPELLED_OUT = [
    Rule(_LAYER_NORM, _norm("layer_norm"), RuleKind.FUSION),
    Rule(_RMS_NORM, _norm("rms_norm"), RuleKind.FUSION),
    Rule(_GELU, _call_on_x("gelu"), RuleKind.FUSION),
    Rule(_GELU_TANH, _call_on_x("gelu", approximate=True), RuleKind.FUSION),
    Rule(_SILU, _call_on_x("silu"), RuleKind.FUSION),
    Rule(_HARD_SWISH, _call_on_x("hardswish"), RuleKind.FUSION),
    *ROTARY,
]
