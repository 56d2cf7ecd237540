"""The singular value decomposition, and the pseudo-inverse that it gives."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.arithmetic import maximum
from oarlock._ops.elementwise.complex_numbers import real
from oarlock._ops.elementwise.dtype_queries import finfo
from oarlock._ops.linalg.matrices import (
    adjoint,
    checked_matrices,
    diagonal_mask,
    inexact,
    matrix_op,
    matrix_samples,
    reciprocal_gaps,
    shorter,
)


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _svd_shapes(x: Shape, *, full_matrices: bool) -> list[Shape]:
    *batch, rows, columns = checked_matrices("svd", x)
    count = shorter(rows, columns)
    left, right = (rows, columns) if full_matrices else (count, count)
    return [(*batch, rows, left), (*batch, count), (*batch, right, columns)]


def _recomposed(U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    count = S.shape[-1]
    return (U[..., :count] * S[..., None, :]) @ Vh[..., :count, :]


def _left_gradient(grad: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    count, scales = S.shape[-1], S[..., None, :]
    leading = U[..., :count]
    within = adjoint(leading) @ grad[..., :count]
    skew = within - adjoint(within)
    # The gaps between the squares, in factors that neither overflow nor underflow.
    sums = diagonal_mask(count).where(1, scales / 2 + S[..., None] / 2)
    core = skew * reciprocal_gaps(S) * (scales / 2 / sums)
    if U.dtype.kind == "complex":  # U and Vh share a phase, so each takes half of its change.
        core = core + diagonal_mask(count).where(skew, 0) / 4 / scales
    result = leading @ core
    if U.shape[-2] > count:
        outside = grad[..., :count] - leading @ within
        outside = outside - U[..., count:] @ (adjoint(grad[..., count:]) @ leading)
        result = result + outside / scales
    return result @ Vh[..., :count, :]


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.SAME, Result.REAL, Result.SAME),
    _svd_shapes,
    matrix_samples("any", {"full_matrices": False}, {}, square=False),
    gradient=(
        _left_gradient,
        lambda grad, U, Vh: _recomposed(U, grad, Vh),
        lambda grad, U, S, Vh: adjoint(_left_gradient(adjoint(grad), adjoint(Vh), S, adjoint(U))),
    ),
    accuracy=accuracy.normwise(
        lambda x, U, S, Vh: (S, _recomposed(U, S, Vh), adjoint(U) @ U, Vh @ adjoint(Vh))
    ),
)
def svd(x: Tensor, /, full_matrices: bool = True) -> SVDResult:
    """Return `U`, `S` and `Vh` such that `(U * S[..., None, :]) @ Vh` is `x`. `S` descends.

    `full_matrices` makes `U` and `Vh` square, with vectors that play no part in that product.
    """


def _values_gradient(grad: Tensor, x: Tensor) -> Tensor:
    U, _, Vh = svd(x, full_matrices=False)
    return _recomposed(U, grad, Vh)


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.REAL),
    lambda x: (*checked_matrices("svdvals", x)[:-2], shorter(*x[-2:])),
    matrix_samples("any", square=False),
    gradient=_values_gradient,
    decomposition=lambda x: svd(x, full_matrices=False).S,
    accuracy=accuracy.normwise(),
)
def svdvals(x: Tensor, /) -> Tensor:
    """Return the singular values of each matrix, in descending order."""


def _tolerance(caller: str, x: Tensor, rtol: Any) -> Any:
    """Return the tolerance in the precision of `x`, so that it promotes nothing."""
    limits = finfo(x.dtype)
    if rtol is None:
        lengths = x.shape[-2:]
        rtol = (maximum(*lengths) if -1 in shown(lengths) else max(lengths)) * limits.eps
    if isinstance(rtol, int | float):
        return rtol
    if isinstance(rtol, complex) or rtol.dtype.kind == "complex":
        raise TypeError(f"{caller}: rtol must be real, got {rtol!r}")
    broadcast_shape(caller, [x.shape[:-2], rtol.shape])
    return rtol.astype(limits.dtype)


def _is_negligible(S: Tensor, rtol: Any) -> Tensor:
    return (rtol if isinstance(rtol, int | float) else real(rtol)[..., None]) * S[..., :1] >= S


@composite(method=False)
def matrix_rank(x: Tensor, /, *, rtol: Operand | None = None) -> Tensor:
    """Return how many singular values of each matrix exceed `rtol` times its largest.

    By default `rtol` is the longer side times the dtype's epsilon. A non-finite matrix gives 0.
    """
    checked_matrices("matrix_rank", x.shape)
    x = inexact(x.detach())
    S = svdvals(x)
    return (~(_is_negligible(S, _tolerance("matrix_rank", x, rtol)) | S.isnan())).sum(-1)


def _pinv_shape(x: Shape, rtol: Shape) -> Shape:
    return (*broadcast_shape("pinv", [checked_matrices("pinv", x)[:-2], rtol]), x[-1], x[-2])


def _pinv_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) >= 2:
        yield call(make.matrices(shape), 1e-4)


def _pinv_by_svd(x: Tensor, rtol: Tensor) -> Tensor:
    U, S, Vh = svd(x, full_matrices=False)
    return _recomposed(adjoint(Vh), _is_negligible(S, rtol).where(0, 1 / S), adjoint(U))


def _pinv_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """Holds while the rank does. Unlike that of `svd`, it allows repeated singular values."""
    # Its terms hold up to three factors of `out`, so it is worked out at a scale of 1.
    unit = out.detach().abs().mean((-2, -1), keepdims=True)
    unit = (unit > 0).where(unit, 1)
    grad, x, out = grad * unit, x * unit, out / unit
    back = adjoint(out)
    left, right = adjoint(grad) @ (out @ back), (back @ out) @ adjoint(grad)
    return (left - x @ (out @ left) + right - (right @ out) @ x - back @ grad @ back) * unit


@matrix_op(
    rules.AS_SINGLE_OR_DOUBLE,
    _pinv_shape,
    _pinv_samples,
    gradient=_pinv_gradient,
    decomposition=_pinv_by_svd,
    accuracy=accuracy.normwise(),
)
def _pinv(x: Tensor, rtol: Operand) -> Tensor:
    """Return the pseudo-inverse. Kernels broadcast the real part of `rtol` with the batch axes."""


@composite(method=False, aliases={"rtol": "rcond"})
def pinv(x: Tensor, /, rtol: Operand | None = None) -> Tensor:
    """Return the pseudo-inverses, from the singular values that `matrix_rank` counts."""
    checked_matrices("pinv", x.shape)
    x = inexact(x)
    return _pinv(x, _tolerance("pinv", x, rtol))
