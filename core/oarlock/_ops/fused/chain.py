"""A chain of elementwise ops, as one op."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import FUNCTIONS, op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.nn.basic import gelu
from oarlock._ops.shape.arrangement import broadcast_arrays

MOST_STAGES = 32
# Beside 0-D ones. A plan gives no more, and a kernel may decline more.
MOST_OPERANDS = 6

# The numbers are part of the plugin API, so new ones go last.
Stage = IntEnum(
    "Stage",
    """ADD SUBTRACT MULTIPLY DIVIDE MAXIMUM MINIMUM NEGATIVE ABS SQUARE CUBE RECIPROCAL SQRT RSQRT
    EXP EXPM1 LOG LOG1P SIN COS TANH SIGMOID ERF RELU GELU GELU_TANH""",
    start=0,
)


def _function_of(stage: Stage) -> Callable[..., Tensor]:
    if stage is Stage.CUBE:
        return lambda x, _: x**3
    if stage is Stage.GELU_TANH:
        return lambda x, _: gelu(x, approximate=True)
    function = FUNCTIONS[stage.name.lower()]
    return function if stage <= Stage.MINIMUM else lambda x, _: function(x)


def in_broadcast_shape(
    result: Tensor, operands: list[Tensor], reads: Sequence[Iterable[int | None]]
) -> Tensor:
    """Broadcast the last stage's result with the operands that do not reach it.

    `reads` has the values that each stage reads. No lengths are compared, so they may be open.
    """
    reaching: set[int | None] = {len(operands) + len(reads) - 1}
    for number, sources in reversed(list(enumerate(reads, len(operands)))):
        reaching.update(sources if number in reaching else ())
    unread = [item for number, item in enumerate(operands) if number not in reaching]
    return broadcast_arrays(result, *unread)[0] if unread else result


def _chain(operands: list[Tensor], *, stages: Shape, first: Shape, second: Shape) -> Tensor:
    dtype = result_type(*operands)
    values = [item.astype(dtype, copy=False) for item in operands]
    reads = []
    for stage, x, y in zip(stages, first, second, strict=True):
        values.append(_function_of(Stage(stage))(values[x], values[y]))
        reads.append((x, y) if stage <= Stage.MINIMUM else (x,))
    return in_broadcast_shape(values[-1], operands, reads)


def _chain_shape(operands: list[Shape], *, stages: Shape, first: Shape, second: Shape) -> Shape:
    if not 0 < len(stages) == len(first) == len(second) <= MOST_STAGES:
        raise ValueError(
            f"fused_elementwise: stages, first and second must have one length, from 1 to "
            f"{MOST_STAGES}, got {len(stages)}, {len(first)} and {len(second)}"
        )
    for count, (stage, *sources) in enumerate(
        zip(stages, first, second, strict=True), len(operands)
    ):
        if not 0 <= stage < len(Stage) or not all(0 <= source < count for source in sources):
            raise ValueError(
                f"fused_elementwise: a stage must be below {len(Stage)} and read earlier values, "
                f"got stage {stage} of values {sources} as value {count}"
            )
    return broadcast_shape("fused_elementwise", operands)


def _chain_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    """Halving is exact, so each stage has the operand that the reference's has."""
    x, y, half = make.within(shape, 0.5, 2), make.within(shape[-1:], 0.5, 2), make.given(0.5)
    yield call(
        [x, y, half],
        [Stage.MULTIPLY.value, Stage.ADD.value, Stage.SQRT.value],
        [0, 3, 4],
        [1, 2, 4],
    )
    for stage in Stage if len(shape) == 1 and shape[0] < 100 else (Stage.DIVIDE, Stage.TANH):
        limit = 1 if stage is Stage.COS else 4
        others = [make(shape)] if stage <= Stage.MINIMUM else []
        yield call(
            [make.within(shape, 0.1, limit), half, *others],
            [Stage.MULTIPLY.value, stage.value],
            [0, 2 + len(others)],
            [1, 2],
        )


@op(
    rules.FLOAT,
    _chain_shape,
    _chain_samples,
    decomposition=_chain,
    fused=True,
    method=False,
    accuracy=accuracy.rounded_beside(lambda: 1),
)
def fused_elementwise(
    operands: Sequence[Tensor], stages: Sequence[int], first: Sequence[int], second: Sequence[int]
) -> Tensor:
    """Return the last value of a chain, in the shape to which the operands broadcast.

    The values are the operands and then the stages' results. A stage applies an op to the values
    whose numbers are in `first` and `second`. From 0, the ops are add, subtract, multiply, divide,
    maximum and minimum; then, ignoring `second`, negative, abs, square, `x ** 3`, reciprocal, sqrt,
    rsqrt, exp, expm1, log, log1p, sin, cos, tanh, sigmoid, erf, relu, gelu and its `tanh` form.
    """
