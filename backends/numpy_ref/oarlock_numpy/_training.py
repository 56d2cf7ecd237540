"""Cross entropy, backward ops and optimizer updates, in double precision."""

import math

from oarlock_numpy._elementwise import each
from oarlock_numpy._nn import attention_weights, log_softmax, normalised_rows
from oarlock_numpy._support import Array, Kernels, convert, in_double, np


def _gelu_grad(dy: Array, x: Array, *, approximate: bool) -> Array:
    wide = np.clip(in_double(x), -100, 100)  # Saturated there; infinity would give NaN.
    if approximate:
        factor = 2 * math.sqrt(2 / math.pi)
        weight = 1 / (1 + np.exp(-factor * (wide + 0.044715 * wide**3)))
        rise = weight * (1 - weight) * factor * (1 + 3 * 0.044715 * wide**2)
    else:
        weight = each(math.erfc, -wide / math.sqrt(2)) / 2
        rise = np.exp(-(wide**2) / 2) / math.sqrt(2 * math.pi)
    return convert(in_double(dy) * (weight + wide * rise), x.dtype)


def _softmax_grad(dy: Array, y: Array) -> Array:
    terms = in_double(dy) * in_double(y)
    return convert(in_double(y) * (in_double(dy) - terms.sum(-1, keepdims=True)), y.dtype)


def _fused_attention_grad(
    dy: Array, query: Array, key: Array, value: Array, mask: Array | None, *, scale: float
) -> tuple[Array, ...]:
    dtype = dy.dtype
    dy, query, key, value = map(in_double, (dy, query, key, value))
    weights = attention_weights(query, key, mask, scale)
    is_left_out = np.zeros(weights.shape, bool)
    if mask is not None:
        is_left_out |= (mask == -np.inf) | (dy == 0).all(-1, keepdims=True)
        query, key = (np.where(np.isfinite(item), item, 0) for item in (query, key))
    weights, dweights = (np.where(is_left_out, 0, item) for item in (weights, dy @ value.mT))
    dscores = np.where(is_left_out, 0, _softmax_grad(dweights, weights) * scale)
    results = (dscores @ key, dscores.mT @ query, weights.mT @ dy)
    return tuple(convert(item, dtype) for item in results)


def _layer_norm_grad(dy: Array, x: Array, weight: Array | None, *, epsilon: float) -> Array:
    normal, deviation = normalised_rows(in_double(x), epsilon)
    dnormal = in_double(dy) if weight is None else in_double(dy) * in_double(weight)
    along_normal = normal * (dnormal * normal).mean(-1, keepdims=True)
    return convert((dnormal - dnormal.mean(-1, keepdims=True) - along_normal) / deviation, x.dtype)


def _softmax_cross_entropy(logits: Array, label: Array, *, ignore_index: int) -> Array:
    classes, counts = logits.shape[-1], label != ignore_index
    outside = label[counts & ((label < 0) | (label >= classes))]
    if outside.size > 0:
        raise IndexError(f"label {outside[0]} is out of range for {classes} classes")
    chosen = np.take_along_axis(log_softmax(logits, -1), np.where(counts, label, 0)[..., None], -1)
    return convert(np.where(counts, -chosen[..., 0], 0), logits.dtype)


def _softmax_cross_entropy_grad(
    dy: Array, logits: Array, label: Array, *, ignore_index: int
) -> Array:
    logs, is_class = log_softmax(logits, -1), label[..., None] == np.arange(logits.shape[-1])
    errors = np.where(is_class, np.expm1(logs), np.exp(logs))
    counts = label[..., None] != ignore_index
    return convert(np.where(counts, in_double(dy)[..., None] * errors, 0), logits.dtype)


def _scaled_add(x: Array, y: Array, *, alpha: float, beta: float, squares: bool) -> Array:
    return convert(alpha * in_double(x) + beta * in_double(y) ** (1 + squares), x.dtype)


def _adam_step(
    x: Array, first: Array, second: Array, *, rate: float, epsilon: float, kept: float
) -> Array:
    direction = in_double(first) / (np.sqrt(in_double(second)) + epsilon)
    return convert(kept * in_double(x) - rate * direction, x.dtype)


KERNELS: Kernels = {
    "relu_grad": lambda dy, y: np.where(y > 0, dy, np.zeros((), dy.dtype)),
    "gelu_grad": _gelu_grad,
    "softmax_grad": _softmax_grad,
    "fused_attention_grad": _fused_attention_grad,
    "layer_norm_grad": _layer_norm_grad,
    "softmax_cross_entropy": _softmax_cross_entropy,
    "softmax_cross_entropy_grad": _softmax_cross_entropy_grad,
    "scaled_add": _scaled_add,
    "adam_step": _adam_step,
}
