"""Linear algebra."""

from collections.abc import Iterable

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


@op(
    rules.ANY, "matmul", _matmul_samples, operator="matmul", consumed=["transpose_x", "transpose_y"]
)
def matmul(x: Tensor, y: Tensor, /, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """Return the matrix product `x @ y`, by NumPy's rules for vectors and batch axes.

    The flags swap the last two axes of an operand first.
    """
