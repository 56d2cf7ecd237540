"""Matrix products for operands of set ranks, composed of `matmul`."""

from oarlock._declare.catalog import composite
from oarlock._native import Tensor
from oarlock._ops.linalg.matmul import matmul
from oarlock._ops.shape.lengths import with_shape

__all__ = ["addmm", "bmm", "dot", "mm", "mv"]


def _require_ranks(caller: str, wanted: str, ranks: tuple[int, int], x: Tensor, y: Tensor) -> None:
    if (x.ndim, y.ndim) != ranks:
        raise ValueError(f"{caller}: expected {wanted}, got shapes {x.shape} and {y.shape}")


@composite(aliases={"x": "input", "y": "mat2"})
def mm(x: Tensor, y: Tensor, /) -> Tensor:
    """As `matmul`."""
    return matmul(x, y)


@composite(aliases={"x": "input", "y": "mat2"})
def bmm(x: Tensor, y: Tensor, /) -> Tensor:
    """Return the products of two equally long stacks of matrices."""
    _require_ranks("bmm", "two tensors with three axes", (3, 3), x, y)
    return matmul(x, with_shape("bmm", "y", y, [x.shape[0], x.shape[2], y.shape[2]]))


@composite()
def mv(x: Tensor, vec: Tensor, /) -> Tensor:
    """Return the product of a matrix and a vector."""
    _require_ranks("mv", "a matrix and a vector", (2, 1), x, vec)
    return matmul(x, vec)


@composite(aliases={"x": "input", "y": "tensor"})
def dot(x: Tensor, y: Tensor, /) -> Tensor:
    """Return `sum(x * y)` for two vectors, or for each row of two matrices of one shape."""
    _require_ranks("dot", "two vectors or two matrices", (2, 2) if x.ndim > 1 else (1, 1), x, y)
    y = with_shape("dot", "y", y, x.shape)
    return matmul(x, y) if x.ndim == 1 else matmul(x[:, None], y[..., None])[:, 0, 0]


@composite()
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * (x @ y)` for two matrices. A `beta` of 0 hides NaNs too."""
    _require_ranks("addmm", "two matrices", (2, 2), x, y)
    product = matmul(x, y) if alpha == 1 else matmul(x, y) * alpha
    addend = (
        input if beta == 1 else input.isfinite().where(input, 0) * 0 if beta == 0 else input * beta
    )
    return product + addend.broadcast_to(product.shape)
