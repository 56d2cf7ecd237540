"""Elementwise functions of real and complex numbers. Integers give float32."""

import math

from oarlock._base.places import HOST
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import binary, unary
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9), gradient=lambda grad, out: grad / (2 * out))
def sqrt(x: Tensor, /) -> Tensor:
    """Return the square root of `x`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(0.01, 9),
    decomposition=in_float32(lambda x: 1 / sqrt(x)),
    gradient=lambda grad, out: grad * out * out * (-0.5 * out),
)
def rsqrt(x: Tensor, /) -> Tensor:
    """Return `1 / sqrt(x)`."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, out: grad * out)
def exp(x: Tensor, /) -> Tensor:
    """Return `e ** x`."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, x: grad * x.exp())
def expm1(x: Tensor, /) -> Tensor:
    """Return `exp(x) - 1`, accurately near zero."""


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9), gradient=lambda grad, x: grad / x)
def log(x: Tensor, /) -> Tensor:
    """Return the natural logarithm of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(-0.9, 4), gradient=lambda grad, x: grad / (1 + x))
def log1p(x: Tensor, /) -> Tensor:
    """Return `log(1 + x)`, accurately near zero."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(0.01, 9),
    gradient=lambda grad, x: grad / x / math.log(2),
)
def log2(x: Tensor, /) -> Tensor:
    """Return the base-2 logarithm of `x`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(0.01, 9),
    gradient=lambda grad, x: grad / math.log(10) / x,
)
def log10(x: Tensor, /) -> Tensor:
    """Return the base-10 logarithm of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, x: grad * x.cos())
def sin(x: Tensor, /) -> Tensor:
    """Return the sine of `x`, an angle in radians."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, x: -grad * x.sin())
def cos(x: Tensor, /) -> Tensor:
    """Return the cosine of `x`, an angle in radians."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, out: grad + grad * out * out)
def tan(x: Tensor, /) -> Tensor:
    """Return the tangent of `x`, an angle in radians."""


def _asin_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind == "complex":  # Its square may overflow.
        return grad * rsqrt(1 - x) * rsqrt(1 + x)
    return grad * rsqrt((1 - x) * (1 + x))


@op(rules.AS_INEXACT, "elementwise", unary(-1, 1), gradient=_asin_gradient)
def asin(x: Tensor, /) -> Tensor:
    """Return the inverse sine of `x`, in radians."""


@op(
    rules.AS_INEXACT, "elementwise", unary(-1, 1), gradient=lambda grad, x: _asin_gradient(-grad, x)
)
def acos(x: Tensor, /) -> Tensor:
    """Return the inverse cosine of `x`, in radians."""


def _atan_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.place is HOST and (total := 1 + x * x).sum().isfinite():
        return grad / total
    # That may overflow, and its factors cannot.
    if x.dtype.kind == "complex":
        return grad / (x + 1j) / (x - 1j)
    root = x.hypot(1)
    return grad / root / root


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=_atan_gradient)
def atan(x: Tensor, /) -> Tensor:
    """Return the inverse tangent of `x`, in radians."""


def _share_of_length(side: Tensor, length: Tensor) -> Tensor:
    is_infinite = side.isinf()
    return is_infinite.where(side.sign(), side) / (is_infinite | (length == 0)).where(1, length)


def _over_squared_length(side: Tensor, other: Tensor) -> Tensor:
    """Squaring could overflow or underflow. It is 0 at the origin."""
    length = hypot(side, other)
    return _share_of_length(side, length) / (length == 0).where(1, length)


@op(
    rules.AS_FLOAT,
    "elementwise",
    binary(),
    gradient={
        "x": lambda grad, x, y: grad * _over_squared_length(y, x),
        "y": lambda grad, x, y: -grad * _over_squared_length(x, y),
    },
)
def atan2(x: Operand, y: Operand, /) -> Tensor:
    """Return the angle whose tangent is `x / y`, in the quadrant that their signs give."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, x: grad * x.cosh())
def sinh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic sine of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, x: grad * x.sinh())
def cosh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic cosine of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=lambda grad, out: grad * (1 - out * out))
def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent of `x`."""


def _asinh_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return _asin_gradient(grad, 1j * x) if x.dtype.kind == "complex" else grad / x.hypot(1)


@op(rules.AS_INEXACT, "elementwise", unary(), gradient=_asinh_gradient)
def asinh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic sine of `x`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(1.01, 9),
    gradient=lambda grad, x: grad * rsqrt(x - 1) * rsqrt(x + 1),
)
def acosh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic cosine of `x`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(-0.99, 0.99),
    gradient=lambda grad, x: grad / (1 - x) / (1 + x),
)
def atanh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic tangent of `x`."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    binary(),
    gradient={
        "x": lambda grad, out, x: grad * _share_of_length(x, out),
        "y": lambda grad, out, y: grad * _share_of_length(y, out),
    },
)
def hypot(x: Operand, y: Operand, /) -> Tensor:
    """Return `sqrt(x * x + y * y)`, with no overflow on the way."""


def _share_of_sum(x: Tensor, y: Tensor) -> Tensor:
    return sigmoid((x.isinf() & (x == y)).where(0, x - y))


@op(
    rules.AS_FLOAT,
    "elementwise",
    binary(),
    gradient={
        "x": lambda grad, x, y: grad * _share_of_sum(x, y),
        "y": lambda grad, x, y: grad * _share_of_sum(y, x),
    },
    accuracy=accuracy.rounded_beside(lambda: math.log(2)),  # The most that the larger one gains.
)
def logaddexp(x: Operand, y: Operand, /) -> Tensor:
    """Return `log(exp(x) + exp(y))`, with no overflow on the way."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    unary(),
    gradient=lambda grad, x: grad * exp(-x * x) * (2 / math.sqrt(math.pi)),
)
def erf(x: Tensor, /) -> Tensor:
    """Return the error function of `x`."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    unary(),
    decomposition=in_float32(lambda x: 1 / (1 + exp(-x))),
    gradient=lambda grad, out: grad * out * (1 - out),
)
def sigmoid(x: Tensor, /) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
