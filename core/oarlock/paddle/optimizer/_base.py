"""What Paddle's optimizers do otherwise than oarlock's: cleared gradients, and the state's keys."""

import math
import re
from collections.abc import Mapping
from typing import Any

import oarlock as ol
from oarlock._formats.states import misfit
from oarlock._tensor.gradients import gradient_of
from oarlock.optimizer._optimizer import _MASTER, _SCHEDULE

_MASTERS = "master_weights"
_BETAS = ("beta1", "beta2")


class Optimizer(ol.optimizer.Optimizer):
    """Its state has the keys of a .pdopt file, such as "linear_0.w_0_moment1_0"."""

    @property
    def _parameter_list(self) -> list[Any]:
        return self._parameters

    def step(self) -> None:
        """A gradient that was cleared to zeros counts, so momentum and decay go on."""
        self._require_eager("step")
        for parameter in self._parameters:
            if not parameter.stop_gradient and gradient_of(parameter) is None:
                parameter.grad = parameter.grad
        super().step()

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        self.clear_grad(set_to_zero)

    def set_lr_scheduler(self, scheduler: ol.optimizer.lr.LRScheduler) -> None:
        self._learning_rate = scheduler

    def state_dict(self) -> dict[str, Any]:
        own = super().state_dict()
        state = {_SCHEDULE: own[_SCHEDULE]} if _SCHEDULE in own else {}
        each = zip(self._names(), self._options, own["parameters"].values(), strict=True)
        for owner, options, held in each:
            if not held["step"]:
                continue
            state |= {f"{owner}_{name}_0": held[name] for name in self._accumulators}
            for beta in options.keys() & _BETAS:
                power = ol.to_tensor([options[beta] ** (held["step"] + 1)])
                state[f"{owner}_{beta}_pow_acc_0"] = power
            if _MASTER in held:
                state.setdefault(_MASTERS, {})[owner] = held[_MASTER]
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Entries go by the parameters' names, or by their order if the names were others."""
        saved, states = self._by_parameter(state_dict), super().state_dict()["parameters"]
        for position, name in self._matched(list(saved)).items():
            given, own = saved[name], states[str(position)]
            if _MASTER in own and name in state_dict.get(_MASTERS, {}):
                given[_MASTER] = state_dict[_MASTERS][name]
            for key in self._accumulators:
                if key not in given or tuple(given[key].shape) != own[key].shape:
                    raise misfit([f"{name} must have a {key} of shape {own[key].shape}"])
            for key in own.keys() & given.keys():
                own[key] = ol.to_tensor(given[key], own[key].dtype, own[key].place)
            own["step"] = _step_count(given, self._options[position])
        if isinstance(rate := self._learning_rate, ol.optimizer.lr.LRScheduler):
            if _SCHEDULE not in state_dict:
                raise misfit([f"{_SCHEDULE} is missing"])
            rate.set_state_dict(state_dict[_SCHEDULE])
        for position, state in enumerate(states.values()):
            self._keep_state(position, state)

    def _names(self) -> list[str]:
        """Return a distinct name for each parameter, though a deep copy has its original's."""
        names: dict[str, None] = {}
        for position, parameter in enumerate(self._parameters):
            names[parameter.name + f"_copy_{position}" * (parameter.name in names)] = None
        return list(names)

    def _by_parameter(self, state: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        kinds = "|".join([*self._accumulators, "mean_grad", *(f"{x}_pow_acc" for x in _BETAS)])
        saved: dict[str, dict[str, Any]] = {}
        for key in state:
            if match := re.fullmatch(rf"(.*?)(?:_fp32_master_\d+)?_({kinds})_\d+", key):
                saved.setdefault(match[1], {})[match[2]] = state[key]
            elif key not in (_SCHEDULE, _MASTERS):
                raise misfit([f"{key} is no state of {self._name}"])
        return saved

    def _matched(self, names: list[str]) -> dict[int, str]:
        own = {name: position for position, name in enumerate(self._names())}
        trained = [at for at, parameter in enumerate(self._parameters) if parameter.trainable]
        if own.keys() >= set(names):
            return {own[name]: name for name in names}
        if len(trained) != len(names):
            raise misfit([f"it has {len(names)} parameters of other names, not {len(trained)}"])
        return dict(zip(trained, names, strict=True))


def _step_count(given: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    """Paddle keeps each beta to the power of the next step. The larger one lasts longer."""
    beta = max(_BETAS, key=lambda name: options.get(name, 0))
    if not options.get(beta):
        return 1
    if f"{beta}_pow_acc" not in given:
        raise misfit([f"a {beta}_pow_acc is missing"])
    power = max(given[f"{beta}_pow_acc"].item(), 1e-45)
    return round(math.log(power, options[beta])) - 1
