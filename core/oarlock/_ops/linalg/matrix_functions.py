"""The functions of `oarlock.linalg` that are composed of other ops."""

import math
from numbers import Real

from oarlock._base.dtypes import DTypeLike
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import checked_axis, may_equal
from oarlock._native import Tensor
from oarlock._ops.linalg.matrices import checked_matrices, checked_square, diagonal_mask, inexact
from oarlock._ops.linalg.singular_values import svdvals
from oarlock._ops.linalg.solving import inv
from oarlock._ops.linalg.vector_norms import largest, vector_norm
from oarlock._ops.reductions import statistics
from oarlock._ops.shape.arrangement import stack


@composite(method=False)
def diagonal(x: Tensor, /, offset: int = 0) -> Tensor:
    """Return a copy of the diagonal of each matrix that is `offset` places above the main one."""
    checked_matrices("diagonal", x.shape)
    corner = x[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, _, columns = corner.shape
    block = corner[..., :columns, :]
    flat = block.reshape([*batch, block.shape[-2] * columns])
    return flat[..., :: columns + 1].clone()


@composite(method=False)
def trace(x: Tensor, /, offset: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return the sum of each `diagonal`, in the dtype that `sum` gives."""
    checked_matrices("trace", x.shape)
    return diagonal(x, offset).sum(-1, dtype)


@composite(method=False)
def outer(x: Tensor, y: Tensor, /) -> Tensor:
    """Return the matrix of products `x[i] * y[j]` of two vectors."""
    if (x.ndim, y.ndim) != (1, 1):
        raise ValueError(f"outer: x and y must be vectors, got shapes {x.shape} and {y.shape}")
    return x[:, None] * y


@composite(method=False)
def cross(x: Tensor, y: Tensor, /, axis: int = -1) -> Tensor:
    """Return the cross product along an axis of length 3 in each. The other axes broadcast."""
    left, right = (item.moveaxis(checked_axis("cross", axis, item.ndim), -1) for item in (x, y))
    if not may_equal([left.shape[-1], right.shape[-1]], [3, 3]):
        raise ValueError(
            f"cross: axis {axis} must have length 3, got shapes {x.shape} and {y.shape}"
        )
    # If the length was unknown, this refuses a wrong one when it runs.
    left, right = (item.reshape([*item.shape[:-1], 3]) for item in (left, right))
    pairs = [(1, 2), (2, 0), (0, 1)]
    return stack(
        [left[..., i] * right[..., j] - left[..., j] * right[..., i] for i, j in pairs], axis
    )


@composite(method=False)
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Return the product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    checked_square("matrix_power", x.shape)
    if n == 0:
        return diagonal_mask(x.shape[-1]).broadcast_to(x.shape).astype(x.dtype)
    base = result = inv(x) if n < 0 else x
    for bit in f"{abs(int(n)):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if result is x else result


_MATRIX_NORMS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@composite(method=False, aliases={"ord": "p"})
def matrix_norm(x: Tensor, /, ord: object = "fro", *, keepdims: bool = False) -> Tensor:
    """Return a norm of each matrix: "fro", "nuc" (the sum of singular values), or by number.

    1, 2 and inf give the largest column sum of magnitudes, singular value and row sum. Their
    negatives give the least.
    """
    checked_matrices("matrix_norm", x.shape)
    ord = ord.item() if isinstance(ord, Real) and hasattr(ord, "item") else ord  # NumPy's scalars.
    if not isinstance(ord, str | int | float) or ord not in _MATRIX_NORMS:
        raise ValueError(f"matrix_norm: ord must be one of {_MATRIX_NORMS}, got {ord!r}")
    if isinstance(ord, str):
        result = vector_norm(x, 2, (-2, -1)) if ord == "fro" else svdvals(x).sum(-1)
    else:
        sizes = (
            svdvals(x)
            if abs(ord) == 2
            else statistics.sum(inexact(x).abs(), -2 if abs(ord) == 1 else -1)
        )
        result = largest(sizes, -1, keepdims=False) if ord > 0 else sizes.min(-1)
    return result[..., None, None] if keepdims else result
