"""Probability distributions."""

import math
from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock import Tensor

__all__ = ["Normal"]

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Normal:
    """`loc` and `scale` are the mean and the deviation, which broadcast."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        given = (x if ol.is_tensor(x) else ol.to_tensor(x, ol.float32) for x in (loc, scale))
        self.loc, self.scale = ol.broadcast_arrays(*given)
        self.mean, self.variance = self.loc, ol.square(self.scale)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Return a sample through which gradients reach `loc` and `scale`."""
        noise = ol.randn([*shape, *self.loc.shape], self.loc.dtype, device=self.loc.place)
        return self.loc + noise * self.scale

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(shape).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return -ol.square((value - self.loc) / self.scale) / 2 - ol.log(self.scale) - _LOG_ROOT_TAU

    def probs(self, value: Tensor) -> Tensor:
        return ol.exp(self.log_prob(value))

    def entropy(self) -> Tensor:
        return ol.log(self.scale) + (_LOG_ROOT_TAU + 0.5)

    def kl_divergence(self, other: "Normal") -> Tensor:
        ratio = self.variance / other.variance
        return (ratio + ol.square(self.loc - other.loc) / other.variance - 1 - ol.log(ratio)) / 2
