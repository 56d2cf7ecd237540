"""Schedules for the learning rate."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from oarlock.optimizer import lr

__all__ = ["InverseTimeDecay", "MultiplicativeDecay", "NaturalExpDecay", *lr.__all__]


class LRScheduler(lr.LRScheduler):
    """With `verbose`, each step prints the rate. A state holds the attributes in `keys`."""

    verbose = False

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False):
        self.verbose = self.verbose or verbose
        super().__init__(learning_rate, last_epoch)

    def step(self, epoch: int | None = None) -> None:
        super().step(epoch)
        if self.verbose:
            print(f"{type(self).__name__}: the rate in epoch {self.last_epoch} is {self.last_lr}")

    def state_keys(self) -> None:
        counts = ["cooldown_counter", "best", "num_bad_epochs"]
        self.keys = [
            "last_epoch",
            "last_lr",
            *(counts if isinstance(self, lr.ReduceOnPlateau) else []),
        ]

    def state_dict(self) -> dict[str, Any]:
        self.state_keys()
        state = {key: getattr(self, key) for key in self.keys}
        if isinstance(inner := getattr(self, "learning_rate", None), lr.LRScheduler):
            state["LinearWarmup_LR"] = inner.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        own = self.state_dict()
        if missing := [key for key in own if key not in state_dict]:
            raise ValueError(f"set_state_dict: the schedule's state lacks {', '.join(missing)}")
        if "LinearWarmup_LR" in own:
            vars(self)["learning_rate"].set_state_dict(state_dict["LinearWarmup_LR"])
        vars(self).update({key: state_dict[key] for key in self.keys})

    set_dict = set_state_dict


def _with_verbose(cls: Any) -> type:
    count = cls.__init__.__code__.co_argcount - 1

    def __init__(self: Any, *args: Any, verbose: bool = False, **kwargs: Any) -> None:
        self.verbose = args[count] if len(args) == count + 1 else verbose
        cls.__init__(self, *(args[:count] if len(args) == count + 1 else args), **kwargs)

    members = {"__init__": __init__, "__doc__": cls.__doc__, "__module__": __name__}
    return type(cls.__name__, (cls, LRScheduler), members)


globals().update(
    {name: _with_verbose(getattr(lr, name)) for name in lr.__all__ if name != "LRScheduler"}
)


class _ByGamma(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class NaturalExpDecay(_ByGamma):
    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_ByGamma):
    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class MultiplicativeDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)))
