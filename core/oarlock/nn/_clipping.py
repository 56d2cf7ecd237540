"""Limits on gradients, for an optimizer's `grad_clip`. A parameter's `grad` is left as it is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from oarlock._base.arguments import checked_number
from oarlock._native import Tensor
from oarlock._ops.elementwise.maths import sqrt


class GradientClip:
    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        """The gradients are dense, and at least float32."""
        raise NotImplementedError


@dataclass
class ClipGradByValue(GradientClip):
    """Keeps each element between `min` and `max`. `min` is `-max` by default."""

    max: float
    min: float | None = None

    def __post_init__(self) -> None:
        if self.min is None:
            self.min = -checked_number("ClipGradByValue", "max", self.max)
        least = checked_number("ClipGradByValue", "min", self.min, -math.inf)
        checked_number("ClipGradByValue", "max", self.max, least)

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        return [item.clip(self.min, self.max) for item in gradients]


def _sum_of_squares(gradients: Iterable[Tensor]) -> Tensor:
    total, *others = (item.square().sum() for item in gradients)
    for item in others:
        total = total + item.to(total.place)
    return total


@dataclass
class _ClipByNorm(GradientClip):
    clip_norm: float

    def __post_init__(self) -> None:
        if checked_number(type(self).__name__, "clip_norm", self.clip_norm) == 0:
            raise ValueError(f"{type(self).__name__}: clip_norm must be above 0")

    def _scaled_together(self, gradients: list[Tensor]) -> list[Tensor]:
        total = _sum_of_squares(gradients)
        if total.isinf():  # Their norm may still be finite.
            total = _sum_of_squares(item.astype("float64") for item in gradients)
        scale = self.clip_norm / sqrt(total).maximum(self.clip_norm)
        return [item * scale.astype(item.dtype, device=item.place) for item in gradients]


class ClipGradByNorm(_ClipByNorm):
    """Scales each gradient down by itself, so that its L2 norm is at most `clip_norm`."""

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        return [self._scaled_together([item])[0] for item in gradients]


class ClipGradByGlobalNorm(_ClipByNorm):
    """Scales all gradients down by one factor, so that their L2 norm is at most `clip_norm`."""

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        return self._scaled_together(gradients) if gradients else []
