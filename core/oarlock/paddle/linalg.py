"""Linear algebra."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._base.arguments import require_choice
from oarlock._declare.shapes import checked_axes
from oarlock._ops.linalg.matrices import adjoint
from oarlock.paddle._arguments import export, not_provided
from oarlock.paddle._functions.indexing import diagonal
from oarlock.paddle._functions.maths import cross
from oarlock.paddle._functions.meanings import every_if_none, norm

__all__ = [
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "cross",
    "diagonal",
    "eigh",
    "eigvalsh",
    "matrix_norm",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "triangular_solve",
    "vector_norm",
]


def svd(x: Tensor, full_matrices: bool = False) -> Any:
    return ol.linalg.svd(x, full_matrices)


def slogdet(x: Tensor) -> Tensor:
    return ol.stack(list(ol.linalg.slogdet(x)))


def qr(x: Tensor, mode: str = "reduced") -> Any:
    return ol.linalg.qr(x)[1] if mode == "r" else ol.linalg.qr(x, mode)


def _from_triangle(x: Tensor, UPLO: str) -> Tensor:
    require_choice("eigh", "UPLO", UPLO, "L", "U")
    lower = ol.tril(x if UPLO == "L" else adjoint(x))
    return lower + adjoint(ol.tril(lower, -1))


def eigh(x: Tensor, UPLO: str = "L") -> Any:
    return ol.linalg.eigh(_from_triangle(x, UPLO))


def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    return ol.linalg.eigvalsh(_from_triangle(x, UPLO))


def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False) -> Tensor:
    return ol.linalg.pinv(_from_triangle(x, "L") if hermitian else x, rcond)


def matrix_rank(
    x: Tensor, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None
) -> Tensor:
    x, atol = _from_triangle(x, "L") if hermitian else x, atol if tol is None else tol
    if atol is None:
        return ol.linalg.matrix_rank(x, rtol=rtol)
    values = ol.linalg.svdvals(x)
    floor = ol.maximum(values[..., 0] * (0 if rtol is None else rtol), atol)
    return ol.sum(values > floor[..., None], -1)


def vector_norm(
    x: Tensor, p: float = 2.0, axis: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = x if dtype is None else ol.astype(x, dtype)
    return ol.linalg.vector_norm(x, p, every_if_none(axis), keepdim)


def matrix_norm(
    x: Tensor, p: Any = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Tensor:
    axes = checked_axes("matrix_norm", axis, x.ndim)
    norms = ol.linalg.matrix_norm(ol.moveaxis(x, axes, (-2, -1)), p)
    return ol.expand_dims(norms, axes) if keepdim else norms


def cond(x: Tensor, p: Any = None) -> Tensor:
    if p in (None, 2, -2):
        values = ol.linalg.svdvals(x)
        ratio = values[..., 0] / values[..., -1]
        return 1 / ratio if p == -2 else ratio
    return matrix_norm(x, p) * matrix_norm(ol.linalg.inv(x), p)


def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    return ol.linalg.solve(x, y) if left else ol.linalg.solve(x.mT, y.mT).mT


def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    x = ol.triu(x) if upper else ol.tril(x)
    if unitriangular:
        x = ol.where(ol.eye(x.shape[-1], dtype=ol.bool, device=x.place), 1, x)
    return ol.linalg.solve(x.mT if transpose else x, y)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    lower = adjoint(y) if upper else y
    return triangular_solve(adjoint(lower), triangular_solve(lower, x, upper=False))


def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(ol.eye(x.shape[-1], dtype=x.dtype, device=x.place), x, upper)


def multi_dot(x: Sequence[Tensor]) -> Tensor:
    """The products are taken from left to right."""
    return reduce(ol.matmul, x)


def cov(
    x: Tensor, rowvar: bool = True, ddof: bool = True, fweights: Any = None, aweights: Any = None
) -> Tensor:
    if fweights is not None or aweights is not None:
        raise not_provided("cov with weights")
    rows = x[None] if x.ndim == 1 else x if rowvar or x.shape[0] == 1 else x.mT
    centred = rows - ol.mean(rows, 1, True)
    return ol.squeeze(centred @ adjoint(centred) / (rows.shape[1] - int(ddof)))


def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    if (matrix := cov(x, rowvar)).ndim == 0:
        return matrix / matrix
    spread = ol.sqrt(diagonal(matrix))
    return ol.clip(matrix / spread / spread[:, None], -1, 1)


export(globals(), ol.linalg)
