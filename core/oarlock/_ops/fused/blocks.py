"""Ops that stand for several others. Plans use each one where the chosen backend has a kernel."""

from collections.abc import Iterable
from enum import IntEnum

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.gradients import passed_on
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.linalg.matmul import summed_over_rows
from oarlock._ops.nn import basic
from oarlock._ops.nn.gradients import gelu_gradient


class Activation(IntEnum):
    """The values of `fused_linear`'s attribute."""

    NONE = 0
    RELU = 1
    GELU = 2
    GELU_TANH = 3


def _shared(grad: Tensor, shared: Tensor) -> Tensor:
    return shared


def _linear_shape(
    x: Shape, weight: Shape, bias: Shape | None, residual: Shape | None, *, activation: int
) -> Shape:
    require_matrix("fused_linear", "weight", x, weight)
    return checked_product("fused_linear", (*x[:-1], weight[1]), bias, residual, activation)


def require_matrix(caller: str, name: str, x: Shape, weight: Shape) -> None:
    if not x or len(weight) != 2 or not may_equal(x[-1:], weight[:1]):
        raise ValueError(
            f"{caller}: {name} must be a matrix with a row for each column of x, "
            f"got shapes {shown(x)} and {shown(weight)}"
        )


def checked_product(
    caller: str, result: Shape, bias: Shape | None, residual: Shape | None, activation: int
) -> Shape:
    """Return the shape of a product, if what follows it fits that."""
    require_shape(caller, "bias", bias, result[-1:])
    require_shape(caller, "residual", residual, result)
    if not 0 <= activation < len(Activation):
        raise ValueError(
            f"{caller}: activation must be from 0 to {len(Activation) - 1}, got {activation}"
        )
    return result


def _linear_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    *rows, depth = shape
    x = make.within(shape, -2, 2)
    features = min(depth, 4096) if rows else 3
    weight = make.within((depth, features), -1, 1)
    yield call(x, weight, make((features,)), make((*rows, features)), Activation.RELU.value)
    weight, residual = make.within((19, depth), -1, 1).T, make((*rows, 19))
    yield call(x, weight, make((19,)), activation=Activation.GELU.value)
    yield call(x, weight, residual=residual, activation=Activation.GELU_TANH.value)
    yield call(x, weight, residual=residual)


def _linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *, activation: int
) -> Tensor:
    return finished(basic.linear(x, weight, bias), residual, activation)


def finished(result: Tensor, residual: Tensor | None, activation: int) -> Tensor:
    if activation == Activation.RELU:
        result = basic.relu(result)
    elif activation != Activation.NONE:
        result = basic.gelu(result, approximate=activation == Activation.GELU_TANH)
    return result if residual is None else result + residual


def _before_activation(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, activation: int
) -> Tensor:
    """Return the gradient of `x @ weight + bias`."""
    if activation == Activation.NONE:
        return grad
    product = basic.linear(x, weight, bias)
    if activation == Activation.RELU:
        return (product > 0).where(grad, 0)
    return gelu_gradient(grad, product, approximate=activation == Activation.GELU_TANH)


@op(
    rules.FLOAT,
    _linear_shape,
    _linear_samples,
    decomposition=in_float32(_linear),
    fused=True,
    method=False,
    gradient={
        "shared": _before_activation,
        "x": lambda grad, shared, weight: shared @ weight.T,
        "weight": lambda grad, shared, x: summed_over_rows(x, shared),
        "bias": _shared,
        "residual": passed_on,
    },
    accuracy=accuracy.SUMMED_IN_ANY_ORDER,
)
def fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """Return `activation(x @ weight + bias) + residual`, where `residual` has the result's shape.

    The activation is 0 for none, 1 for `relu`, 2 for `gelu` and 3 for its `tanh` approximation.
    """


def _add_layer_norm_shape(
    x: Shape,
    residual: Shape,
    weight: Shape | None,
    bias: Shape | None,
    *,
    normalized_shape: Shape,
    epsilon: float,
) -> Shape:
    if not may_equal(x, residual):
        raise ValueError(f"fused_add_layer_norm: residual must have shape {x}, got {residual}")
    known = tuple(map(max, x, residual))
    return basic.checked_layer_norm(
        "fused_add_layer_norm", known, weight, bias, normalized_shape, epsilon
    )


def _add_layer_norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x, residual, last = make(shape), make.within(shape, -2, 2), shape[-1:]
    yield call(x, residual, last, make.within(last, -2, 2), make.within(last, -2, 2))
    yield call(residual, x, shape[-2:], epsilon=0.1)
    yield call(make.far_from_zero(shape), residual, last)


def _add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    normalized_shape: Shape,
    epsilon: float,
) -> Tensor:
    return basic.layer_norm(x + residual, normalized_shape, weight, bias, epsilon)


def _sum_gradient(
    grad: Tensor,
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None,
    normalized_shape: Shape,
    epsilon: float,
) -> Tensor:
    return basic.layer_norm_gradient(grad, x + residual, weight, normalized_shape, epsilon)


@op(
    rules.FLOAT,
    _add_layer_norm_shape,
    _add_layer_norm_samples,
    decomposition=in_float32(_add_layer_norm),
    run_time=["normalized_shape"],
    fused=True,
    method=False,
    gradient={
        "shared": _sum_gradient,
        "x": _shared,
        "residual": _shared,
        "weight": lambda grad, x, residual, weight_shape, normalized_shape, epsilon: (
            basic.scale_gradient(grad, x + residual, weight_shape, normalized_shape, epsilon)
        ),
        "bias": basic.shift_gradient,
    },
    accuracy=accuracy.summed_beside(
        lambda x, residual, normalized_shape, epsilon: basic.uncentred_size(
            x + residual, normalized_shape, epsilon
        )
    ),
)
def fused_add_layer_norm(
    x: Tensor,
    residual: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Return `layer_norm(x + residual, ...)`, where the two have one shape."""
