"""Attention and its gradient, each as one op.

A mask of minus infinity hides a key from a query. The pair's weight is 0, but 0 times NaN or
infinity is NaN, so the formulas here also keep such values out of their products.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import Formula, Gradient
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.nn import basic
from oarlock._ops.nn.gradients import softmax_curvature, softmax_grad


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


SAMPLED_KEYS = 128


def sampled_keys(queries: int, width: int) -> int:
    """Narrow queries get few, or the scores of millions of them would not fit in memory."""
    return min(queries, SAMPLED_KEYS, 5 + width)


def _attention_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) < 2:
        return
    *batch, queries, width = shape
    scale = 1 / math.sqrt(max(width, 1))
    query = make.within(shape, -2, 2)
    keys = (*batch, sampled_keys(queries, width), width)
    padding = make.within(keys[-2:-1], -2, 2)
    yield call(query, make.within(keys, -2, 2), make(keys), padding, scale)
    key, value = make.within((*batch, 5, width), -2, 2), make((*batch, 5, 3))
    yield call(query, key, value, scale=scale)
    causal = [[0 if column <= row else -math.inf for column in range(5)] for row in range(queries)]
    yield call(query, key, value, make.given(causal).reshape(queries, 5), -scale)
    if make._layout != "broadcast":  # In that, the mask would repeat its first element.
        mask = make.given([0, -math.inf, 0, -math.inf, -math.inf])
        yield call(query, *map(make._with_unused_rows, (key, value)), mask, scale)
    if queries > SAMPLED_KEYS > keys[-2]:
        query, keys = make.within((*batch, 9, width), -2, 2), (*batch, SAMPLED_KEYS, width)
        yield call(query, make.within(keys, -2, 2), make(keys), scale=scale)


def finite_part(x: Tensor) -> Tensor:
    return x.isfinite().where(x, 0)


def nan_unless_finite(x: Tensor) -> Tensor:
    """Return a column with 0 for each row that is finite throughout, and NaN for the others."""
    return (x.detach() * 0).sum(-1, keepdims=True)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    scores = query @ key.mT if scale == 1 else query @ key.mT * scale
    return basic.softmax(scores if mask is None else (mask == -math.inf).where(mask, scores + mask))


def shown_product(weights: Tensor, values: Tensor, is_hidden: Tensor) -> Tensor:
    """Return `weights @ values` without the hidden terms. No weight may be negative."""
    shown = (~is_hidden).astype(values.dtype)
    shown = shown.broadcast_to([*shown.shape[:-2], *weights.shape[-2:]])
    result = weights @ finite_part(values)
    # A NaN counts as both infinities, whose sum it is.
    for infinity, is_clear in ((math.inf, values < math.inf), (-math.inf, values > -math.inf)):
        is_reached = shown @ (~is_clear).astype(values.dtype) > 0
        result = result + is_reached.where(infinity, zeros((), result.dtype))
    return result


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scale: float
) -> Tensor:
    weights = attention_weights(query, key, mask, scale)
    return weights @ value if mask is None else shown_product(weights, value, mask == -math.inf)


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
    if mask is not None:
        weights_grad = (mask == -math.inf).where(0, weights_grad)
    return _Scores(weights, weights_grad, softmax_grad(weights_grad, weights))


def _is_left_out(dy: Tensor, mask: Tensor) -> Tensor:
    return (mask == -math.inf) | (dy == 0).all(-1, keepdims=True)


def _made_finite(
    dy: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return operands for a formula that may be differentiated, whose products know no mask.

    They are finite, and the mask is NaN for each pair that counts and was not.
    """
    of_query, of_key, of_value = (nan_unless_finite(item) for item in (query, key, value))
    mask = _is_left_out(dy, mask).where(mask, mask + of_query + (of_key + of_value).mT)
    return finite_part(query), finite_part(key), finite_part(value), mask


def _mask_gradient(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float
) -> Tensor:
    found = _scores(grad, *_made_finite(grad, query, key, value, mask), scale).grad
    # The others are 0 already, but have a slope.
    return (_is_left_out(grad, mask) & found.isnan()).where(0, found)


def _gradients_shape(
    dy: Shape, query: Shape, key: Shape, value: Shape, mask: Shape | None, *, scale: float
) -> tuple[Shape, Shape, Shape]:
    result = _attention_shape(query, key, value, mask, scale=scale)
    if not may_equal(dy, result):
        raise ValueError(f"fused_attention_grad: dy must have shape {result}, got {dy}")
    return query, key, value


def _gradients_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for (query, key, value, *others), kwargs in _attention_samples(make._ordinary(), shape):
        dy = make.within((*query.shape[:-1], value.shape[-1]), -2, 2)
        yield call(dy, query, key, value, *others, **kwargs)


def _attention_gradients(
    dy: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scale: float
) -> tuple[Tensor, ...]:
    dtype = dy.dtype
    dy, query, key, value = map(at_least_float32, (dy, query, key, value))
    scores = _scores(dy, query, key, value, mask, scale)
    grad, weights = scores.grad, scores.weights
    if mask is not None:
        is_left_out = _is_left_out(dy, mask)
        grad, weights = is_left_out.where(0, grad), is_left_out.where(0, weights)
        # Those that are shown and not finite have already made `grad` NaN.
        query, key = finite_part(query), finite_part(key)
    results = grad @ key * scale, grad.mT @ query * scale, weights.mT @ dy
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
        if mask is not None:
            query, key, value, mask = _made_finite(dy, query, key, value, mask)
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

    With a mask, what it hides has no effect on them, nor has a query whose `dy` is all zeros.
    """


def attended_size(
    weights: Tensor, query: Tensor, key: Tensor, value: Tensor, scale: float
) -> Tensor:
    """An error in a score is relative to its partial sums, and changes its weight by that share.

    They grow as the root of the terms' squares or, if the terms do not cancel, as the score.
    """
    key = finite_part(key)
    sums = (query.square() @ key.square().mT).sqrt().maximum((query @ key.mT).abs())
    return weights * (1 + sums * abs(scale)) @ finite_part(value).abs()


def _attention_size(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    return attended_size(attention_weights(query, key, mask, scale), query, key, value, scale)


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
        "mask": _mask_gradient,
    },
    accuracy=accuracy.summed_beside(_attention_size),
)
def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, scale: float = 1.0
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`.

    The three have equal leading axes, and `mask` broadcasts to the scores. Where it is minus
    infinity, the key and the value have no effect on that query, even if they are not finite.
    """
