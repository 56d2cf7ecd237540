"""Schedules, to give an optimizer as its `learning_rate`. Call their `step` to move on."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from oarlock._base.arguments import checked_count, checked_number
from oarlock._formats.states import checked_state, without
from oarlock.optimizer._attributes import Stateful, changed_records, records_of, restore

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "StepDecay",
]


class LRScheduler(Stateful):
    """A subclass gives `get_lr`, from `base_lr` and `last_epoch`, which counts calls of `step`.

    It sets what `get_lr` needs before it calls this `__init__`. Calling a schedule gives its rate.
    """

    # Of its attributes as they began. Only changes are saved, so its arguments still count.
    _first_records: Mapping[str, Any] = {}

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1) -> None:
        self.base_lr = checked_number(type(self).__name__, "learning_rate", learning_rate)
        self.last_epoch = checked_count(type(self).__name__, "last_epoch", last_epoch, -1)
        self._first_records = records_of(self)
        self.step()

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def __call__(self) -> float:
        return self.last_lr

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_epoch = checked_count("step", "epoch", epoch, 0)
        self.last_lr: float = checked_number(type(self).__name__, "the rate", self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Return the epoch, the rate, and each attribute that has changed since `__init__`."""
        state = {"last_epoch": self.last_epoch, "last_lr": self.last_lr}
        changed = changed_records(records_of(self), self._first_records)
        is_built_in = type(self).__module__ == __name__
        return state if is_built_in and not changed else state | {"attributes": changed}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Where it does not fit, raise ValueError and change nothing."""
        given, own = without(state_dict, "attributes"), without(self.state_dict(), "attributes")
        checked = checked_state(given, own)
        if "attributes" in state_dict:
            restore(self, self._first_records, state_dict["attributes"])
        vars(self).update(checked)


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = checked_count("StepDecay", "step_size", step_size)
        self.gamma = checked_number("StepDecay", "gamma", gamma, 0, 1)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = sorted(
            checked_count("MultiStepDecay", "a milestone", item, 0) for item in milestones
        )
        self.gamma = checked_number("MultiStepDecay", "gamma", gamma, 0, 1)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect_right(self.milestones, self.last_epoch)


class ExponentialDecay(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = checked_number("ExponentialDecay", "gamma", gamma, 0, 1)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine, which comes down to `eta_min` at epoch `T_max` and then rises again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max = checked_count("CosineAnnealingDecay", "T_max", T_max)
        self.eta_min = checked_number("CosineAnnealingDecay", "eta_min", eta_min)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class LambdaDecay(LRScheduler):
    """Multiplies the first rate by `lr_lambda(epoch)`."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` towards `end_lr` for `warmup_steps`. Then `learning_rate` takes over.

    That is a number, or another schedule, which starts at its epoch 0.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = checked_number("LinearWarmup", "learning_rate", learning_rate)
        self.learning_rate = learning_rate
        self.warmup_steps = checked_count("LinearWarmup", "warmup_steps", warmup_steps, 0)
        self.start_lr = checked_number("LinearWarmup", "start_lr", start_lr)
        self.end_lr = checked_number("LinearWarmup", "end_lr", end_lr, self.start_lr)
        super().__init__(start_lr, last_epoch)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            progress = self.last_epoch / self.warmup_steps
            return self.start_lr + (self.end_lr - self.start_lr) * progress
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()
