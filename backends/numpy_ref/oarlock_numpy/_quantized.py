"""Products with weights that keep their own dtypes: half precision, integers and few bits."""

from typing import Any

from oarlock_numpy._nn import finished
from oarlock_numpy._support import Array, Kernels, convert, in_double, np


def _linears(
    x: Array, weights: list[Array], bias: Array | None, residual: Array | None, *, activation: int
) -> Array:
    product = in_double(x) @ np.concatenate(list(map(in_double, weights)), 1)
    return convert(finished(product, bias, residual, activation), x.dtype)


def _weights(codes: Array, scales: Array, zero_points: Array | None, bits: int) -> Array:
    *rows, groups, size = codes.shape
    steps = in_double((codes[..., None] >> np.arange(0, 8, bits)) % 2**bits)
    steps -= 2 ** (bits - 1) if zero_points is None else zero_points[..., None, None]
    return (steps * in_double(scales)[..., None, None]).reshape(*rows, groups * size * 8 // bits)


def _dequantize_groups(
    codes: Array, scales: Array, zero_points: Array | None, *, bits: int, dtype: Any
) -> Array:
    return convert(_weights(codes, scales, zero_points, bits), dtype)


def _quantized_linear(
    x: Array,
    codes: list[Array],
    scales: Array,
    zero_points: Array | None,
    *others: Array | None,
    bits: int,
    activation: int,
    rounds_x: bool,
) -> Array:
    weight = _weights(np.concatenate(codes), scales, zero_points, bits)[:, : x.shape[-1]]
    return _linears(x, [weight.T], *others, activation=activation)


def _integer_linear(x: Array, weight: Array, *zero_points: Array | None) -> Array:
    left, right = (
        in_double(codes) - (0 if zero_point is None else zero_point)
        for codes, zero_point in zip((x, weight), zero_points, strict=True)
    )
    return (left @ right).astype(np.int64).astype(np.int32)


def _fused_integer_linear(*operands: Array | None, activation: int) -> Array:
    *factors, scale, bias, residual = operands
    product = _integer_linear(*factors) * in_double(scale)
    return convert(finished(product, bias, residual, activation), np.dtype(np.float32))


def _dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    """In float32, since the codes depend on how each step rounds."""
    low, high, byte = x.min(initial=0), x.max(initial=0), np.dtype(np.uint8)
    scale = np.float32(1) if high == low else (high - low) / np.float32(255)
    zero_point = convert(np.rint(-low / scale), byte)
    return convert(np.rint(x / scale) + zero_point, byte), np.asarray(scale), zero_point


KERNELS: Kernels = {
    "dequantize_groups": _dequantize_groups,
    "dynamic_quantize": _dynamic_quantize,
    "fused_integer_linear": _fused_integer_linear,
    "fused_linears": _linears,
    "integer_linear": _integer_linear,
    "quantized_linear": _quantized_linear,
}
