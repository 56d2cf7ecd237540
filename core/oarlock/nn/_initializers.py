"""Initial values that take more than one draw, or have a structure."""

import math
from dataclasses import dataclass
from numbers import Real

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._base.dtypes import DType, float32
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.creation.random import rand, randn, uniform
from oarlock._ops.linalg.triangular import qr
from oarlock._static.control_flow import while_loop
from oarlock._static.initializers import Initializer


def _drawn_in(caller: str, dtype: DType) -> DType:
    if dtype.kind != "float":
        raise TypeError(f"{caller}: dtype must be floating point, got {dtype.name}")
    return dtype if dtype.itemsize >= 4 else float32


@dataclass(frozen=True)
class TruncatedNormal(Initializer):
    """Drawn from the part of a normal distribution between the values `a` and `b`."""

    mean: float = 0.0
    std: float = 1.0
    a: float = -2.0
    b: float = 2.0

    def __post_init__(self) -> None:
        checked_number("TruncatedNormal", "mean", self.mean, -math.inf)
        checked_number("TruncatedNormal", "std", self.std)
        if not (isinstance(self.a, Real) and isinstance(self.b, Real) and self.a < self.b):
            raise ValueError(f"TruncatedNormal: a must be below b, got {self.a} and {self.b}")

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        wide = _drawn_in("TruncatedNormal", dtype)
        peak = min(max(self.mean, self.a), self.b)
        if self.std == 0:
            offsets = zeros(shape, wide)
        else:
            low, high, mean = ((x - peak) / self.std for x in (self.a, self.b, self.mean))
            offsets = _normal_between(low, high, mean, shape, wide)
        return (offsets * self.std + peak).clip(self.a, self.b).astype(dtype, copy=False)


def _normal_between(
    low: float, high: float, mean: float, shape: tuple[int, ...], dtype: DType
) -> Tensor:
    """Draw until each value is accepted. The deviation is 1, and the density is highest at 0."""
    is_likely = math.erf((high - mean) / 2**0.5) - math.erf((low - mean) / 2**0.5) > 0.5
    reach = 40 / (math.sqrt(mean**2 + 40) + abs(mean))  # There the density is exp(-20) of that.

    def draw() -> tuple[Tensor, Tensor]:
        if is_likely:
            values = randn(shape, dtype) + mean
            return values, (values < low) | (values > high)
        values = uniform(shape, dtype, max(low, -reach), min(high, reach))
        return values, rand(shape, dtype) > (values * (mean - values / 2)).exp()

    def again(values: Tensor, is_refused: Tensor) -> tuple[Tensor, Tensor]:
        others, is_other_refused = draw()
        return is_refused.where(others, values), is_refused & is_other_refused

    found: Tensor = while_loop(lambda _, is_refused: is_refused.any(), again, draw())[0]
    return found


@dataclass(frozen=True)
class Orthogonal(Initializer):
    """A random matrix whose rows, or columns if fewer, are orthonormal, times `gain`.

    All axes after the first count as its columns.
    """

    gain: float = 1.0

    def __post_init__(self) -> None:
        checked_number("Orthogonal", "gain", self.gain, -math.inf)

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal: a parameter must have two axes or more, got {shape}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = qr(randn(sorted((rows, columns), reverse=True), _drawn_in("Orthogonal", dtype)))
        steps = arange(min(rows, columns))
        q = (r[steps, steps] < 0).where(-q, q)  # So that all such matrices are equally likely.
        return ((q.T if rows < columns else q) * self.gain).reshape(shape).astype(dtype)


@dataclass(frozen=True)
class Dirac(Initializer):
    """The weight with which a convolution passes on its channels, in each of `groups`."""

    groups: int = 1

    def __post_init__(self) -> None:
        checked_count("Dirac", "groups", self.groups)

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        if len(shape) < 3 or shape[0] % self.groups:
            raise ValueError(
                f"Dirac: a parameter must be (out, in, *window), where {self.groups} groups "
                f"divide out, got shape {shape}"
            )
        is_one = (arange(shape[0] // self.groups)[:, None] == arange(shape[1])).tile(
            [self.groups, 1]
        )
        for length in shape[2:]:
            is_one = is_one[..., None] & (arange(length) == length // 2)
        return is_one.astype(dtype)


_GAINS = {"sigmoid": 1.0, "linear": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75} | {
    name.format(rank): 1.0
    for name in ("conv{}d", "conv{}d_transpose", "conv_transpose{}d")
    for rank in (1, 2, 3)
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the usual `gain` before an activation. `param` is the slope of "leaky_relu"."""
    require_choice("calculate_gain", "nonlinearity", nonlinearity, *_GAINS, "leaky_relu")
    slope = 0.01 if param is None else checked_number("calculate_gain", "param", param, -math.inf)
    return _GAINS.get(nonlinearity, math.sqrt(2 / (1 + slope**2)))
