"""Ops that stand for several others. Plans use each one where the chosen backend has a kernel."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import Formula, Gradient, passed_on
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.linalg.matmul import summed_over_rows
from oarlock._ops.nn import basic
from oarlock._ops.nn.gradients import gelu_gradient, softmax_curvature, softmax_grad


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
    if not x or len(weight) != 2 or not may_equal(x[-1:], weight[:1]):
        raise ValueError(
            "fused_linear: weight must be a matrix with a row for each column of x, "
            f"got shapes {x} and {weight}"
        )
    result = (*x[:-1], weight[1])
    for name, shape, wanted in (("bias", bias, weight[1:]), ("residual", residual, result)):
        if shape is not None and not may_equal(shape, wanted):
            raise ValueError(f"fused_linear: {name} must have shape {wanted}, got {shape}")
    if not 0 <= activation < len(Activation):
        raise ValueError(
            f"fused_linear: activation must be from 0 to {len(Activation) - 1}, got {activation}"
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
    result = basic.linear(x, weight, bias)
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


def _attention_shape(
    query: Shape, key: Shape, value: Shape, mask: Shape | None, *, scale: float
) -> Shape:
    fits = (
        min(len(query), len(key), len(value)) >= 2
        and may_equal((*query[:-2], query[-1]), (*key[:-2], key[-1]))
        and may_equal(key[:-1], value[:-1])
        and may_equal(query[:-2], value[:-2])
    )
    if not fits:
        raise ValueError(
            "fused_attention: query, key and value must have shapes (..., queries, width), "
            f"(..., keys, width) and (..., keys, features), got {query}, {key} and {value}"
        )
    rows = (*map(max, query[:-2], key[:-2], value[:-2]), query[-2])
    scores = (*rows, key[-2])
    if mask and not may_equal(broadcast_shape("fused_attention", [scores, mask]), scores):
        raise ValueError(f"fused_attention: mask must broadcast to {scores}, got {mask}")
    return (*rows, value[-1])


def _attention_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) < 2:
        return
    *batch, queries, width = shape
    scale = 1 / math.sqrt(max(width, 1))
    query = make.within(shape, -2, 2)
    keys = (*batch, min(queries, 128), width)
    padding = make.within(keys[-2:-1], -2, 2)
    yield call(query, make.within(keys, -2, 2), make(keys), padding, scale)
    key, value = make.within((*batch, 5, width), -2, 2), make((*batch, 5, 3))
    yield call(query, key, value, scale=scale)
    causal = [[0 if column <= row else -math.inf for column in range(5)] for row in range(queries)]
    yield call(query, key, value, make.given(causal).reshape(queries, 5), -scale)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    scores = query @ key.mT if scale == 1 else query @ key.mT * scale
    return basic.softmax(scores if mask is None else scores + mask)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scale: float
) -> Tensor:
    return attention_weights(query, key, mask, scale) @ value


class AttentionGradients(NamedTuple):
    query_grad: Tensor
    key_grad: Tensor
    value_grad: Tensor


class _Scores(NamedTuple):
    """What the gradients of attention have in common."""

    weights: Tensor
    weights_grad: Tensor
    grad: Tensor  # Of the scores, once they are scaled and masked.


def _scores(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> _Scores:
    weights, weights_grad = attention_weights(query, key, mask, scale), grad @ value.mT
    return _Scores(weights, weights_grad, softmax_grad(weights_grad, weights))


def _gradients_shape(
    dy: Shape, query: Shape, key: Shape, value: Shape, mask: Shape | None, *, scale: float
) -> tuple[Shape, Shape, Shape]:
    result = _attention_shape(query, key, value, mask, scale=scale)
    if not may_equal(dy, result):
        raise ValueError(f"fused_attention_grad: dy must have shape {result}, got {dy}")
    return query, key, value


def _gradients_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for (query, key, value, *others), kwargs in _attention_samples(make, shape):
        dy = make.within((*shape[:-1], value.shape[-1]), -2, 2)
        yield call(dy, query, key, make.within(value.shape, -2, 2), *others, **kwargs)


def _attention_gradients(
    dy: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scale: float
) -> tuple[Tensor, ...]:
    dtype = dy.dtype
    dy, query, key, value = map(at_least_float32, (dy, query, key, value))
    scores = _scores(dy, query, key, value, mask, scale)
    results = scores.grad @ key * scale, scores.grad.mT @ query * scale, scores.weights.mT @ dy
    return tuple(item.astype(dtype, copy=False) for item in results)


def _second_order(result: str) -> Gradient:
    """Return the formulas for one result of `fused_attention_grad`."""

    def shared(
        grad: Tensor,
        dy: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        scale: float,
    ) -> dict[str, Tensor]:
        weights, weights_grad, scores_grad = _scores(dy, query, key, value, mask, scale)
        if result == "value_grad":
            to_weights = dy @ grad.mT
            found = {"dy": weights @ grad, "value": zeros((), grad.dtype)}
        else:
            to_scores_grad = (grad @ key.mT if result == "query_grad" else query @ grad.mT) * scale
            to_weights = softmax_curvature(to_scores_grad, weights_grad, weights)
            to_weights_grad = softmax_grad(to_scores_grad, weights)
            found = {"dy": to_weights_grad @ value, "value": to_weights_grad.mT @ dy}
        to_scores = softmax_grad(to_weights, weights)
        to_query, to_key = to_scores @ key, to_scores.mT @ query
        if result == "query_grad":
            to_key = to_key + scores_grad.mT @ grad
        elif result == "key_grad":
            to_query = to_query + scores_grad @ grad
        return found | {"query": to_query * scale, "key": to_key * scale, "mask": to_scores}

    def part(name: str) -> Formula:
        return lambda grad, shared: shared[name]

    return {"shared": shared} | {name: part(name) for name in "dy query key value mask".split()}


@op(
    rules.FLOAT.giving(Result.SAME, Result.SAME, Result.SAME),
    _gradients_shape,
    _gradients_samples,
    decomposition=_attention_gradients,
    fused=True,
    method=False,
    gradient=tuple(map(_second_order, AttentionGradients._fields)),
    accuracy=accuracy.normwise(),
)
def fused_attention_grad(
    dy: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    scale: float = 1.0,
) -> AttentionGradients:
    """Return the gradients of `fused_attention`, given that of its result.

    A key that the mask hides may be left out, so a NaN there need not spread.
    """


def _attention_size(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    """An error in a score is relative to its terms, and changes its weight by that share."""
    terms = (query.square() @ key.square().mT).sqrt() * abs(scale)
    return attention_weights(query, key, mask, scale) * (1 + terms) @ value.abs()


@op(
    rules.FLOAT,
    _attention_shape,
    _attention_samples,
    decomposition=in_float32(_attention),
    fused=True,
    method=False,
    gradient={
        "shared": lambda grad, query, key, value, mask, scale: fused_attention_grad(
            grad, query, key, value, mask, scale
        ),
        "query": lambda grad, shared: shared.query_grad,
        "key": lambda grad, shared: shared.key_grad,
        "value": lambda grad, shared: shared.value_grad,
        "mask": lambda grad, query, key, value, mask, scale: (
            _scores(grad, query, key, value, mask, scale).grad
        ),
    },
    accuracy=accuracy.summed_beside(_attention_size),
)
def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, scale: float = 1.0
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`.

    The three have equal leading axes, and `mask` broadcasts to the scores.
    """
