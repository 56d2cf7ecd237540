"""Schedules, to give an optimizer as its `learning_rate`. Call their `step` to move on."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._formats.states import checked_state, without
from oarlock.optimizer._attributes import Stateful, changed_records, records_of, restore

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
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
        return _straight(self.eta_min, self.base_lr, height)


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
            return _straight(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()


class PiecewiseDecay(LRScheduler):
    """Gives `values[i]` until epoch `boundaries[i]`, and the last value from the last of those."""

    def __init__(
        self, boundaries: Iterable[int], values: Iterable[float], last_epoch: int = -1
    ) -> None:
        self.boundaries = [checked_number("PiecewiseDecay", "a boundary", x) for x in boundaries]
        self.values = [checked_number("PiecewiseDecay", "a value", x) for x in values]
        if len(self.values) <= len(self.boundaries) or self.boundaries != sorted(self.boundaries):
            raise ValueError("PiecewiseDecay: boundaries must rise, and be fewer than values")
        super().__init__(self.values[0], last_epoch)

    def get_lr(self) -> float:
        passed = bisect_right(self.boundaries, self.last_epoch)
        return self.values[passed if passed < len(self.boundaries) else -1]


class PolynomialDecay(LRScheduler):
    """Comes down to `end_lr` in `decay_steps`, by the remaining share of those to a power.

    With `cycle`, the number of steps then grows by `decay_steps` at a time.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.decay_steps = checked_count("PolynomialDecay", "decay_steps", decay_steps)
        self.end_lr = checked_number("PolynomialDecay", "end_lr", end_lr)
        self.power = checked_number("PolynomialDecay", "power", power)
        self.cycle = cycle
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        rounds = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (self.decay_steps * rounds), 0)
        return _straight(self.end_lr, self.base_lr, math.pow(left, self.power))


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps`, and then falls with the root of the epoch."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.d_model = checked_number("NoamDecay", "d_model", d_model, math.ulp(0))
        self.warmup_steps = checked_count("NoamDecay", "warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        rising = self.last_epoch / math.sqrt(self.warmup_steps**3)
        falling = 1 / math.sqrt(max(self.last_epoch, 1))
        return self.base_lr * min(rising, falling) / math.sqrt(self.d_model)


class LinearLR(LRScheduler):
    """Takes a factor on the rate from `start_factor` to `end_factor` in `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = checked_count("LinearLR", "total_steps", total_steps)
        self.start_factor = checked_number("LinearLR", "start_factor", start_factor, 0, 1)
        self.end_factor = checked_number("LinearLR", "end_factor", end_factor, 0, 1)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        progress = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * _straight(self.start_factor, self.end_factor, progress)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Comes down along a cosine in `T_0` epochs, and then starts again, `T_mult` times slower."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0 = checked_count("CosineAnnealingWarmRestarts", "T_0", T_0)
        self.T_mult = checked_count("CosineAnnealingWarmRestarts", "T_mult", T_mult)
        self.eta_min = checked_number("CosineAnnealingWarmRestarts", "eta_min", eta_min)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        epoch, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return _along_cosine(self.base_lr, self.eta_min, epoch % period / period)


class OneCycleLR(LRScheduler):
    """Rises from `max_learning_rate / divide_factor` for the share `phase_pct` of `total_steps`,
    and then falls to `end_learning_rate`. With `three_phase`, it first falls to where it began.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        name = "OneCycleLR"
        require_choice(name, "anneal_strategy", anneal_strategy, "cos", "linear")
        peak = checked_number(name, "max_learning_rate", max_learning_rate)
        first = peak / checked_number(name, "divide_factor", divide_factor, math.ulp(0))
        self.total_steps = checked_count(name, "total_steps", total_steps)
        rise = total_steps * checked_number(name, "phase_pct", phase_pct, 0, 1 - three_phase / 2)
        last = checked_number(name, "end_learning_rate", end_learning_rate)
        back = [(2 * rise - 2, first)] if three_phase else []
        self.corners = [(0, first), (rise - 1, peak), *back, (total_steps - 1, last)]
        self.anneal_strategy = anneal_strategy
        super().__init__(first, last_epoch)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: it has no rate after its {self.total_steps} steps")
        phases = list(pairwise(self.corners))
        (start, first), (end, last) = next(
            (phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1]
        )
        curve = _along_cosine if self.anneal_strategy == "cos" else _straight
        progress = (self.last_epoch - start) / (end - start) if end > start else 1
        return max(curve(first, last, progress), 0)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve `patience` + 1 times.

    Give the metric to `step`. To count, it must beat the best by `threshold`, which is relative
    ("rel") or absolute ("abs"). After each cut, `cooldown` steps are ignored. Cuts stop at
    `min_lr`, and one that is below `epsilon` is not made.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
    ) -> None:
        name = "ReduceOnPlateau"
        require_choice(name, "mode", mode, "min", "max")
        require_choice(name, "threshold_mode", threshold_mode, "rel", "abs")
        self.mode, self.threshold_mode = mode, threshold_mode
        self.factor = checked_number(name, "factor", factor, 0, 1)
        self.patience = checked_count(name, "patience", patience, 0)
        self.threshold = checked_number(name, "threshold", threshold)
        self.cooldown = checked_count(name, "cooldown", cooldown, 0)
        self.min_lr = checked_number(name, "min_lr", min_lr)
        self.epsilon = checked_number(name, "epsilon", epsilon)
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = self.last_epoch = 0
        self.last_lr = self.base_lr = checked_number(name, "learning_rate", learning_rate)
        self._first_records = records_of(self)

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the latest value of the metric: a number, or a tensor of one element."""
        value = float(metrics.item() if hasattr(metrics, "item") else metrics)
        super().step(epoch)
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self._is_better(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.last_lr - (cut := max(self.last_lr * self.factor, self.min_lr)) > self.epsilon:
                self.last_lr = cut

    def _is_better(self, value: float) -> bool:
        if self.best is None:
            return not math.isnan(value)
        margin = self.threshold * (abs(self.best) if self.threshold_mode == "rel" else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin


def _straight(first: float, last: float, progress: float) -> float:
    return first + (last - first) * progress


def _along_cosine(first: float, last: float, progress: float) -> float:
    return last + (first - last) * ((1 + math.cos(math.pi * progress)) / 2)
