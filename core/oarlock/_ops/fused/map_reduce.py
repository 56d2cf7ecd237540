"""A program of elementwise ops and a reduction of its result, as one op."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from oarlock._base import dtypes
from oarlock._base.arguments import require_choice
from oarlock._base.dtypes import DType, DTypeLike
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, checked_axes, is_known_as
from oarlock._native import Tensor
from oarlock._ops.fused.map import Stage, check_program, encode, fused_map
from oarlock._ops.reductions import statistics

REDUCTIONS = ("sum", "mean", "max", "min")


def _reduced_shape(
    operands: list[Shape], *, reduction: str, axes: Shape, keepdims: bool, **_: Any
) -> Shape:
    require_choice("fused_map_reduce", "reduction", reduction, *REDUCTIONS)
    shape = broadcast_shape("fused_map_reduce", operands)
    reduced = checked_axes("fused_map_reduce", axes, len(shape))
    if reduction in ("max", "min") and any(is_known_as(shape[axis], 0) for axis in reduced):
        raise ValueError(
            f"fused_map_reduce: the axes of a {reduction} must not be empty, "
            f"got {axes} for shape {shape}"
        )
    lengths = [1 if axis in reduced else length for axis, length in enumerate(shape)]
    return tuple(n for axis, n in enumerate(lengths) if keepdims or axis not in reduced)


def _check_dtypes(operands: list[DType], *, program: str, dtype: DType, **_: Any) -> None:
    check_program(operands, program=program, dtype=dtype)


def _map_then_reduce(
    operands: list[Tensor],
    *,
    program: str,
    dtype: DType,
    reduction: str,
    axes: Shape,
    keepdims: bool,
) -> Tensor:
    terms = fused_map(operands, program, dtype)
    result: Tensor = getattr(statistics, reduction)(terms, tuple(axes), keepdims=keepdims)
    return result


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    """The terms are positive, so that a sum's error is relative to the sum."""
    dtype, rank = make.dtype, len(shape)
    operands = [make.within(shape, 0.5, 1), make.within(shape[-1:], 0.25, 1), make.given(0.25)]
    stages = [
        Stage("greater", dtypes.bool_, (0, 1)),
        Stage("multiply", dtype, (0, 1)),
        Stage("where", dtype, (3, 4, 2)),
    ]
    program = encode(stages)
    yield call(operands, program, dtype, "sum", list(range(rank))[-1:])
    yield call(operands, program, dtype, "mean", list(range(rank)), True)
    yield call(operands, program, dtype, "mean", list(range(-rank, 0, 2)))
    if 0 not in shape:
        yield call(operands, program, dtype, "max", list(range(rank))[:1], True)
        yield call(operands, program, dtype, "min", [])


@op(
    rules.FLOAT._replace(check=_check_dtypes),
    _reduced_shape,
    _samples,
    decomposition=_map_then_reduce,
    fused=True,
    method=False,
    accuracy=accuracy.summed_beside(lambda: 0),
)
def fused_map_reduce(
    operands: Annotated[Sequence[Tensor], OwnDType(*rules.ORDERED.accepts)],
    program: str,
    dtype: DTypeLike,
    reduction: str,
    axes: Sequence[int],
    keepdims: bool = False,
) -> Tensor:
    """Return the `"sum"`, `"mean"`, `"max"` or `"min"` of `fused_map(operands, program, dtype)`.

    `axes` are those of the operands' broadcast shape, and may be none. Kernels get them as they are
    given, and the operands in their own shapes.

    >>> x, weights = ol.asarray([[1.0, 2], [3, 5]]), ol.asarray([10.0, 1])
    >>> fused_map_reduce([x, weights], "multiply float32 %0 %1", "float32", "sum", [-1]).tolist()
    [12.0, 35.0]
    """
