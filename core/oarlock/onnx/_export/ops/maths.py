"""Roots, exponentials, logarithms and trigonometry.

ONNX Runtime has few of these in float64, so there they are computed from the few.
"""

import math
from collections.abc import Callable
from functools import partial

from oarlock._base.dtypes import float32, float64
from oarlock.onnx._export.bodies import loop
from oarlock.onnx._export.ops.arithmetic import copysign
from oarlock.onnx._export.ops.logic import signbit
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, op, where

Unary = Callable[[Wire], Wire]

_ERF_LIMIT, _ERF_TERMS = 6, 110  # Beyond the limit it is 1, and within it so many terms will do.
_LARGE = 2**30  # Beside its square, 1 is lost.

sqrt, exp, log = (partial(op, name) for name in ("Sqrt", "Exp", "Log"))

for _operator in "Sqrt Exp Log Sin Cos Tanh".split():
    rule(_operator.lower(), "operator")(partial(op, _operator))
rule("rsqrt")(lambda x: op("Reciprocal", sqrt(x)))
# In float64, so that the logarithm of a power of the base is whole once it is rounded.
rule("log2")(lambda x: log(x.to(float64)) / math.log(2))
rule("log10")(lambda x: log(x.to(float64)) / math.log(10))


def _in_float64_for(operator: str) -> Callable[[Unary], Unary]:
    """Register the rule that uses an operator, and this formula for float64. Return that rule."""

    def register(formula: Unary) -> Unary:
        def write(x: Wire) -> Wire:
            return formula(x) if x.dtype is float64 else op(operator, x)

        return rule(operator.lower(), "operator")(write)

    return register


@rule("log1p")
def _log1p(x: Wire) -> Wire:
    """The ratio undoes the rounding of `1 + x`."""
    total = 1 + x
    return where(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


@_in_float64_for("Sigmoid")
def sigmoid(x: Wire) -> Wire:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


@_in_float64_for("Erf")
def _erf(x: Wire) -> Wire:
    """The series whose terms all have one sign."""
    within = op("Clip", x, -_ERF_LIMIT, _ERF_LIMIT).shaped(x.dims)
    square = within * within

    def add_term(number: Wire, state: list[Wire]) -> tuple[None, list[Wire]]:
        term = state[0] * square / (number.to(float64) + 1.5)
        return None, [term, state[1] + term]

    total = loop(add_term, [within, within], _ERF_TERMS)[1]
    series = total * exp(-square) * (2 / math.sqrt(math.pi))
    return where(abs(x) >= _ERF_LIMIT, op("Sign", x), series)


@_in_float64_for("Tan")
def _tan(x: Wire) -> Wire:
    return op("Sin", x) / op("Cos", x)


@_in_float64_for("Atan")
def _atan(x: Wire) -> Wire:
    """Correct the angle in float32 by the tangent of its error, which is as good as that error."""
    x = op("Clip", x, -(_LARGE**2), _LARGE**2)
    angle = op("Atan", x.to(float32)).to(float64)
    sin, cos = op("Sin", angle), op("Cos", angle)
    return angle + (x * cos - sin) / (cos + x * sin)


@_in_float64_for("Asin")
def _asin(x: Wire) -> Wire:
    return _atan(x / sqrt((1 - x) * (1 + x)))


@_in_float64_for("Acos")
def _acos(x: Wire) -> Wire:
    return 2 * _atan(sqrt((1 - x) / (1 + x)))


@_in_float64_for("Cosh")
def _cosh(x: Wire) -> Wire:
    root = exp(abs(x) / 2)  # The whole exponential overflows too soon.
    return root / 2 * root + 0.5 / root / root


@_in_float64_for("Sinh")
def _sinh(x: Wire) -> Wire:
    return op("Tanh", x) * _cosh(x)


@_in_float64_for("Asinh")
def _asinh(x: Wire) -> Wire:
    size = abs(x)
    near = _log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return copysign(where(size > _LARGE, log(size) + math.log(2), near), x)


@_in_float64_for("Acosh")
def _acosh(x: Wire) -> Wire:
    near = _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x > _LARGE, log(x) + math.log(2), near)


@_in_float64_for("Atanh")
def _atanh(x: Wire) -> Wire:
    return (_log1p(x) - _log1p(-x)) / 2


@rule("atan2")
def _atan2(x: Wire, y: Wire) -> Wire:
    """Two zeros, or two infinities, have no quotient."""
    angle = _atan(where(abs(x).equals(abs(y)), (~x.equals(0)).to(x.dtype), abs(x / y)))
    return copysign(where(signbit(y), math.pi - angle, angle), x)


@rule("hypot")
def hypot(x: Wire, y: Wire) -> Wire:
    larger, smaller = op("Max", abs(x), abs(y)), op("Min", abs(x), abs(y))
    ratio = where(larger.equals(0), 0, smaller / larger)
    return where(op("IsInf", x) | op("IsInf", y), math.inf, larger * sqrt(1 + ratio * ratio))
