"""Factorisations with a triangular factor."""

from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Raises, Shape
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros_like
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.linalg.matrices import (
    adjoint,
    checked_matrices,
    checked_square,
    fold_to_lower,
    half_lower,
    matrix_op,
    matrix_samples,
    shorter,
    singular_samples,
)
from oarlock._ops.linalg.solving import solve


def _cholesky_gradient(grad: Tensor, out: Tensor, upper: bool) -> Tensor:
    if upper:
        return adjoint(_cholesky_gradient(adjoint(grad), adjoint(out), upper=False))
    back = adjoint(out)
    return fold_to_lower(solve(back, adjoint(solve(back, half_lower(back @ grad)))))


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE,
    lambda x, *, upper: checked_square("cholesky", x),
    matrix_samples("positive", {}, {"upper": True}),
    gradient=_cholesky_gradient,
    accuracy=accuracy.normwise(),
    raises=Raises(ValueError, singular_samples),
)
def cholesky(x: Tensor, /, upper: bool = False) -> Tensor:
    """Return the lower triangular `L` with `L @ conj(L).mT == x`, or with `upper` its adjoint.

    Only that triangle of `x` is read. A matrix that is not positive definite raises LinAlgError.
    """


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _qr_shapes(x: Shape, *, complete: bool) -> list[Shape]:
    *batch, rows, columns = checked_matrices("qr", x)
    inner = rows if complete else shorter(rows, columns)
    return [(*batch, rows, inner), (*batch, inner, columns)]


def _qr_gradient(of_q: Tensor, of_r: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    count = min(R.shape[-2:])
    leading, square = Q[..., :count], R[..., :count, :count]
    # A tall matrix may have more columns of Q, and a wide one has more of R.
    beyond = of_r[..., :count, count:]
    total = of_q[..., :count] - Q[..., count:] @ (adjoint(of_q[..., count:]) @ leading)
    total = total + leading @ (R[..., :count, count:] @ adjoint(beyond))
    lower = half_lower(square @ adjoint(of_r[..., :count, :count]) - adjoint(total) @ leading)
    total = total + leading @ (lower + adjoint(lower))
    return concat([adjoint(solve(square, adjoint(total))), leading @ beyond], -1)


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.SAME, Result.SAME),
    _qr_shapes,
    matrix_samples("any", {"complete": False}, {"complete": True}, square=False),
    gradient=(
        lambda grad, Q, R: _qr_gradient(grad, zeros_like(R), Q, R),
        lambda grad, Q, R: _qr_gradient(zeros_like(Q), grad, Q, R),
    ),
    accuracy=accuracy.normwise(lambda x, Q, R: (Q @ R, adjoint(Q) @ Q, R.tril(-1))),
)
def _qr(x: Tensor, complete: bool) -> QRResult:
    """Return orthonormal columns `Q` and an upper triangular `R` with a real diagonal."""


@composite(method=False)
def qr(x: Tensor, /, mode: object = "reduced") -> QRResult:
    """Return orthonormal columns `Q` and an upper triangular `R` such that `Q @ R` is `x`.

    The mode "complete" makes `Q` square.
    """
    if not isinstance(mode, str) or mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', got {mode!r}")
    return _qr(x, mode == "complete")
