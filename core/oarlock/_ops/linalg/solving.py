"""Inverses, solutions and determinants."""

from collections.abc import Iterable
from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Inputs, Raises, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.complex_numbers import conjugated, imag
from oarlock._ops.elementwise.dtype_queries import finfo
from oarlock._ops.linalg.matrices import (
    adjoint,
    checked_square,
    diagonal_mask,
    matrix_op,
    matrix_samples,
    singular_samples,
    square_shape,
)
from oarlock._ops.linalg.singular_values import svd


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE,
    lambda x: checked_square("inv", x),
    matrix_samples("any"),
    gradient=lambda grad, out: -(adjoint(out) @ grad @ adjoint(out)),
    accuracy=accuracy.ELIMINATED,
    raises=Raises(ValueError, singular_samples),
)
def inv(x: Tensor, /) -> Tensor:
    """Return the inverse of each matrix. One that is exactly singular raises LinAlgError."""


def _solution_shape(x: Shape, y: Shape) -> Shape:
    x = checked_square("solve", x)
    own = y[-2:]
    if not y or not may_equal(x[-1:], own[:1]):
        raise ValueError(
            f"solve: y must be a vector or matrices with as many rows as x, got shapes {x} and {y}"
        )
    return (*broadcast_shape("solve", [x[:-2], y[:-2]]), max(x[-1], own[0]), *own[1:])


def _solve_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) >= 2:
        x = make.matrices(square_shape(shape))
        length = x.shape[-1]
        for y_shape in [(*shape[:-2], length, shape[-1]), (length,), (2, 1, 1, length, 2)]:
            yield call(x, make.within(y_shape, -1, 1))


def _singular_systems(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(*item.args, make.within((2,), 1, 2)) for item in singular_samples(make, shape))


def _right_side_gradient(grad: Tensor, x: Tensor, y_shape: Shape) -> Tensor:
    is_vector = len(y_shape) == 1
    return solve(adjoint(x), grad[..., None])[..., 0] if is_vector else solve(adjoint(x), grad)


def _system_gradient(grad: Tensor, out: Tensor, x: Tensor, y_shape: Shape) -> Tensor:
    if len(y_shape) == 1:
        grad, out = grad[..., None], out[..., None]
    return -(solve(adjoint(x), grad) @ adjoint(out))


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE,
    _solution_shape,
    _solve_samples,
    gradient={"x": _system_gradient, "y": _right_side_gradient},
    accuracy=accuracy.ELIMINATED,
    raises=Raises(ValueError, _singular_systems),
)
def solve(x: Tensor, y: Tensor, /) -> Tensor:
    """Return `z` such that `x @ z` is `y`. An exactly singular `x` raises LinAlgError.

    `y` is one vector if it has one axis, and otherwise matrices. Kernels broadcast the batch axes.
    """


def _det_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    size = out.abs()
    if ((size >= finfo(size.dtype).smallest_normal) & size.isfinite()).all():
        return (grad * conjugated(out))[..., None, None] * adjoint(inv(x))
    # A singular matrix has cofactors too, which its singular values give with no division. So does
    # one whose determinant is out of range.
    u, s, vh = svd(x)
    others = diagonal_mask(s.shape[-1]).where(1, s[..., None, :]).prod(-1)
    return (grad * conjugated(det(u @ vh)))[..., None, None] * ((u * others[..., None, :]) @ vh)


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE,
    lambda x: checked_square("det", x)[:-2],
    matrix_samples("any"),
    gradient=_det_gradient,
    accuracy=accuracy.normwise(),
)
def det(x: Tensor, /) -> Tensor:
    """Return the determinant of each matrix."""


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _sign_gradient(grad: Tensor, x: Tensor, sign: Tensor) -> Tensor:
    if x.dtype.kind != "complex":
        return zeros((), grad.dtype)
    return 1j * imag(grad * conjugated(sign))[..., None, None] * adjoint(inv(x))


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.SAME, Result.REAL),
    lambda x: [checked_square("slogdet", x)[:-2]] * 2,
    matrix_samples("any"),
    gradient=(_sign_gradient, lambda grad, x: grad[..., None, None] * adjoint(inv(x))),
    accuracy=accuracy.normwise(),
)
def slogdet(x: Tensor, /) -> SlogdetResult:
    """Return each determinant's sign and the logarithm of its magnitude: 0 and -inf if it is 0."""
