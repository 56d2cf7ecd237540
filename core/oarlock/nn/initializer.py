"""The initial values of parameters. Each is called with a shape and a dtype."""

import math
from dataclasses import dataclass

from oarlock._dtypes import DType
from oarlock._native import Tensor
from oarlock._ops.creation import full
from oarlock._ops.random import uniform

__all__ = ["Constant", "XavierUniform"]


@dataclass(frozen=True)
class Constant:
    value: float = 0.0

    def __call__(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        return full(shape, self.value, dtype)


@dataclass(frozen=True)
class XavierUniform:
    """Uniform within `sqrt(6 / (fan_in + fan_out))`, the fans being those of the first two axes."""

    def __call__(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        first, second = (*shape, *shape, 1, 1)[:2]
        bound = math.sqrt(6 / max(1, (first + second) * math.prod(shape[2:])))
        return uniform(shape, dtype, -bound, bound)
