"""Elementwise functions of real and complex numbers. Integers give float32."""

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import binary, unary
from oarlock._native import Tensor
from oarlock._ops.conversion import in_float32

__all__ = [
    "acos",
    "asin",
    "atan",
    "atan2",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9))
def sqrt(x: Tensor, /) -> Tensor:
    """Return the square root of `x`."""


@op(
    rules.AS_INEXACT, "elementwise", unary(0.01, 9), decomposition=in_float32(lambda x: 1 / sqrt(x))
)
def rsqrt(x: Tensor, /) -> Tensor:
    """Return `1 / sqrt(x)`."""


@op(rules.AS_INEXACT, "elementwise", unary())
def exp(x: Tensor, /) -> Tensor:
    """Return `e ** x`."""


@op(rules.AS_INEXACT, "elementwise", unary())
def expm1(x: Tensor, /) -> Tensor:
    """Return `exp(x) - 1`, accurately near zero."""


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9))
def log(x: Tensor, /) -> Tensor:
    """Return the natural logarithm of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(-0.9, 4))
def log1p(x: Tensor, /) -> Tensor:
    """Return `log(1 + x)`, accurately near zero."""


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9))
def log2(x: Tensor, /) -> Tensor:
    """Return the base-2 logarithm of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary(0.01, 9))
def log10(x: Tensor, /) -> Tensor:
    """Return the base-10 logarithm of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary())
def sin(x: Tensor, /) -> Tensor:
    """Return the sine of `x`, an angle in radians."""


@op(rules.AS_INEXACT, "elementwise", unary())
def cos(x: Tensor, /) -> Tensor:
    """Return the cosine of `x`, an angle in radians."""


@op(rules.AS_INEXACT, "elementwise", unary())
def tan(x: Tensor, /) -> Tensor:
    """Return the tangent of `x`, an angle in radians."""


@op(rules.AS_INEXACT, "elementwise", unary(-1, 1))
def asin(x: Tensor, /) -> Tensor:
    """Return the inverse sine of `x`, in radians."""


@op(rules.AS_INEXACT, "elementwise", unary(-1, 1))
def acos(x: Tensor, /) -> Tensor:
    """Return the inverse cosine of `x`, in radians."""


@op(rules.AS_INEXACT, "elementwise", unary())
def atan(x: Tensor, /) -> Tensor:
    """Return the inverse tangent of `x`, in radians."""


@op(rules.AS_FLOAT, "elementwise", binary())
def atan2(x: Operand, y: Operand, /) -> Tensor:
    """Return the angle whose tangent is `x / y`, in the quadrant that their signs give."""


@op(rules.AS_INEXACT, "elementwise", unary())
def sinh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic sine of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary())
def cosh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic cosine of `x`."""


@op(rules.AS_INEXACT, "elementwise", unary())
def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent of `x`."""


@op(rules.AS_FLOAT, "elementwise", unary())
def erf(x: Tensor, /) -> Tensor:
    """Return the error function of `x`."""


@op(rules.AS_FLOAT, "elementwise", unary(), decomposition=in_float32(lambda x: 1 / (1 + exp(-x))))
def sigmoid(x: Tensor, /) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
