"""The steps of which optimizers are made. They run in place, and each makes one pass."""

from collections.abc import Iterable

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.maths import sqrt


def _scaled_add_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), make(shape), 0.75, -0.5)
    yield call(make(shape), make(shape[-1:]), 1.0, 0.25, True)


def _scaled_add(x: Tensor, y: Tensor, *, alpha: float, beta: float, squares: bool) -> Tensor:
    return (x if alpha == 1 else alpha * x) + (beta * y * y if squares else beta * y)


@op(
    rules.FLOAT,
    "elementwise",
    _scaled_add_samples,
    decomposition=in_float32(_scaled_add),
    method=False,
    gradient={
        "x": lambda grad, alpha: grad * alpha,
        "y": lambda grad, y, beta, squares: grad * (2 * beta * y if squares else beta),
    },
    accuracy=accuracy.rounded_beside(lambda x, alpha: alpha * x),
)
def scaled_add(x: Tensor, y: Tensor, alpha: float, beta: float, squares: bool = False) -> Tensor:
    """Return `alpha * x + beta * y`, or with `squares`, `alpha * x + beta * y * y`.

    A result too small to be a normal number may be 0.
    """


def _adam_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), make(shape), make.within(shape, 1, 4), 0.5, 0.125, 0.75)


def _adam_step(
    x: Tensor, first: Tensor, second: Tensor, *, rate: float, epsilon: float, kept: float
) -> Tensor:
    return (x if kept == 1 else kept * x) - rate * first / (sqrt(second) + epsilon)


@op(
    rules.FLOAT,
    "elementwise",
    _adam_samples,
    decomposition=in_float32(_adam_step),
    method=False,
    gradient={
        "x": lambda grad, kept: grad * kept,
        "first": lambda grad, second, rate, epsilon: grad * -rate / (sqrt(second) + epsilon),
        "second": lambda grad, first, second, rate, epsilon: (
            grad * (rate / 2) * first / (sqrt(second) * (sqrt(second) + epsilon).square())
        ),
    },
    accuracy=accuracy.rounded_beside(lambda x, kept: kept * x),
)
def adam_step(
    x: Tensor, first: Tensor, second: Tensor, rate: float, epsilon: float, kept: float = 1.0
) -> Tensor:
    """Return `kept * x - rate * first / (sqrt(second) + epsilon)`."""
