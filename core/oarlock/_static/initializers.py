"""The initial values of parameters."""

import math
from dataclasses import dataclass
from typing import Any

from oarlock._base.arguments import checked_number, require_choice
from oarlock._base.dtypes import DType, float32
from oarlock._base.places import placed_on
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.creation.random import normal, uniform
from oarlock._ops.shape.queries import is_tensor


class Initializer:
    """Call one with a shape and a dtype for new values, or with a parameter to overwrite it.

    A program's parameter is overwritten when the startup program runs.
    """

    def __call__(self, param: Any, dtype: DType = float32) -> Any:
        if not is_tensor(param):
            return self._values(tuple(param), dtype)
        if hasattr(param, "_start_as"):
            param._start_as(self)
        elif hasattr(param, "set_value"):
            with placed_on(param.place):
                param.set_value(self._values(param.shape, param.dtype))
        else:
            raise TypeError(f"{type(self).__name__}: param must be a parameter, got {param}")
        return param

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Constant(Initializer):
    """One value everywhere."""

    value: float = 0.0

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return full(shape, self.value, dtype)


@dataclass(frozen=True, eq=False)
class Assign(Initializer):
    """A copy of an array, tensor or list, which must have the parameter's shape."""

    value: Any

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        values = to_tensor(self.value, dtype)
        if values.shape != shape:
            raise ValueError(f"Assign: value must have shape {shape}, got {values.shape}")
        return values


@dataclass(frozen=True)
class Normal(Initializer):
    """Drawn from a normal distribution."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        checked_number("Normal", "std", self.std)

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return normal(self.mean, self.std, shape, dtype=dtype)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Drawn uniformly between `low` and `high`."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        checked_number("Uniform", "high", self.high, self.low)

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return uniform(shape, dtype, self.low, self.high)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """A matrix is `(in, out)`, and a convolution's weight `(out, in, *window)`."""
    first, second = (*shape, *shape, 1, 1)[:2]
    window = math.prod(shape[2:])
    return (second * window, first * window) if len(shape) > 2 else (first, second)


def _uniform_with(std: float, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return uniform(shape, dtype, -math.sqrt(3) * std, math.sqrt(3) * std)


@dataclass(frozen=True)
class _Xavier(Initializer):
    fan_in: float | None = None
    fan_out: float | None = None
    gain: float = 1.0

    def __post_init__(self) -> None:
        for name in "fan_in", "fan_out", "gain":
            checked_number(type(self).__name__, name, getattr(self, name) or 0)

    def _std(self, shape: tuple[int, ...]) -> float:
        fan_in, fan_out = _fans(shape)
        return self.gain * math.sqrt(
            2 / max(1, (self.fan_in or fan_in) + (self.fan_out or fan_out))
        )


class XavierNormal(_Xavier):
    """Normal, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return normal(0, self._std(shape), shape, dtype=dtype)


class XavierUniform(_Xavier):
    """Uniform within `gain * sqrt(6 / (fan_in + fan_out))`."""

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return _uniform_with(self._std(shape), shape, dtype)


@dataclass(frozen=True)
class _Kaiming(Initializer):
    fan_in: float | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"

    def __post_init__(self) -> None:
        checked_number(type(self).__name__, "fan_in", self.fan_in or 0)
        require_choice(type(self).__name__, "nonlinearity", self.nonlinearity, "relu", "leaky_relu")

    def _std(self, shape: tuple[int, ...]) -> float:
        slope = self.negative_slope if self.nonlinearity == "leaky_relu" else 0
        return math.sqrt(2 / (1 + slope**2) / max(1, self.fan_in or _fans(shape)[0]))


class KaimingNormal(_Kaiming):
    """Normal, with the deviation `sqrt(2 / fan_in)` for "relu"."""

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return normal(0, self._std(shape), shape, dtype=dtype)


class KaimingUniform(_Kaiming):
    """Uniform within `sqrt(6 / fan_in)` for "relu"."""

    def _values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return _uniform_with(self._std(shape), shape, dtype)
