"""The rule that gathers what surrounds a convolution whose channels are last."""

import math
import operator
from typing import Any

from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import as_ints
from oarlock._ops.elementwise.arithmetic import add
from oarlock._passes.fusions import scale_and_bias
from oarlock._passes.matching import AnyNumber, AnyTensor, Match, Pattern, call
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

x, gate, bias, mean, scale, shift, residual, addend = (AnyTensor() for _ in range(8))
_input_slope, _slope = (AnyNumber(lambda number, _: math.isfinite(number)) for _ in range(2))
_low, _high = (AnyNumber(lambda number, _: not math.isnan(number)) for _ in range(2))


def _leaky(value: Pattern, slope: Pattern) -> Pattern:
    return call("where", call("greater", value, 0), value, value * slope)


def _is_gated(node: Node) -> bool:
    first, second = (as_ints(value.shape or ()) for value in (node.operands * 2)[:2])
    return len(first) == len(second) == 4 and (first[1:3] == (1, 1)) != (second[1:3] == (1, 1))


def _has_vector(node: Node) -> bool:
    return any(value.shape == (node.output.shape or ())[3:] for value in node.operands)


def _has_images(node: Node) -> bool:
    return [len(value.shape or ()) for value in node.operands] == [4, 4]


def _pads_with_zeros(node: Node) -> bool:
    source = node.arguments["value"].producer
    if node.arguments["mode"] != "constant" or source is None or source.op.name != "full":
        return False
    return source.memo is not None and not source.operands and source.arguments["fill_value"] == 0


_input = call("multiply", x, gate, when=_is_gated) | _leaky(x, _input_slope) | x
_padded = call("bordered", _input, when=_pads_with_zeros)
_conv = call("fused_conv_nhwc fused_conv_transpose_nhwc", _padded | _input)
_biased = call("add", _conv, bias, when=_has_vector) | _conv
_centred = call("subtract", _biased, mean, when=_has_vector) | _biased
_scaled = call("multiply", _centred, scale, when=_has_vector)
_affine = call("add", _scaled, shift, when=_has_vector) | _scaled | _biased
_summed = call("add", _affine, residual, when=_has_images) | _affine


_named = call("relu hardsigmoid hardswish sigmoid silu tanh gelu", _summed)
_clipped = call("clip", _summed, _low, _high) | call("clip", call("relu", _summed), None, _high)
_leaking = _leaky(_summed, _slope)
_activated = _clipped | _named | _leaking
_BLOCK = call("add", _activated, addend, when=_has_images) | _activated | _summed


def _activation(match: Match) -> dict[str, Any]:
    if match[_clipped] is not None:
        return {"activation": "clip", "alpha": match[_low] or 0.0, "beta": match[_high]}
    if match[_leaking] is not None:
        return {"activation": "leaky_relu", "alpha": match[_slope]}
    if (node := match.node(_named)) is None:
        return {}
    given = node.arguments
    name = "gelu_tanh" if given.get("approximate") else node.op.name
    return {"activation": name, "alpha": given.get("slope", 0.0), "beta": given.get("offset", 0.0)}


def _padding(match: Match, own: Any) -> list[int] | None:
    """Return the convolution's own, with the zeros that were put around its images."""
    widths = match.node(_padded).arguments["widths"]
    if own is None or match.node(_conv).op.name != "fused_conv_nhwc":
        return None
    is_spatial = not any((*widths[:2], *widths[6:]))
    return list(map(operator.add, own, widths[2:6])) if is_spatial else None


def _has_operands_that_fit(match: Match, result: Value) -> bool:
    shape = result.shape or ()
    tensors = [match[item] for item in (x, gate, bias, mean, scale, shift, residual, addend)]
    tensors += (node.output for node in match.nodes if node.op.name != "greater")
    vectors, summands = filter(None, tensors[2:6]), list(filter(None, tensors[6:8]))
    return (
        all(item is None or item.dtype is result.dtype for item in tensors)
        and all(item.shape == shape[3:] for item in vectors)
        and len(summands) < 2
        and all(as_ints(item.shape) == as_ints(shape) for item in summands)
    )


def _block(match: Match, emit: Emitter) -> Value | None:
    conv = match.node(_conv)
    if len(match.nodes) == 1 or not _has_operands_that_fit(match, conv.output):
        return None
    summand = match[residual] or match[addend]
    given = conv.arguments | _activation(match) | {"x": match[x], "gate": match[gate]}
    given |= {"residual": summand, "residual_last": match[addend] is not None}
    if Value in (type(given["alpha"]), type(given["beta"])):
        return None
    if match[_input_slope] is not None:
        given["input_slope"] = match[_input_slope]
    if match[_padded] is not None:
        given["padding"] = _padding(match, given["padding"])
        if given["padding"] is None:
            return None
    if match[bias] is not None:
        own = given["bias"]
        given["bias"] = match[bias] if own is None else emit(add, x=own, y=match[bias])
    if match[scale] is not None:
        given |= scale_and_bias(emit, given["bias"], match[mean], match[scale], match[shift])
    is_plain = match[gate] is None and match[_padded] is None
    emit.takes_all_lengths = is_plain and (summand or conv.output).shape == conv.output.shape
    return emit(conv.op.function, **given)


CONVOLUTION_BLOCK = Rule(_BLOCK, _block, RuleKind.MIXED_FUSION)
