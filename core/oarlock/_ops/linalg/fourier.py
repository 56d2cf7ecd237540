"""Discrete Fourier transforms along one axis, from which `oarlock.fft` is composed.

Each takes a non-negative `axis`, and a length `n` to which the signal is cut or padded with zeros.
It divides its sums by `n ** scaling`, where `scaling` is 0, 0.5 or 1.
"""

from collections.abc import Callable, Iterable
from typing import Any

from oarlock._base import dtypes
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Inputs, Sample, Sampler, Shape, call
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.complex_numbers import real
from oarlock._ops.indexing.gathering import concat

_REAL = rules.AS_SINGLE_OR_DOUBLE._replace(
    accepts=(dtypes.float32, dtypes.float64), in_words="float32 or float64"
)


def _shape_rule(
    name: str, default_n: Callable[[int], int], result_length: Callable[[int], int]
) -> Callable[..., Shape]:
    def shape(x: Shape, *, n: int | None, axis: int, scaling: float, **_: bool) -> Shape:
        if not 0 <= axis < len(x) or scaling not in (0, 0.5, 1):
            raise ValueError(
                f"{name}: axis must be from 0 to {len(x) - 1} and scaling 0, 0.5 or 1, "
                f"got {axis} and {scaling}"
            )
        if n is None and x[axis] < 0:
            return (*x[:axis], UNKNOWN, *x[axis + 1 :])
        n = default_n(x[axis]) if n is None else n
        if n < 1:
            raise ValueError(f"{name}: the signal must have at least one point, got {n}")
        return (*x[:axis], result_length(n), *x[axis + 1 :])

    return shape


def _same(length: int) -> int:
    return length


def _samples(*variants: dict[str, Any]) -> Sampler:
    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        x = make.within(shape, -4, 4)
        for variant in variants or [{}]:
            if shape and shape[-1] > 1:
                yield call(x, None, len(shape) - 1, 0, **variant)
            if shape:
                yield call(x, shape[0] + 3, 0, 0.5, **variant)
                yield call(x, shape[0] // 2 + 1, 0, 1, **variant)

    return samples


def _resized(x: Tensor, length: int, axis: int) -> Tensor:
    if x.shape[axis] >= length:
        return x[(*[slice(None)] * axis, slice(length))]
    padding = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
    return concat([x, zeros(padding, x.dtype)], axis)


def _fft_gradient(grad: Tensor, x_shape: Shape, axis: int, scaling: float, inverse: bool) -> Tensor:
    return _resized(_fft(grad, None, axis, scaling, not inverse), x_shape[axis], axis)


@op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.COMPLEX),
    _shape_rule("fft", _same, _same),
    _samples({"inverse": False}, {"inverse": True}),
    gradient=_fft_gradient,
    accuracy=accuracy.normwise(),
)
def _fft(x: Tensor, n: int | None, axis: int, scaling: float, inverse: bool) -> Tensor:
    """Return the sums of `x[t] * exp(-2j * pi * t * k / n)`, scaled. `inverse` flips the sign."""


def _rfft_gradient(
    grad: Tensor, x_shape: Shape, n: int | None, axis: int, scaling: float
) -> Tensor:
    signal = real(_fft(grad, n or x_shape[axis], axis, scaling, inverse=True))
    return _resized(signal, x_shape[axis], axis)


@op(
    _REAL.giving(Result.COMPLEX),
    _shape_rule("rfft", _same, lambda n: n // 2 + 1),
    _samples(),
    gradient=_rfft_gradient,
    accuracy=accuracy.normwise(),
)
def _rfft(x: Tensor, n: int | None, axis: int, scaling: float) -> Tensor:
    """Return the first `n // 2 + 1` sums of the op `fft`, of which the rest are conjugates."""


def _irfft_gradient(grad: Tensor, x_shape: Shape, axis: int, scaling: float) -> Tensor:
    spectrum = _rfft(grad, None, axis, scaling)
    bins = arange(spectrum.shape[axis]).reshape([-1] + [1] * (grad.ndim - axis - 1))
    is_own_mirror = 2 * bins % grad.shape[axis] == 0
    return _resized(is_own_mirror.where(spectrum, 2 * spectrum), x_shape[axis], axis)


@op(
    rules.AS_SINGLE_OR_DOUBLE.giving(Result.REAL),
    _shape_rule("irfft", lambda bins: 2 * (bins - 1), _same),
    _samples(),
    gradient=_irfft_gradient,
    accuracy=accuracy.normwise(),
)
def _irfft(x: Tensor, n: int | None, axis: int, scaling: float) -> Tensor:
    """Return the `n` real inverse sums of a spectrum whose first half is `x`, scaled."""
