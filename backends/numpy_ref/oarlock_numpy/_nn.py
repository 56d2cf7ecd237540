"""The ops of neural networks, computed in double precision."""

import math

from oarlock_numpy._elementwise import each
from oarlock_numpy._support import Array, Kernels, convert, in_double, np, widen_inexact


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    product = widen_inexact(x) @ widen_inexact(weight)
    return convert(product if bias is None else product + widen_inexact(bias), x.dtype)


def _gelu(x: Array, *, approximate: bool) -> Array:
    wide = np.maximum(in_double(x), -100)  # Already 0 there, and minus infinity would give NaN.
    if approximate:
        # 1 / (1 + exp(-2u)) is (1 + tanh(u)) / 2 without its cancellation.
        weight = 1 / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)))
    else:
        weight = each(math.erfc, -wide / math.sqrt(2)) / 2
    return convert(wide * weight, x.dtype)


def log_softmax(x: Array, axis: int) -> Array:
    shifted = in_double(x) - in_double(x).max(axis, keepdims=True)
    # A peak's weight of 1 is kept apart, since it would round away the others.
    others = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return shifted - np.log1p((shifted == 0).sum(axis, keepdims=True) - 1 + others)


def _in_units(x: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Return rows and epsilon in units in which no square leaves the range, and those units."""
    peak = np.abs(x).max(-1, keepdims=True, initial=math.sqrt(epsilon))
    unit = np.ldexp(0.5, np.frexp(peak)[1])
    return x / unit, np.maximum(epsilon / unit / unit, min(epsilon, 1e-300)), unit


def normalised_rows(x: Array, epsilon: float) -> tuple[Array, Array]:
    """Return `x` centred and divided by its deviation along the last axis, and that deviation."""
    x, epsilon, unit = _in_units(x - x.mean(-1, keepdims=True), epsilon)
    deviation = np.sqrt(x.var(-1, keepdims=True) + epsilon)
    # Centring again removes what rounding left of the first mean.
    return (x - x.mean(-1, keepdims=True)) / deviation, deviation * unit


def _layer_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    normalized_shape: tuple[int, ...],
    epsilon: float,
) -> Array:
    rows, _ = normalised_rows(in_double(x).reshape(-1, math.prod(normalized_shape)), epsilon)
    if weight is not None:
        rows *= in_double(weight).ravel()
    if bias is not None:
        rows += in_double(bias).ravel()
    return convert(rows.reshape(x.shape), x.dtype)


def _rms_norm(
    x: Array, weight: Array | None, *, normalized_shape: tuple[int, ...], epsilon: float
) -> Array:
    rows, epsilon, _ = _in_units(in_double(x).reshape(-1, math.prod(normalized_shape)), epsilon)
    rows = rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + epsilon)
    if weight is not None:
        rows *= in_double(weight).ravel()
    return convert(rows.reshape(x.shape), x.dtype)


def _fused_rotary(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    positions = np.arange(x.shape[-1])
    first, second = positions.reshape(-1, 2).T if interleaved else positions.reshape(2, -1)
    wide, rotated = in_double(x), np.empty(x.shape)
    rotated[..., first], rotated[..., second] = -wide[..., second], wide[..., first]
    return convert(wide * in_double(cos) + rotated * in_double(sin), x.dtype)


def _fused_linear(
    x: Array, weight: Array, bias: Array | None, residual: Array | None, *, activation: int
) -> Array:
    product = in_double(x) @ in_double(weight)
    return convert(finished(product, bias, residual, activation), x.dtype)


def finished(product: Array, bias: Array | None, residual: Array | None, activation: int) -> Array:
    result = np.asarray(product if bias is None else product + in_double(bias))
    if activation == 1:
        result = np.maximum(result, 0)
    elif activation != 0:
        result = _gelu(result, approximate=activation == 3)
    return result if residual is None else result + in_double(residual)


def _fused_add_layer_norm(
    x: Array,
    residual: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    normalized_shape: tuple[int, ...],
    epsilon: float,
) -> Array:
    total = in_double(x) + in_double(residual)
    result = _layer_norm(total, weight, bias, normalized_shape=normalized_shape, epsilon=epsilon)
    return convert(result, x.dtype)


def attention_weights(query: Array, key: Array, mask: Array | None, scale: float) -> Array:
    scores = in_double(query) @ in_double(key).mT * scale
    if mask is not None:
        scores = np.where(mask == -np.inf, -np.inf, scores + in_double(mask))
    return np.exp(log_softmax(scores, -1)) if scores.size else scores


def _shown_product(weights: Array, values: Array, is_hidden: Array) -> Array:
    """Return `weights @ values`, without the hidden terms."""
    is_finite, is_hidden = np.isfinite(values), np.broadcast_to(is_hidden, weights.shape)
    result = weights @ np.where(is_finite, values, 0)
    for row in np.unique(np.nonzero(~is_finite)[-2]):
        terms = weights[..., row, None] * values[..., row, None, :]
        result += np.where(is_hidden[..., row, None] | is_finite[..., row, None, :], 0, terms)
    return result


def _fused_attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, scale: float
) -> Array:
    weights = attention_weights(query, key, mask, scale)
    is_hidden = mask is not None and mask == -np.inf
    return convert(_shown_product(weights, in_double(value), is_hidden), query.dtype)


def _fused_grouped_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    first_key: Array | None,
    last_key: Array | None,
    *,
    scale: float,
    softcap: float,
    fill: float,
    zero_rows: str,
    heads_first: bool,
) -> Array:
    def arranged(x: Array) -> Array:
        return x if heads_first else x.swapaxes(-3, -2)

    dtype = query.dtype
    query, key, value = (in_double(arranged(x)) for x in (query, key, value))
    key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores, positions = query @ key.mT * scale, np.arange(key.shape[-2])
    if softcap:
        scores = np.tanh(scores / softcap) * softcap
    is_hidden = np.zeros(scores.shape, bool)
    if mask is not None:
        scores = np.where(mask == -np.inf, fill, scores + in_double(mask))
        is_hidden |= (mask == -np.inf) & (fill == -np.inf)
    if first_key is not None:
        is_hidden |= positions < first_key
    if last_key is not None:
        is_hidden |= positions > last_key
    scores = np.where(is_hidden, -np.inf, scores)
    weights = np.exp(log_softmax(scores, -1)) if scores.size else scores
    is_undefined = np.isnan(weights) if zero_rows == "nan" else scores == -np.inf
    is_zero = is_undefined.all(-1, keepdims=True) & (zero_rows != "none")
    result = np.where(is_zero, 0, _shown_product(weights, value, is_hidden))
    return convert(arranged(result), dtype)


KERNELS: Kernels = {
    "linear": _linear,
    "gelu": _gelu,
    "softmax": lambda x, *, axis: convert(np.exp(log_softmax(x, axis)), x.dtype),
    "log_softmax": lambda x, *, axis: convert(log_softmax(x, axis), x.dtype),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "fused_rotary": _fused_rotary,
    "fused_linear": _fused_linear,
    "fused_add_layer_norm": _fused_add_layer_norm,
    "fused_attention": _fused_attention,
    "fused_grouped_attention": _fused_grouped_attention,
}
