"""The ops of `oarlock.nn.functional`."""

import math
from collections.abc import Iterable

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Indices, Ints
from oarlock._declare.samples import Inputs, Sample, Shape, along_each_axis, call, unary
from oarlock._native import Tensor
from oarlock._ops.arithmetic import maximum
from oarlock._ops.conversion import in_float32
from oarlock._ops.indexing import take
from oarlock._ops.maths import erf, exp, log, rsqrt, tanh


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


@op(rules.ANY, "linear", _linear_samples, decomposition=_linear, method=False)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`, where `weight` has shape `(in_features, out_features)`."""


def _embedding_shape(ids: Shape, weight: Shape) -> Shape:
    if len(weight) != 2:
        raise ValueError(f"embedding: weight must have shape (rows, features), got {weight}")
    return (*ids, weight[1])


def _embedding_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape:
        rows = min(math.prod(shape[:-1]) + 1, 1000)
        yield call(make.indices(shape[:-1], rows), make((rows, shape[-1])))


@op(
    rules.ANY,
    _embedding_shape,
    _embedding_samples,
    decomposition=lambda ids, weight: take(weight, ids, axis=0),
    method=False,
    aliases={"ids": "x"},
)
def embedding(ids: Indices, weight: Tensor) -> Tensor:
    """Return the rows of `weight` at `ids`, which are checked as `take` checks them."""


@op(rules.REAL, "elementwise", unary(), decomposition=lambda x: maximum(x, 0), method=False)
def relu(x: Tensor) -> Tensor:
    """Return `maximum(x, 0)`."""


def _gelu_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape))
    yield call(make(shape), approximate=True)


def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    x = maximum(x, -100)  # Already 0 there, and minus infinity would give NaN.
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@op(rules.AS_FLOAT, "elementwise", _gelu_samples, decomposition=in_float32(_gelu), method=False)
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """Return `x` times the normal distribution function of `x`, or its `tanh` approximation."""


def _softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@op(
    rules.AS_FLOAT,
    "along_axis",
    along_each_axis(),
    decomposition=in_float32(_softmax),
    method=False,
)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return `exp(x)` scaled to sum to 1 along an axis, without overflow."""


def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


@op(
    rules.AS_FLOAT,
    "along_axis",
    along_each_axis(),
    decomposition=in_float32(_log_softmax),
    method=False,
)
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, also where that is too small to represent."""


def _layer_norm_shape(
    x: Shape, weight: Shape | None, bias: Shape | None, *, normalized_shape: Shape, epsilon: float
) -> Shape:
    if not normalized_shape or x[-len(normalized_shape) :] != normalized_shape:
        raise ValueError(
            f"layer_norm: normalized_shape must be the last lengths of x, whose shape is {x}, "
            f"got {normalized_shape}"
        )
    for name, shape in (("weight", weight), ("bias", bias)):
        if shape not in (None, normalized_shape, (math.prod(normalized_shape),)):
            raise ValueError(f"layer_norm: {name} must have shape {normalized_shape}, got {shape}")
    if not epsilon >= 0:
        raise ValueError(f"layer_norm: epsilon must not be negative, got {epsilon}")
    return x


def _layer_norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    x = make(shape)
    yield call(x, shape[-1:], make.within(shape[-1:], -2, 2), make.within(shape[-1:], -2, 2))
    yield call(x, shape[-1:], bias=make.within(shape[-1:], -2, 2))
    yield call(x, shape[-2:], make.within((math.prod(shape[-2:]),), -2, 2), epsilon=0.1)


def _layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    normalized_shape: Shape,
    epsilon: float,
) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = x - x.mean(axes, keepdims=True)
    result = centred * rsqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    if weight is not None:
        result = result * weight.reshape(normalized_shape)
    return result if bias is None else result + bias.reshape(normalized_shape)


@op(
    rules.AS_FLOAT,
    _layer_norm_shape,
    _layer_norm_samples,
    decomposition=in_float32(_layer_norm),
    method=False,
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
