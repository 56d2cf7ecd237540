"""The rules by which optimizers update a parameter."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from oarlock._base.arguments import checked_number
from oarlock._native import Tensor, run_in_place
from oarlock._ops.nn.updates import adam_step, scaled_add
from oarlock._tensor.settings import L1Decay
from oarlock.nn._clipping import GradientClip
from oarlock.optimizer._groups import Options
from oarlock.optimizer._optimizer import Decay, Optimizer, Step
from oarlock.optimizer._writes import State, Write, write_together
from oarlock.optimizer.lr import LRScheduler


def _decayed(gradient: Tensor, parameter: Tensor, step: Step) -> Tensor:
    return scaled_add(gradient, parameter, 1, step.l2) if step.l2 else gradient


class SGD(Optimizer):
    """`parameter -= rate * gradient`. The first arguments are those of Optimizer.

    With `multi_precision`, a half-precision parameter is updated through a float32 copy, so that
    small steps add up.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Iterable[Any] | None = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        run_in_place(scaled_add, (parameter, gradient, 1 - step.rate * step.l2, -step.rate, False))


class Momentum(Optimizer):
    """`velocity = momentum * velocity + gradient`, and then `parameter -= rate * velocity`.

    With `use_nesterov`, the step is along `gradient + momentum * velocity`.
    """

    _accumulators = ("velocity",)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Iterable[Any] | None = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        own = {"momentum": momentum, "use_nesterov": use_nesterov}
        self._set_up(
            learning_rate, parameters, weight_decay=weight_decay, grad_clip=grad_clip, **own
        )
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        gradient = _decayed(gradient, parameter, step)
        velocity, momentum = state["velocity"], step.options["momentum"]
        if step.options["use_nesterov"]:
            state["velocity"] = velocity = scaled_add(velocity, gradient, momentum, 1)
            ahead = scaled_add(gradient, velocity, 1, momentum)
            run_in_place(scaled_add, (parameter, ahead, 1, -step.rate, False))
            return
        writes: list[Write] = [
            (scaled_add, (velocity, gradient, momentum, 1, False)),
            (scaled_add, (parameter, velocity, 1, -step.rate, False)),
        ]
        write_together(state, writes)


class Adam(Optimizer):
    """Steps along the average of the gradients, over the root of the average of their squares.

    With `lazy_mode=False` a sparse gradient counts as dense, so the averages move every row.
    """

    _accumulators = ("moment1", "moment2")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Iterable[Any] | None = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = True,
        multi_precision: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}
        self._set_up(
            learning_rate, parameters, weight_decay=weight_decay, grad_clip=grad_clip, **own
        )
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        first, second, count = state["moment1"], state["moment2"], state["step"]
        beta1, beta2 = step.options["beta1"], step.options["beta2"]
        gradient, kept = _decayed(gradient, parameter, step), 1 - step.rate * step.shrinkage
        # Bias correction, since the averages start at zero.
        root = math.sqrt(1 - beta2**count)
        rate = step.rate * (root / (1 - beta1**count))
        writes: list[Write] = [
            (scaled_add, (first, gradient, beta1, 1 - beta1, False)),
            (scaled_add, (second, gradient, beta2, 1 - beta2, True)),
            (adam_step, (parameter, first, second, rate, step.options["epsilon"] * root, kept)),
        ]
        write_together(state, writes)


class AdamW(Adam):
    """Adam with decoupled decay, which shrinks a parameter by `rate * weight_decay`.

    lr_ratio: gives a factor on the rate, from a parameter.
    apply_decay_param_fun: gives whether a parameter decays, from its name.

    >>> weight = ol.to_tensor(1.0, stop_gradient=False)
    >>> optimizer = ol.optimizer.AdamW(0.1, parameters=[weight], weight_decay=0.5)
    >>> (3 * weight).backward()
    >>> optimizer.step()
    >>> round(weight.item(), 4)
    0.85
    """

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
        lr_ratio: Callable[[Any], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = True,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        shared = parameters, weight_decay, grad_clip, lazy_mode, multi_precision
        super().__init__(learning_rate, beta1, beta2, epsilon, *shared)
        if any(type(item["weight_decay"]) is L1Decay for item in (self._defaults, *self._options)):
            raise TypeError("AdamW: weight_decay must be a number; give parameters a regularizer")
        self._ratio_of, self._decays = lr_ratio, apply_decay_param_fun

    def _step_for(self, parameter: Any, options: Options, rate: float) -> Step:
        if self._ratio_of is not None:
            rate *= checked_number("AdamW", "lr_ratio's result", self._ratio_of(parameter))
        step = super()._step_for(parameter, options, rate)
        is_spared = self._decays is not None and not self._decays(parameter.name)
        return step._replace(shrinkage=0) if is_spared else step


class Adagrad(Optimizer):
    """Steps along the gradient, over `epsilon` plus the root of the sum of all its squares."""

    _accumulators = ("moment",)

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Iterable[Any] | None = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
        *,
        multi_precision: bool = False,
    ) -> None:
        self._set_up(
            learning_rate,
            parameters,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            epsilon=epsilon,
        )
        self._initial_value = checked_number(
            "Adagrad", "initial_accumulator_value", initial_accumulator_value
        )
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        gradient, total = _decayed(gradient, parameter, step), state["moment"]
        writes: list[Write] = [
            (scaled_add, (total, gradient, 1, 1, True)),
            (adam_step, (parameter, gradient, total, step.rate, step.options["epsilon"], 1)),
        ]
        write_together(state, writes)


class RMSProp(Optimizer):
    """Steps along the gradient, over the root of `epsilon` plus the average of its squares.

    `rho` is the weight of the past in that average. If `centered`, the variance is used instead.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Iterable[Any] | None = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        *,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        own = {"rho": rho, "epsilon": epsilon, "momentum": momentum}
        self._set_up(
            learning_rate, parameters, weight_decay=weight_decay, grad_clip=grad_clip, **own
        )
        self._accumulators = ("momentum", "mean_square", *(["mean_grad"] if centered else []))
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        gradient, rho = _decayed(gradient, parameter, step), step.options["rho"]
        state["mean_square"] = spread = scaled_add(
            state["mean_square"], gradient, rho, 1 - rho, True
        )
        if "mean_grad" in state:
            state["mean_grad"] = scaled_add(state["mean_grad"], gradient, rho, 1 - rho)
            spread = (spread - state["mean_grad"].square()).maximum(0)  # Rounding may go below.
        scaled = gradient / (spread + step.options["epsilon"]).sqrt()
        state["momentum"] = scaled_add(
            state["momentum"], scaled, step.options["momentum"], step.rate
        )
        run_in_place(scaled_add, (parameter, state["momentum"], 1, -1, False))
