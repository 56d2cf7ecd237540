"""Activations, norms and attention, as the operators and the patterns that runtimes fuse."""

from collections.abc import Sequence

from oarlock._base.dtypes import float64
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.ops.maths import sigmoid
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    constant,
    expanded,
    length_of,
    op,
    reshaped,
    scalar,
    swapped,
)

rule("softmax", "operator")(lambda x, *, axis: op("Softmax", x, axis=axis))
rule("log_softmax", "operator")(lambda x, *, axis: op("LogSoftmax", x, axis=axis))
rule("silu", "operator")(lambda x: x * sigmoid(x))
rule("hardswish", "operator")(lambda x: op("HardSwish", x))


def _fixed(name: str, value: float | Wire) -> float:
    if isinstance(value, Wire):
        raise Unsupported(f"whose {name} is computed from open lengths")
    return value


@rule("relu", "operator")
def _relu(x: Wire) -> Wire:
    return op("Relu", x) if x.dtype.kind == "float" else op("Max", x, 0)


@rule("leaky_relu", "operator")
def _leaky_relu(x: Wire, *, negative_slope: float) -> Wire:
    if not negative_slope or x.dtype is float64:  # 0 * inf is NaN, and the attribute is a float32.
        raise Unsupported("with this slope")
    return op("LeakyRelu", x, alpha=negative_slope)


@rule("gelu", "operator")
def _gelu(x: Wire, *, approximate: bool) -> Wire:
    return op("Gelu", x, approximate="tanh" if approximate else "none")


@rule("hardsigmoid", "operator")
def _hardsigmoid(x: Wire, *, slope: float, offset: float) -> Wire:
    return op("HardSigmoid", x, alpha=_fixed("slope", slope), beta=_fixed("offset", offset))


def _or_filled(given: Wire | None, value: int, x: Wire, shape: Sequence[Number]) -> Wire:
    if given is None:
        return expanded(constant(value, x.dtype), shape)
    return given if given.ndim == len(shape) else reshaped(given, shape)


@rule("layer_norm", "operator")
def _layer_norm(
    x: Wire,
    weight: Wire | None,
    bias: Wire | None,
    *,
    normalized_shape: Sequence[Number],
    epsilon: float,
) -> Wire:
    if not normalized_shape:
        raise Unsupported("over no axes")
    if 0 in normalized_shape:
        return x
    scale = _or_filled(weight, 1, x, normalized_shape)
    shift = None if bias is None else _or_filled(bias, 0, x, normalized_shape)
    axis, epsilon = -len(normalized_shape), _fixed("epsilon", epsilon)
    return op("LayerNormalization", x, scale, shift, axis=axis, epsilon=epsilon)


@rule("batch_norm", "operator")
def _batch_norm(
    x: Wire, mean: Wire, variance: Wire, weight: Wire | None, bias: Wire | None, *, epsilon: float
) -> Wire:
    if x.dtype is float64:  # The attribute would round epsilon to float32.
        raise Unsupported("in float64")
    channels = [length_of(mean, 0)]
    scale, shift = _or_filled(weight, 1, x, channels), _or_filled(bias, 0, x, channels)
    epsilon = _fixed("epsilon", epsilon)
    return op("BatchNormalization", x, scale, shift, mean, variance, epsilon=epsilon)


@rule("fused_attention")
def _attention(query: Wire, key: Wire, value: Wire, mask: Wire | None, *, scale: float) -> Wire:
    scores = op("MatMul", query, swapped(key))
    scores = scores if scale == 1 else scores * scalar(scale, query.dtype)
    return op("MatMul", op("Softmax", scores if mask is None else scores + mask, axis=-1), value)
