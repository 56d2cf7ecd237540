"""Eigenvalues and eigenvectors."""

from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Shape
from oarlock._native import Tensor
from oarlock._ops.elementwise.complex_numbers import conj, imag, real
from oarlock._ops.indexing.gathering import take_along_axis
from oarlock._ops.linalg.matrices import (
    adjoint,
    checked_square,
    diagonal_mask,
    fold_to_lower,
    matrix_op,
    matrix_samples,
    reciprocal_gaps,
)
from oarlock._ops.linalg.solving import solve


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _shapes(caller: str, x: Shape) -> list[Shape]:
    square = checked_square(caller, x)
    return [square[:-1], square]


def _recomposed(values: Tensor, vectors: Tensor) -> Tensor:
    return (vectors * values[..., None, :]) @ adjoint(vectors)


def _hermitian_vectors_gradient(grad: Tensor, eigenvalues: Tensor, eigenvectors: Tensor) -> Tensor:
    core = (adjoint(eigenvectors) @ grad) * reciprocal_gaps(eigenvalues)
    return fold_to_lower(eigenvectors @ core @ adjoint(eigenvectors))


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.REAL, Result.SAME),
    lambda x: _shapes("eigh", x),
    matrix_samples("hermitian"),
    gradient=(
        lambda grad, eigenvectors: fold_to_lower(_recomposed(grad, eigenvectors)),
        _hermitian_vectors_gradient,
    ),
    accuracy=accuracy.normwise(
        lambda x, values, vectors: (
            values,
            _recomposed(values, vectors),
            adjoint(vectors) @ vectors,
        )
    ),
)
def eigh(x: Tensor, /) -> EigResult:
    """Return the ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    Only the lower triangle is read.
    """


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.REAL),
    lambda x: _shapes("eigvalsh", x)[0],
    matrix_samples("hermitian"),
    gradient=lambda grad, x: fold_to_lower(_recomposed(grad, eigh(x).eigenvectors)),
    decomposition=lambda x: eigh(x).eigenvalues,
    accuracy=accuracy.normwise(),
)
def eigvalsh(x: Tensor, /) -> Tensor:
    """Return the eigenvalues of `eigh` alone."""


def _unordered(values: Tensor) -> tuple[Tensor, ...]:
    """Return the values as seen from two directions that no sample's eigenvalues line up in."""
    return tuple((real(values) + slope * imag(values)).sort() for slope in (0.37, -1.61))


def _eig_invariants(x: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, ...]:
    residual = x @ vectors - vectors * values[..., None, :]
    return *_unordered(values), residual, real(vectors * conj(vectors)).sum(-2)


def _values_gradient(grad: Tensor, eigenvectors: Tensor) -> Tensor:
    return solve(adjoint(eigenvectors), grad[..., None] * adjoint(eigenvectors))


def _vectors_gradient(grad: Tensor, eigenvalues: Tensor, eigenvectors: Tensor) -> Tensor:
    back = adjoint(eigenvectors)
    core = back @ grad
    stretch = diagonal_mask(core.shape[-1]).where(real(core), 0)  # Each keeps a length of 1.
    core = (core - back @ eigenvectors @ stretch) * conj(reciprocal_gaps(eigenvalues))
    return solve(back, core @ back)


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.COMPLEX, Result.COMPLEX),
    lambda x: _shapes("eig", x),
    matrix_samples("normal"),
    gradient=(_values_gradient, _vectors_gradient),
    accuracy=accuracy.normwise(_eig_invariants),
)
def eig(x: Tensor, /) -> EigResult:
    """Return complex eigenvalues, in no set order, and eigenvectors as columns of length 1."""


def _lone_values_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    values, vectors = eig(x)
    # `eig` may give them in another order.
    nearest = (values[..., None] - out[..., None, :]).abs().argsort(stable=True)
    ties = ((values[..., None] == values[..., None, :]).tril(-1)).sum(-1, keepdims=True)
    order = take_along_axis(nearest, ties, -1)[..., 0]
    return _values_gradient(take_along_axis(grad, order, -1), vectors)


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.COMPLEX),
    lambda x: _shapes("eigvals", x)[0],
    matrix_samples("normal"),
    gradient=_lone_values_gradient,
    decomposition=lambda x: eig(x).eigenvalues,
    accuracy=accuracy.normwise(lambda x, values: _unordered(values)),
)
def eigvals(x: Tensor, /) -> Tensor:
    """Return the eigenvalues of `eig` alone."""
