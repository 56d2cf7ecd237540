"""Operators that work element by element."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.nn import functional as F
from oarlock.onnx._dtypes import DTYPES, ELEMENT_TYPES, NARROW
from oarlock.onnx._operators.common import Flag, as_scalar, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import ElementType, Fixed, Untouched

_SAME_NAMES = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log
Log1p Reciprocal Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""
_UNARY: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(ol, name.lower()) for name in _SAME_NAMES.split()},
    "BitwiseNot": ol.bitwise_invert,
    "HardSwish": F.hardswish,
    "Mish": F.mish,
    "Neg": ol.negative,
    "Not": ol.logical_not,
    "Relu": F.relu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": ol.add,
    "And": ol.logical_and,
    "BitwiseAnd": ol.bitwise_and,
    "BitwiseOr": ol.bitwise_or,
    "BitwiseXor": ol.bitwise_xor,
    "Equal": ol.equal,
    "Greater": ol.greater,
    "GreaterOrEqual": ol.greater_equal,
    "Less": ol.less,
    "LessOrEqual": ol.less_equal,
    "Mul": ol.multiply,
    "Or": ol.logical_or,
    "Sub": ol.subtract,
    "Xor": ol.logical_xor,
}
_VARIADIC: dict[str, Callable[..., Tensor]] = {"Max": ol.maximum, "Min": ol.minimum, "Sum": ol.add}


def _add_tables() -> None:
    def unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda x, /: function(x)

    def binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda a, b, /: function(a, b)

    def variadic(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *inputs: functools.reduce(function, inputs)

    for table, wrapped in ((_UNARY, unary), (_BINARY, binary), (_VARIADIC, variadic)):
        for name, function in table.items():
            built_in(name)(wrapped(function))


_add_tables()


@built_in("Identity")
def identity(x: Untouched) -> Any:
    return x


@built_in("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return functools.reduce(ol.add, inputs) / len(inputs)


@built_in("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    """Integers round toward zero."""
    if a.dtype.kind != "int":
        return ol.floor_divide(a, b) if a.dtype.kind == "uint" else ol.divide(a, b)
    floor = ol.floor_divide(a, b)
    return ol.where((floor < 0) & (floor * b != a), floor + 1, floor)


@built_in("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    if not fmod:
        return ol.remainder(a, b)
    if a.dtype.kind == "float":
        return ol.copysign(ol.remainder(ol.abs(a), ol.abs(b)), a)
    return a - div(a, b) * b


@built_in("Pow")
def power(x: Tensor, y: Fixed) -> Tensor:
    if x.dtype is y.dtype:
        return ol.pow(x, y)
    if x.dtype.kind == "float":
        wide = at_least_float32(x)
    else:
        wide = in_dtype(x, ol.float64 if y.dtype.kind == "float" else ol.int64)
    return in_dtype(ol.pow(wide, in_dtype(y, wide.dtype)), x.dtype)


@built_in("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A negative count shifts every bit out."""
    count = ol.where(y < 0, 8 * x.dtype.itemsize, y) if y.dtype.kind == "int" else y
    return (ol.bitwise_left_shift if direction == "LEFT" else ol.bitwise_right_shift)(x, count)


@built_in("IsInf")
def is_inf(x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return ol.isinf(x) & ol.where(x > 0, bool(detect_positive), bool(detect_negative))


@built_in("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ol.where(condition, x, y)


@built_in("Clip")
def clip(x: Tensor, min: Fixed | None = None, max: Fixed | None = None) -> Tensor:
    return ol.clip(x, as_scalar(min), as_scalar(max))


# `saturate` and `round_mode` concern the 8-bit floats alone, which are refused.
@built_in("Cast")
def cast(x: Tensor, *, to: ElementType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Integers wrap. Where a float is out of range, the standard leaves the result open."""
    dtype, is_float = DTYPES[to], x.dtype.kind == "float"
    if (held := NARROW.get(to)) is not None:
        if is_float:  # As the standard's tests have it.
            return in_dtype(ol.where((x > held.start - 1) & (x < held.stop), x, 0), dtype)
        x = ((in_dtype(x, ol.int32) - held.start) & (len(held) - 1)) + held.start
    elif is_float and dtype.kind in ("int", "uint") and dtype.itemsize < 4:
        x = in_dtype(x, ol.int32)  # Then it wraps, as in ONNX Runtime; `astype` would saturate.
    return in_dtype(x, dtype)


@built_in("CastLike")
def cast_like(x: Tensor, like: Untouched, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=ELEMENT_TYPES[like.dtype])


@built_in("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@built_in("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ol.where(x < 0, x * slope, x)


@built_in("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@built_in("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Tensor:
    return F.elu(x, alpha) * gamma


@built_in("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardsigmoid(x, alpha, beta)


@built_in("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ol.where(x > alpha, x, 0)


@built_in("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate == "tanh")


@built_in("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x) if alpha == 1 else x * ol.sigmoid(x * alpha)
