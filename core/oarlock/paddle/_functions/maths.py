"""Elementwise functions, products and distances."""

import math
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._ops.shape.lengths import along, as_axis
from oarlock.paddle._functions import meanings
from oarlock.paddle._functions.meanings import where

__all__ = """angle as_complex as_real baddbmm cdist clamp complex cross cumulative_trapezoid deg2rad
div eq erfinv fmax fmin frac gcd ge ger gt heaviside inner isneginf isposinf isreal kron lcm ldexp
le lerp logit lt mul nan_to_num ne neg outer pdist polar rad2deg renorm sgn sinc stanh sub trapezoid
true_divide vander view_as_complex view_as_real""".split()

eq, ne, lt, le, gt, ge = (
    ol.equal,
    ol.not_equal,
    ol.less,
    ol.less_equal,
    ol.greater,
    ol.greater_equal,
)
clamp, neg, sgn = ol.clip, ol.negative, ol.sign
mul, sub, div, true_divide = meanings.multiply, meanings.subtract, meanings.divide, meanings.divide


def lerp(x: Tensor, y: Tensor, weight: Any) -> Any:
    return x + weight * (y - x)


def logit(x: Tensor, eps: float | None = None) -> Tensor:
    p = ol.clip(x, eps, 1 - eps) if eps else x
    return ol.log(p) - ol.log1p(-p)


def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return ol.tanh(x * scale_a) * scale_b


def sinc(x: Tensor) -> Tensor:
    turn = where(x == 0, 1, x) * math.pi
    return where(x == 0, 1, ol.sin(turn) / turn)


def erfinv(x: Tensor) -> Tensor:
    """Newton's method in float64, from Winitzki's estimate. The last step carries the gradient."""
    y = ol.astype(x, ol.float64)
    is_inside = ol.abs(y) < 1
    inside = where(is_inside, y, 0)
    logarithm = ol.log1p(-ol.square(inside))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    root = ol.sign(inside) * ol.sqrt(ol.sqrt(middle * middle - logarithm / 0.147) - middle)
    for _ in range(4):
        root = root.detach()
        root = root - (ol.erf(root) - inside) * ol.exp(root * root) * (math.sqrt(math.pi) / 2)
    outside = where(ol.abs(y) == 1, y.detach() * math.inf, math.nan)
    return ol.astype(where(is_inside, root, outside), ol.result_type(x, 1.0))


def frac(x: Tensor) -> Tensor:
    return x - ol.trunc(x)


def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


def ldexp(x: Tensor, y: Tensor) -> Tensor:
    is_wide = ol.float64 in (x.dtype, y.dtype)
    return x * ol.pow(2, ol.astype(y, ol.float64 if is_wide else ol.float32))


def heaviside(x: Tensor, y: Tensor) -> Tensor:
    return where(x == 0, y, ol.astype(x > 0, x.dtype))


def fmax(x: Tensor, y: Tensor) -> Tensor:
    return where((x >= y) | ol.isnan(y), x, y)


def fmin(x: Tensor, y: Tensor) -> Tensor:
    return where((x <= y) | ol.isnan(y), x, y)


def isposinf(x: Tensor) -> Tensor:
    return ol.isinf(x) & (x > 0)


def isneginf(x: Tensor) -> Tensor:
    return ol.isinf(x) & (x < 0)


