"""The rules by which optimizers update a parameter."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock._arguments import checked_number
from oarlock._native import Tensor
from oarlock.nn._clipping import GradientClip
from oarlock.optimizer._optimizer import Optimizer, State
from oarlock.optimizer.lr import LRScheduler


class SGD(Optimizer):
    """`parameter -= rate * gradient`. The arguments are those of Optimizer."""

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        parameter -= rate * (gradient + self._weight_decay * parameter)


class Momentum(Optimizer):
    """`velocity = momentum * velocity + gradient`, and then `parameter -= rate * velocity`.

    With `use_nesterov`, the step is along `gradient + momentum * velocity`.
    """

    _ACCUMULATORS = ("velocity",)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Iterable[Any] | None = None,
        use_nesterov: bool = False,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._momentum = checked_number("Momentum", "momentum", momentum, 0, 1)
        self._use_nesterov = use_nesterov

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        gradient = gradient + self._weight_decay * parameter
        state["velocity"][...] = velocity = self._momentum * state["velocity"] + gradient
        parameter -= rate * (
            gradient + self._momentum * velocity if self._use_nesterov else velocity
        )


class Adam(Optimizer):
    """Steps along the average of the gradients, over the root of the average of their squares.

    With `lazy_mode=False` a sparse gradient counts as dense, so the averages move every row.
    """

    _ACCUMULATORS = ("moment1", "moment2")
    _decays_apart = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Iterable[Any] | None = None,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = True,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._beta1 = checked_number(self._name, "beta1", beta1, 0, 1)
        self._beta2 = checked_number(self._name, "beta2", beta2, 0, 1)
        if 1 in (beta1, beta2):
            raise ValueError(f"{self._name}: the betas must be below 1, got {beta1} and {beta2}")
        self._epsilon = checked_number(self._name, "epsilon", epsilon)
        self._updates_rows_alone = lazy_mode

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        first, second, step = state["moment1"], state["moment2"], state["step"]
        if self._decays_apart:
            parameter *= 1 - rate * self._weight_decay
        else:
            gradient = gradient + self._weight_decay * parameter
        first[...] = self._beta1 * first + (1 - self._beta1) * gradient
        second[...] = self._beta2 * second + (1 - self._beta2) * gradient * gradient
        root = math.sqrt(1 - self._beta2**step)
        size = rate * root / (1 - self._beta1**step)
        parameter -= size * first / (second.sqrt() + self._epsilon * root)


class AdamW(Adam):
    """Adam, whose decay shrinks a parameter by `rate * weight_decay` and leaves its gradient be."""

    _decays_apart = True

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Iterable[Any] | None = None,
        weight_decay: float | None = 0.01,
        *,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = True,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, lazy_mode
        )
