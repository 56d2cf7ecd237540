"""The parts of complex numbers."""

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import passed_on
from oarlock._declare.samples import unary
from oarlock._native import Tensor

__all__ = ["conj", "imag", "real"]


@op(rules.NUMERIC.giving(Result.REAL), "real_part", unary(), gradient=passed_on)
def real(x: Tensor, /) -> Tensor:
    """Return a view of the real parts, which is all of a real `x`."""


@op(rules.COMPLEX.giving(Result.REAL), "imaginary_part", unary(), gradient=lambda grad: grad * 1j)
def imag(x: Tensor, /) -> Tensor:
    """Return a view of the imaginary parts of a complex `x`."""


@op(rules.NUMERIC, "elementwise", unary(), gradient=lambda grad: conjugated(grad))
def conj(x: Tensor, /) -> Tensor:
    """Return the complex conjugate, which for a real `x` is a copy."""


def conjugated(x: Tensor) -> Tensor:
    """As `conj`, with no copy of a real `x`."""
    return conj(x) if x.dtype.kind == "complex" else x
