"""The rules by which optimizers update a parameter."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock._base.arguments import checked_number
from oarlock._native import Tensor, run_in_place
from oarlock._ops.nn.updates import adam_step, scaled_add
from oarlock.nn._clipping import GradientClip
from oarlock.optimizer._optimizer import Optimizer
from oarlock.optimizer._writes import State, Write, write_together
from oarlock.optimizer.lr import LRScheduler


class SGD(Optimizer):
    """`parameter -= rate * gradient`. The arguments are those of Optimizer."""

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        run_in_place(scaled_add, (parameter, gradient, 1 - rate * self._weight_decay, -rate, False))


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
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._momentum = checked_number("Momentum", "momentum", momentum, 0, 1)
        self._use_nesterov = use_nesterov

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        if self._weight_decay:
            gradient = scaled_add(gradient, parameter, 1, self._weight_decay)
        velocity = state["velocity"]
        if self._use_nesterov:
            state["velocity"] = velocity = scaled_add(velocity, gradient, self._momentum, 1)
            ahead = scaled_add(gradient, velocity, 1, self._momentum)
            run_in_place(scaled_add, (parameter, ahead, 1, -rate, False))
            return
        writes: list[Write] = [
            (scaled_add, (velocity, gradient, self._momentum, 1, False)),
            (scaled_add, (parameter, velocity, 1, -rate, False)),
        ]
        write_together(state, writes)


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
        *,
        name: str | None = None,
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
        kept = 1 - rate * self._weight_decay if self._decays_apart else 1
        if self._weight_decay and not self._decays_apart:
            gradient = scaled_add(gradient, parameter, 1, self._weight_decay)
        # Bias correction, since the averages start at zero.
        root = math.sqrt(1 - self._beta2**step)
        rate *= root / (1 - self._beta1**step)
        writes: list[Write] = [
            (scaled_add, (first, gradient, self._beta1, 1 - self._beta1, False)),
            (scaled_add, (second, gradient, self._beta2, 1 - self._beta2, True)),
            (adam_step, (parameter, first, second, rate, self._epsilon * root, kept)),
        ]
        write_together(state, writes)


class AdamW(Adam):
    """Adam with decoupled decay, which shrinks a parameter by `rate * weight_decay`."""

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
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, lazy_mode
        )