def nan_to_num(x: Tensor, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if x.dtype.kind != "float":
        return ol.clone(x)
    largest = ol.finfo(x.dtype).max
    finite = where(isposinf(x), largest if posinf is None else posinf, x)
    finite = where(isneginf(x), -largest if neginf is None else neginf, finite)
    return where(ol.isnan(x), nan, finite)


def gcd(x: Tensor, y: Tensor) -> Tensor:
    x, y = ol.broadcast_arrays(ol.abs(x), ol.abs(y))
    while ol.any(is_open := y != 0):
        x, y = where(is_open, y, x), x % where(is_open, y, 1)
    return ol.clone(x)


def lcm(x: Tensor, y: Tensor) -> Tensor:
    return ol.abs(x // ol.maximum(gcd(x, y), 1) * y)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    is_finite = ol.isfinite(imag)  # Otherwise its product with 1j has NaN as its real part.
    result = real + where(is_finite, imag, 0) * 1j
    exact = ol.clone(result.detach())
    ol.imag(exact)[...] = imag.detach()
    return where(is_finite, result, exact)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return complex(abs * ol.cos(angle), abs * ol.sin(angle))


def as_complex(x: Tensor) -> Tensor:
    """Return a copy, as `as_real` does."""
    real, imag = ol.unstack(x, -1)
    return complex(real, imag)


def as_real(x: Tensor) -> Tensor:
    return ol.stack([ol.real(x), ol.imag(x)], -1)


view_as_complex, view_as_real = as_complex, as_real


def _imaginary(x: Tensor) -> Tensor:
    return ol.imag(x) if x.dtype.kind == "complex" else ol.zeros_like(x)


def angle(x: Tensor) -> Tensor:
    return ol.atan2(_imaginary(x), ol.real(x))


def isreal(x: Tensor) -> Tensor:
    return _imaginary(x) == 0


def baddbmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return input * beta + ol.bmm(x, y) * alpha


def inner(x: Tensor, y: Tensor) -> Tensor:
    return ol.tensordot(x, y, ([-1], [-1])) if x.ndim and y.ndim else x * y


def outer(x: Tensor, y: Tensor) -> Tensor:
    return ol.linalg.outer(ol.flatten(x), ol.flatten(y))


ger = outer


def cross(x: Tensor, y: Tensor, axis: int | None = 9) -> Tensor:
    """By default along the first axis of length 3, which Paddle writes as 9."""
    if axis is None or axis == 9:
        if 3 not in x.shape:
            raise ValueError(f"cross: x must have an axis of length 3, got shape {x.shape}")
        axis = x.shape.index(3)
    return ol.linalg.cross(x, y, as_axis("cross", axis, x.ndim) - x.ndim)


def kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.ndim, y.ndim)
    left, right = ([*[1] * (rank - item.ndim), *item.shape] for item in (x, y))
    x = ol.reshape(x, [n for length in left for n in (length, 1)])
    y = ol.reshape(y, [n for length in right for n in (1, length)])
    return ol.reshape(x * y, [a * b for a, b in zip(left, right, strict=True)])


def vander(x: Tensor, n: int | None = None, increasing: bool = False) -> Tensor:
    powers = ol.arange(x.shape[0] if n is None else n, device=x.place)
    return ol.pow(x[:, None], ol.astype(powers if increasing else ol.flip(powers), x.dtype))


def cdist(x: Tensor, y: Tensor, p: float = 2.0, compute_mode: object = None) -> Tensor:
    """It subtracts each pair of rows, so it needs memory for all the differences."""
    return ol.norm(x[..., None, :] - y[..., None, :, :], p, -1)


def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    first, second = ol.nonzero(ol.triu(ol.ones([len(x), len(x)], ol.bool, device=x.place), 1))
    return ol.norm(x[first] - x[second], p, -1)


def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose norm is above `max_norm`."""
    others = tuple({*range(x.ndim)} - {as_axis("renorm", axis, x.ndim)})
    norms = ol.linalg.vector_norm(x, p, others, True)
    return x * where(norms > max_norm, max_norm / where(norms > max_norm, norms, 1), 1)


def _trapezoids(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Any:
    if x is not None and dx is not None:
        raise ValueError("trapezoid: give x or dx, but not both")
    axis = as_axis("trapezoid", axis, y.ndim)
    if x is not None:
        is_vector = x.ndim == 1
        dx = ol.diff(x)[(..., *[None] * (y.ndim - axis - 1))] if is_vector else ol.diff(x, 1, axis)
    heights = (y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]) / 2
    return heights if dx is None else heights * dx


def trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1) -> Tensor:
    return ol.sum(_trapezoids(y, x, dx, axis), axis)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Any = None, axis: int = -1
) -> Tensor:
    return ol.cumsum(_trapezoids(y, x, dx, axis), axis)
