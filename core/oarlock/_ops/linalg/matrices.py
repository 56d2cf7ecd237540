"""What the ops of `oarlock.linalg` share. A tensor's last two axes hold its matrices."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from oarlock._declare.catalog import op
from oarlock._declare.samples import Inputs, MatrixKind, Sample, Sampler, Shape, call
from oarlock._declare.shapes import is_open, may_equal, shown
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import arange
from oarlock._ops.elementwise.complex_numbers import conjugated

# Declares an op that takes cubic time, is no method, and has its gradient written with adjoints.
matrix_op = partial(op, complex_gradient="direct", costly=True, method=False)


def _refuse(message: str) -> NoReturn:
    from numpy.linalg import LinAlgError

    raise LinAlgError(message)


def checked_matrices(caller: str, shape: Shape) -> Shape:
    if len(shape) < 2:
        _refuse(f"{caller}: x must have at least two axes, got shape {shown(shape)}")
    return shape


def checked_square(caller: str, shape: Shape) -> Shape:
    """Return the shape, in which one known length of the matrices stands for both."""
    *batch, rows, columns = checked_matrices(caller, shape)
    if not may_equal([rows], [columns]):
        _refuse(f"{caller}: x must hold square matrices, got shape {shown(shape)}")
    return (*batch, *[columns if is_open(rows) else rows] * 2)


def shorter(rows: int, columns: int) -> int:
    """For a shape rule, in which either may be open."""
    return UNKNOWN if rows != columns and min(rows, columns) < 0 else min(rows, columns)


def square_shape(shape: Shape) -> Shape:
    return (*shape[:-2], *[min(shape[-2:])] * 2)


def matrix_samples(kind: MatrixKind, *variants: dict[str, Any], square: bool = True) -> Sampler:
    """Return a sampler that makes a call with each of `variants`, or else one with no keywords."""

    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        if len(shape) >= 2:
            x = make.matrices(square_shape(shape) if square else shape, kind)
            yield from (call(x, **variant) for variant in variants or [{}])

    return samples


def singular_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make.given([[[2, 1], [1, 2]], [[0, 0], [0, 0]]]))


def adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def diagonal_mask(length: Any) -> Tensor:
    return arange(length)[:, None] == arange(length)


def fold_to_lower(x: Tensor) -> Tensor:
    """Return the gradient of the triangle that a Hermitian matrix was read from, given its own."""
    return half_lower(x + adjoint(x))


def half_lower(x: Tensor) -> Tensor:
    """Return the lower triangle, with its diagonal halved."""
    return diagonal_mask(x.shape[-1]).where(x / 2, x.tril())


def reciprocal_gaps(values: Tensor) -> Tensor:
    """Return `1 / (values[j] - values[i])` at `[i, j]`, and zeros on the diagonal."""
    mask = diagonal_mask(values.shape[-1])
    return mask.where(0, 1 / mask.where(1, values[..., None, :] - values[..., None]))


def inexact(x: Tensor) -> Tensor:
    """Return `x`, as float32 if it holds integers or bools."""
    return x if x.dtype.kind in ("float", "complex") else x.astype("float32")
