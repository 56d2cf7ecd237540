"""Linear algebra."""

import math
from collections.abc import Iterable

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._native import Tensor

__all__ = ["matmul"]


def _matmul_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    depth = shape[-1]
    x = make.within(shape, -2, 2)
    if len(shape) >= 2:
        yield call(x, make.within((*shape[:-2], depth, shape[-2]), -2, 2))
        yield call(x, make.within(shape, -2, 2), transpose_y=True)
    yield call(x, make.within((depth,), -2, 2))
    yield call(x, make((depth, 19)))
    yield call(x, make((2, *(1 for _ in shape[:-2]), depth, 3)))


def _with_vector_axes(grad: Tensor, x_rank: int, y_rank: int) -> Tensor:
    """Give back the axes that a product with a vector drops."""
    grad = grad[..., None] if y_rank == 1 else grad
    return grad[..., None, :] if x_rank == 1 else grad


def _left_gradient(
    grad: Tensor, x_shape: Shape, y: Tensor, transpose_x: bool, transpose_y: bool
) -> Tensor:
    y_transposed = y[None] if y.ndim == 1 else y if transpose_y else y.mT
    result = _with_vector_axes(grad, len(x_shape), y.ndim) @ y_transposed
    return result.mT if transpose_x and len(x_shape) > 1 else result


def _right_gradient(
    grad: Tensor, x: Tensor, y_shape: Shape, transpose_x: bool, transpose_y: bool
) -> Tensor:
    left = x[None] if x.ndim == 1 else x.mT if transpose_x else x
    grad = _with_vector_axes(grad, x.ndim, len(y_shape))
    result = summed_over_rows(left, grad) if len(y_shape) <= 2 else left.mT @ grad
    return result[:, 0] if len(y_shape) == 1 else result.mT if transpose_y else result


def summed_over_rows(x: Tensor, grad: Tensor) -> Tensor:
    """Return the gradient of a matrix that every row of `x` was multiplied by."""
    rows = math.prod(x.shape[:-1])
    return x.reshape(rows, x.shape[-1]).T @ grad.reshape(rows, grad.shape[-1])


@op(
    rules.ANY,
    "matmul",
    _matmul_samples,
    operator="matmul",
    consumed=["transpose_x", "transpose_y"],
    gradient={"x": _left_gradient, "y": _right_gradient},
    accuracy=accuracy.SUMMED_IN_ANY_ORDER,
)
def matmul(x: Tensor, y: Tensor, /, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """Return the matrix product `x @ y`, by NumPy's rules for vectors and batch axes.

    The flags swap the last two axes of an operand first.
    """
