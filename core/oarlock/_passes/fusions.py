"""Rules for the fused ops around a product, a convolution or a norm."""

from typing import Any

from oarlock._graph import intrinsics
from oarlock._graph.ir import Node, Value
from oarlock._graph.lengths import as_ints
from oarlock._ops.elementwise.arithmetic import add, multiply, subtract
from oarlock._ops.elementwise.maths import rsqrt
from oarlock._ops.fused.attention import fused_attention
from oarlock._ops.fused.blocks import Activation, fused_add_layer_norm, fused_linear
from oarlock._ops.nn.basic import linear
from oarlock._ops.nn.convolution import fused_conv2d
from oarlock._ops.shape.views import matrix_transpose, reshape
from oarlock._passes.matching import AnyNumber, AnyTensor, Match, call, is_on_last_axis
from oarlock._passes.rewriting import Emitter, Rule, RuleKind

x, bias, residual, mask = (AnyTensor() for _ in range(4))


def _factor(emit: Emitter, product: Node, name: str, transposed: bool = False) -> Any:
    """Return an operand of `matmul` as it takes part in the product, or the transpose of that."""
    value = product.arguments[name]
    flips = bool(product.arguments[f"transpose_{name}"]) and len(value.shape) >= 2
    return value if flips == transposed else emit(matrix_transpose, x=value)


def _may_have_shape(value: Value | None, shape: Any) -> bool:
    return value is None or as_ints(value.shape or ()) == as_ints(shape)


def is_moderate(number: float, *_: object) -> bool:
    """Beyond this range, a factor or its inverse could overflow in float16."""
    return 1e-4 < abs(number) < 1e4


# softmax(query @ key * scale + mask) @ value, where the scale and the mask are optional.
_multiplier, _divisor = (AnyNumber(is_moderate) for _ in range(2))
_scores = call("matmul")
_scaled = _scores * _multiplier | _scores / _divisor | _scores
_weights = call("softmax", _scaled + mask | _scaled, when=is_on_last_axis)
_ATTENTION = call("matmul", _weights, when=lambda node: not node.arguments["transpose_x"])


def _attention(match: Match, emit: Emitter) -> Value:
    return emit(
        fused_attention,
        query=_factor(emit, match.node(_scores), "x"),
        key=_factor(emit, match.node(_scores), "y", transposed=True),
        value=_factor(emit, emit.root, "y"),
        mask=match[mask],
        scale=(match[_multiplier] or 1) / (match[_divisor] or 1),
    )


# activation(x @ weight + bias) + residual, or as much of it as there is.
_product = call("matmul linear")
_biased = _product + bias | _product
_activation = call("relu gelu", _biased)
_LINEAR = (_activation | _biased) + residual | _activation | _product + bias


def _linear(match: Match, emit: Emitter) -> Value | None:
    product = match.node(_product)
    shape, given = product.output.shape, dict(product.arguments)
    if not shape or not _may_have_shape(match[residual], shape):
        return None
    if product.op.name == "matmul":
        given = {"x": _factor(emit, product, "x"), "weight": _factor(emit, product, "y")}
    if match[bias] is not None:
        if given.get("bias") is not None or not _may_have_shape(match[bias], shape[-1:]):
            return None
        given["bias"] = match[bias]
    activation = _activation_of(match.node(_activation))
    if activation is Activation.NONE and match[residual] is None:
        return emit(linear, **given)
    return emit(fused_linear, residual=match[residual], activation=activation.value, **given)


# The same, after a product that has those steps among its own.
_finishing = call(
    "fused_linears quantized_linear fused_integer_linear",
    when=lambda node: not node.arguments["activation"] and node.arguments["residual"] is None,
)
_with_bias = _finishing + bias | _finishing
_activated = call("relu gelu", _with_bias)
_EPILOGUE = (_activated | _with_bias) + residual | _activated | _finishing + bias


