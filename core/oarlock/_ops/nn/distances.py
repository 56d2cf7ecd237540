"""How alike two vectors are."""

from oarlock._base.arguments import checked_number
from oarlock._declare.catalog import composite
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.linalg.norms import norm
from oarlock._ops.linalg.vector_norms import vector_norm
from oarlock._ops.reductions import statistics
from oarlock._ops.shape.arrangement import broadcast_arrays


@composite(method=False, aliases={"axis": "dim"})
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the dot products along an axis, over the product of the norms or else `eps`."""
    checked_number("cosine_similarity", "eps", eps)

    def cosine(x1: Tensor, x2: Tensor) -> Tensor:
        x1, x2 = broadcast_arrays(x1, x2)
        sizes = vector_norm(x1, 2, axis) * vector_norm(x2, 2, axis)
        return statistics.sum(x1 * x2, axis) / sizes.clip(min=eps)

    return in_float32(cosine)(x1.astype(result_type(x1, x2), copy=False), x2)


@composite(method=False)
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return the `p`-norm of `x - y + epsilon` along the last axis."""
    distance = in_float32(lambda x, y: vector_norm(x - y + epsilon, p, -1, keepdim))
    return distance(x.astype(result_type(x, y), copy=False), y)


@composite(method=False, aliases={"x": "input", "axis": "dim", "epsilon": "eps"})
def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Tensor:
    """Return `x` over its `p`-norm along an axis, or over `epsilon` where that is larger.

    >>> F.normalize(ol.asarray([[0.0, 2], [0, 0]])).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    wide = at_least_float32(x)
    result = wide / norm(wide, p, axis, keepdims=True).maximum(epsilon)
    return result.astype(x.dtype, copy=False) if x.dtype.kind == "float" else result
