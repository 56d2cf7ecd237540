"""Products of one input with several weights, and what ops that end as `fused_linear` share."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeAlias

from oarlock._base.dtypes import bfloat16, float16
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import is_open
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.elementwise.conversion import astype, at_least_float32
from oarlock._ops.fused.blocks import Activation, checked_product, finished, require_matrix
from oarlock._ops.indexing.gathering import concat

_FLOATS = OwnDType(*rules.FLOAT.accepts)
FloatWeight: TypeAlias = Annotated[Tensor, _FLOATS]


def total_length(lengths: Iterable[int]) -> int:
    first, *others = lengths
    return UNKNOWN if others and any(map(is_open, [first, *others])) else sum(others, first)


def sample_columns(x: Shape) -> int:
    """Return more than a kernel's tile has, unless `x` is so long that checks would be slow."""
    return 35 if max(x, default=0) < 500 else 5


def epilogue_samples(make: Inputs, shape: Shape) -> list[dict[str, Any]]:
    """Return four choices of bias, activation and residual for a result of this shape."""
    bias, residual = make.within(shape[-1:], -2, 2), make.within(shape, -2, 2)
    return [
        {},
        {"bias": bias, "residual": residual, "activation": Activation.GELU.value},
        {"residual": residual},
        {"bias": bias, "activation": Activation.RELU.value},
    ]


def _shape(
    x: Shape,
    weights: Sequence[Shape],
    bias: Shape | None,
    residual: Shape | None,
    *,
    activation: int,
) -> Shape:
    for weight in weights:
        require_matrix("fused_linears", "each weight", x, weight)
    result = (*x[:-1], total_length(weight[1] for weight in weights))
    return checked_product("fused_linears", result, bias, residual, activation)


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x, depth, columns = make.within(shape, -2, 2), shape[-1], sample_columns(shape)
    epilogues = epilogue_samples(make, (*shape[:-1], 2 * columns - 2))
    choices = [(make.dtype,) * 2, (bfloat16,) * 2, (float16,) * 2, (float16, make.dtype)]
    for dtypes, given in zip(choices, epilogues, strict=True):
        first, second = (make.in_dtype(dtype) for dtype in dtypes)
        yield call(
            x,
            [first.within((depth, columns), -1, 1), second.within((columns - 2, depth), -1, 1).T],
            **given,
        )


def side_by_side(
    x: Tensor,
    weights: Sequence[Tensor],
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: int,
) -> Tensor:
    wide = at_least_float32(x)
    parts = [wide @ astype(weight, wide.dtype, copy=False) for weight in weights]
    product = parts[0] if len(parts) == 1 else concat(parts, -1)
    result = finished(product if bias is None else product + bias, residual, activation)
    return astype(result, x.dtype, copy=False)


@op(
    rules.FLOAT,
    _shape,
    _samples,
    decomposition=side_by_side,
    fused=True,
    method=False,
    accuracy=accuracy.summed_beside(
        lambda x, weights, bias, residual: side_by_side(
            x.abs(),
            [weight.abs() for weight in weights],
            *(None if item is None else item.abs() for item in (bias, residual)),
            activation=Activation.NONE,
        )
    ),
)
def fused_linears(
    x: Tensor,
    weights: Annotated[Sequence[Tensor], _FLOATS],
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """Return `fused_linear(x, concat(weights, 1), ...)`, where each weight keeps its own dtype.

    >>> weights = [ol.asarray([[1.0], [2.0]], "bfloat16"), ol.asarray([[0.0, 3.0], [1.0, 0.0]])]
    >>> fused_linears(ol.asarray([10.0, 1.0]), weights).tolist()
    [12.0, 1.0, 30.0]
    """
