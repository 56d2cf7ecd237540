"""The ops of `oarlock.nn.functional`."""

# Tensor's methods are typed as the ops themselves, a cycle that mypy cannot follow into a lambda.
# mypy: disable-error-code="has-type"

import math
from collections.abc import Iterable
from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.gradients import passed_on
from oarlock._declare.parameters import Indices, Ints
from oarlock._declare.samples import Inputs, Raises, Sample, Shape, along_each_axis, call, unary
from oarlock._declare.shapes import is_code, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.containers import selected_rows
from oarlock._ops.elementwise.arithmetic import maximum
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.elementwise.maths import erf, exp, log, rsqrt, sigmoid
from oarlock._ops.indexing.gathering import Taken, take
from oarlock._ops.linalg.matmul import summed_over_rows
from oarlock._ops.nn.gradients import (
    gelu_gradient,
    layer_norm_grad,
    normalised,
    relu_grad,
    softmax_grad,
)
from oarlock._ops.reductions import statistics

__all__ = [
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "softmax",
]


def _linear_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x = make.within(shape, -2, 2)
    for features in (min(shape[-1], 4096) if len(shape) > 1 else 3, 19):
        weight = make.within((shape[-1], features), -1, 1)
        yield call(x, weight, make((features,)))
    yield call(x, weight, make(()))
    yield call(x, weight)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else x @ weight + bias