def _epilogue(match: Match, emit: Emitter) -> Value | None:
    product = match.node(_finishing)
    given, shape = dict(product.arguments), product.output.shape
    for name, pattern, wanted in (("bias", bias, shape[-1:]), ("residual", residual, shape)):
        if (value := match[pattern]) is not None:
            fits = value.dtype is product.output.dtype and _may_have_shape(value, wanted)
            if not fits or given[name] is not None:
                return None
            given[name] = value
    given["activation"] = _activation_of(match.node(_activated)).value
    return emit(product.op.function, **given)


def _activation_of(node: Node | None) -> Activation:
    if node is None or node.op.name == "relu":
        return Activation.NONE if node is None else Activation.RELU
    return Activation.GELU_TANH if node.arguments["approximate"] else Activation.GELU


# relu(batch_norm(conv2d(x) + bias) + residual), or as much of it as there is. Even a lone
# convolution is replaced, since the fused op may take quicker methods.
_conv = call("conv2d")
_shifted = _conv + bias | _conv
# Half precision would round the scale and the bias too coarsely.
_norm = call("batch_norm", _shifted, when=lambda node: node.output.dtype.itemsize >= 4)
_summed = (_norm | _shifted) + residual | _norm | _shifted
_relu = call("relu", _summed)
_CONVOLUTION = _relu | _summed
# The fused op scales first and centres afterwards. With a scaled mean beyond this, that would lose
# digits, and with an infinite scale it would give NaN.
_LARGEST_OFFSET = 256.0


def _convolution(match: Match, emit: Emitter) -> Value | None:
    conv = match.node(_conv)
    if not _may_have_shape(match[residual], conv.output.shape):
        return None
    given = conv.arguments | {"scale": None, "residual": match[residual]}
    if match[bias] is not None:  # Paddle's exports add it as a node of its own.
        channels = conv.arguments["weight"].shape[0]
        is_per_channel = match[bias].shape in ((channels, 1, 1), (1, channels, 1, 1))
        if given["bias"] is not None or not is_per_channel:
            return None
        given["bias"] = emit(reshape, x=match[bias], shape=[-1])
    if match[_norm] is not None:
        norm = match.node(_norm).arguments
        scale = norm_scale(emit, norm)
        given |= scale_and_bias(emit, given["bias"], norm["mean"], scale, norm["bias"])
    return emit(fused_conv2d, relu=match[_relu] is not None, **given)


def norm_scale(emit: Emitter, norm: dict[str, Any]) -> Value:
    """Return what a `batch_norm` of these arguments multiplies by."""
    scale = emit(rsqrt, x=emit(add, x=norm["variance"], y=norm["epsilon"]))
    return scale if norm["weight"] is None else emit(multiply, x=scale, y=norm["weight"])


def scale_and_bias(
    emit: Emitter, before: Value | None, mean: Value | None, scale: Value, after: Value | None
) -> dict[str, Value | None]:
    """Return what stands for `(x + before - mean) * scale + after`, to be folded if it can."""
    offset = before
    if mean is not None:
        offset = emit(subtract, x=0.0 if before is None else before, y=mean)
    if offset is None:
        return {"scale": scale, "bias": after}
    shift = product = emit(multiply, x=offset, y=scale)
    if after is not None:
        shift = emit(add, x=shift, y=after)
    arguments = {"x": shift, "sizes": product, "limit": _LARGEST_OFFSET}
    checked = emit.node(
        intrinsics.IF_WITHIN, arguments, Value(shift.shape, shift.dtype, shift.place)
    )
    emit.may_refuse = True
    return {"scale": scale, "bias": checked}


def _add_layer_norm(match: Match, emit: Emitter) -> Value:
    given = emit.root.arguments | {"x": match[x], "residual": match[residual]}
    return emit(fused_add_layer_norm, **given)


ATTENTION = Rule(_ATTENTION, _attention, RuleKind.GUARDED_FUSION)
LINEAR = Rule(_LINEAR, _linear, RuleKind.GUARDED_FUSION)
EPILOGUE = Rule(_EPILOGUE, _epilogue, RuleKind.MIXED_FUSION)
CONVOLUTION = Rule(_CONVOLUTION, _convolution, RuleKind.GUARDED_FUSION)
ADD_LAYER_NORM = Rule(call("layer_norm", x + residual), _add_layer_norm, RuleKind.GUARDED_FUSION)