@op(
    rules.ANY,
    "linear",
    _linear_samples,
    decomposition=_linear,
    method=False,
    gradient={
        "x": lambda grad, weight: grad @ weight.T,
        "weight": lambda grad, x: summed_over_rows(x, grad),
        "bias": passed_on,
    },
    accuracy=accuracy.SUMMED_IN_ANY_ORDER,
)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`, where `weight` has shape `(in_features, out_features)`."""


def _embedding_shape(ids: Shape, weight: Shape) -> Shape:
    if len(weight) != 2:
        raise ValueError(f"embedding: weight must have shape (rows, features), got {weight}")
    return (*ids, weight[1])


def _embedding_gradient(grad: Tensor, ids: Tensor, weight_shape: Shape, sparse: bool) -> object:
    if not sparse:
        return Taken(grad, weight_shape, ids, 0)
    height, width = weight_shape
    rows = ids.flatten().astype("int64")
    return selected_rows(
        (rows < 0).where(rows + height, rows), height, grad.reshape(ids.size, width)
    )


def _embedding_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape:
        rows = min(math.prod(shape[:-1]) + 1, 1000)
        yield call(make.indices(shape[:-1], rows), make((rows, shape[-1])))


def _bad_embeddings(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(ids, make((3, 2))) for ids in make.bad_indices(shape, 3))


@op(
    rules.ANY,
    _embedding_shape,
    _embedding_samples,
    decomposition=lambda ids, weight: take(weight, ids, axis=0),
    method=False,
    aliases={"ids": "x"},
    gradient=_embedding_gradient,
    consumed=["sparse"],
    raises=Raises(IndexError, _bad_embeddings),
)
def embedding(ids: Indices, weight: Tensor, *, sparse: bool = False) -> Tensor:
    """Return the rows of `weight` at `ids`, which are checked as `take` checks them.

    With `sparse`, the gradient of a leaf `weight` is SelectedRows.
    """


@op(
    rules.REAL,
    "elementwise",
    unary(),
    decomposition=lambda x: maximum(x, 0),
    method=False,
    gradient=lambda grad, out: relu_grad(grad, out),
    accuracy=accuracy.SELECTED,
)
def relu(x: Tensor) -> Tensor:
    """Return `maximum(x, 0)`."""


def _gelu_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape))
    yield call(make(shape), approximate=True)


def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    x = maximum(x, -100)  # Already 0 there, and minus infinity would give NaN.
    if approximate:  # A device's `tanh` may stop one unit short of -1, which `x` would multiply.
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@op(
    rules.AS_FLOAT,
    "elementwise",
    _gelu_samples,
    decomposition=in_float32(_gelu),
    method=False,
    gradient=gelu_gradient,
    accuracy=accuracy.rounded_beside(lambda x: x.abs().clip(max=1)),
)
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """Return `x` times the normal distribution function of `x`, or its `tanh` approximation."""


def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = exp(x - statistics.max(x, axis, keepdims=True))
    return weights / statistics.sum(weights, axis, keepdims=True)


def _softmax_gradient(grad: Tensor, out: Tensor, axis: int) -> Tensor:
    if out.ndim > 0 and axis in (-1, out.ndim - 1):
        return softmax_grad(grad, out)
    return out * (grad - statistics.sum(grad * out, axis, keepdims=True))


@op(
    rules.AS_FLOAT,
    "along_axis",
    along_each_axis(),
    decomposition=in_float32(_softmax),
    method=False,
    gradient=_softmax_gradient,
    accuracy=accuracy.summed_beside(lambda out: out * log(out)),
)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return `exp(x)` scaled to sum to 1 along an axis, without overflow."""


def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - statistics.max(x, axis, keepdims=True)
    # A peak's weight of 1 is kept apart, since it would round away the others.
    is_peak = shifted == 0
    others = statistics.sum(is_peak.where(0, exp(shifted)), axis, keepdims=True)
    peaks = statistics.sum(is_peak.astype(x.dtype), axis, keepdims=True)
    return shifted - (peaks - 1 + others).log1p()


@op(
    rules.AS_FLOAT,
    "along_axis",
    along_each_axis(),
    decomposition=in_float32(_log_softmax),
    method=False,
    gradient=lambda grad, out, axis: (
        grad
        - exp(at_least_float32(out)) * statistics.sum(at_least_float32(grad), axis, keepdims=True)
    ),
    accuracy=accuracy.summed_beside(lambda: 1),
)
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, also where that is too small to represent."""


def _layer_norm_shape(
    x: Shape, weight: Shape | None, bias: Shape | None, *, normalized_shape: Shape, epsilon: float
) -> Shape:
    return checked_layer_norm("layer_norm", x, weight, bias, normalized_shape, epsilon)


def checked_layer_norm(
    caller: str,
    x: Shape,
    weight: Shape | None,
    bias: Shape | None,
    normalized_shape: Shape,
    epsilon: float,
) -> Shape:
    is_valid = len(normalized_shape) > 0 and all(n >= 0 or is_code(n) for n in normalized_shape)
    if not is_valid or not may_equal(x[-len(normalized_shape) :], normalized_shape):
        raise ValueError(
            f"{caller}: normalized_shape must be the last lengths of x, whose shape is {x}, "
            f"got {normalized_shape}"
        )
    for name, shape in (("weight", weight), ("bias", bias)):
        allowed = normalized_shape, (math.prod(normalized_shape),)
        if shape is not None and not any(may_equal(shape, item) for item in allowed):
            raise ValueError(f"{caller}: {name} must have shape {normalized_shape}, got {shape}")
    if not epsilon >= 0:
        raise ValueError(f"{caller}: epsilon must not be negative, got {epsilon}")
    return x


def _layer_norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x = make(shape)
    yield call(x, shape[-1:], make.within(shape[-1:], -2, 2), make.within(shape[-1:], -2, 2))
    yield call(x, shape[-1:], bias=make.within(shape[-1:], -2, 2))
    yield call(x, shape[-2:], make.within((math.prod(shape[-2:]),), -2, 2), epsilon=0.1)
    yield call(make.far_from_zero(shape), shape[-1:])


def _layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    normalized_shape: Shape,
    epsilon: float,
) -> Tensor:
    result, _ = normalised(x, len(normalized_shape), epsilon)
    if weight is not None:
        result = result * weight.reshape(normalized_shape)
    return result if bias is None else result + bias.reshape(normalized_shape)


def uncentred_size(x: Tensor, normalized_shape: Shape, epsilon: float) -> Tensor:
    """An error in the mean is relative to `x`, and is scaled along with it."""
    return 1 + x.abs() * normalised(x, len(normalized_shape), epsilon)[1]


def layer_norm_gradient(
    grad: Tensor, x: Tensor, weight: Tensor | None, normalized_shape: Shape, epsilon: float
) -> Tensor:
    if len(normalized_shape) == 1:
        return layer_norm_grad(grad, x, weight, epsilon)
    rows = (*x.shape[: -len(normalized_shape)], math.prod(normalized_shape))
    weight = None if weight is None else weight.flatten()
    return layer_norm_grad(grad.reshape(rows), x.reshape(rows), weight, epsilon).reshape(x.shape)


def shift_gradient(grad: Tensor, bias_shape: Shape, normalized_shape: Shape) -> Tensor:
    return statistics.sum(grad, tuple(range(grad.ndim - len(normalized_shape)))).reshape(bias_shape)


def scale_gradient(
    grad: Tensor, x: Tensor, weight_shape: Shape, normalized_shape: Shape, epsilon: float
) -> Tensor:
    normal = layer_norm(x, normalized_shape, epsilon=epsilon)
    return shift_gradient(grad * normal, weight_shape, normalized_shape)


@op(
    rules.AS_FLOAT,
    _layer_norm_shape,
    _layer_norm_samples,
    decomposition=in_float32(_layer_norm),
    run_time=["normalized_shape"],
    method=False,
    gradient={"x": layer_norm_gradient, "weight": scale_gradient, "bias": shift_gradient},
    accuracy=accuracy.summed_beside(uncentred_size),
)
def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Return `(x - mean) / sqrt(var + epsilon) * weight + bias` over the last axes.

    `weight` and `bias` have the shape `normalized_shape`, or are flat.
    """


def _rms_norm_shape(
    x: Shape, weight: Shape | None, *, normalized_shape: Shape, epsilon: float
) -> Shape:
    return checked_layer_norm("rms_norm", x, weight, None, normalized_shape, epsilon)


def _rms_norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x = make(shape)
    yield call(x, shape[-1:], make.within(shape[-1:], -2, 2))
    yield call(x, shape[-1:])
    yield call(x, shape[-2:], make.within((math.prod(shape[-2:]),), -2, 2), epsilon=0.1)


def _rms_norm(
    x: Tensor, weight: Tensor | None, *, normalized_shape: Shape, epsilon: float
) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    result = x * rsqrt(statistics.mean(x * x, axes, keepdims=True) + epsilon)
    return result if weight is None else result * weight.reshape(normalized_shape)


class _RmsParts(NamedTuple):
    normal: Tensor
    scale: Tensor


def _rms_parts(grad: Tensor, x: Tensor, normalized_shape: Shape, epsilon: float) -> _RmsParts:
    axes, x = tuple(range(-len(normalized_shape), 0)), at_least_float32(x)
    # In this unit, no square leaves the dtype's range.
    unit = statistics.mean(x.detach().abs(), axes, keepdims=True) + math.sqrt(epsilon)
    x = x / unit
    scale = rsqrt(
        statistics.mean(x * x, axes, keepdims=True) + (math.sqrt(epsilon) / unit).square()
    )
    return _RmsParts(x * scale, scale / unit)


def _rms_gradient(
    grad: Tensor, shared: _RmsParts, weight: Tensor | None, normalized_shape: Shape
) -> Tensor:
    axes, grad = tuple(range(-len(normalized_shape), 0)), at_least_float32(grad)
    grad = grad if weight is None else grad * weight.reshape(normalized_shape)
    along = statistics.mean(grad * shared.normal, axes, keepdims=True)
    return (grad - shared.normal * along) * shared.scale


@op(
    rules.AS_FLOAT,
    _rms_norm_shape,
    _rms_norm_samples,
    decomposition=in_float32(_rms_norm),
    method=False,
    gradient={
        "shared": _rms_parts,
        "x": _rms_gradient,
        "weight": lambda grad, shared, weight_shape, normalized_shape: shift_gradient(
            grad * shared.normal, weight_shape, normalized_shape
        ),
    },
    accuracy=accuracy.summed_beside(lambda: 0),
)
def rms_norm(
    x: Tensor, normalized_shape: Ints, weight: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Return `x / sqrt(mean(x ** 2) + epsilon) * weight` over the last axes.

    `weight` has the shape `normalized_shape`, or is flat.

    >>> F.rms_norm(ol.asarray([[1.0, -5], [5, 1]]), 2, ol.asarray([4.0, 2]), epsilon=3).tolist()
    [[1.0, -2.5], [5.0, 0.5]]
    """
