"""A tensor's name, and what optimizers read of a parameter."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self

from oarlock._base.arguments import checked_flag, checked_number

name_counts: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(stem: str) -> str:
    return f"{stem}_{next(name_counts[stem])}"


class WeightDecayRegularizer:
    """A penalty on a parameter's size, whose gradient an optimizer adds to the parameter's own."""

    def __init__(self, coeff: float = 0.0) -> None:
        self.coeff = checked_number(type(self).__name__, "coeff", coeff)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coeff})"


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(parameter)` to the gradient."""


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * parameter` to the gradient."""


def checked_regularizer(caller: str, value: object) -> WeightDecayRegularizer | None:
    if not isinstance(value, L1Decay | L2Decay | None):
        raise TypeError(f"{caller}: expected an L1Decay, an L2Decay or None, got {value!r}")
    return value


class Settings:
    def __init__(self) -> None:
        self.name: str | None = None
        self.regularizer: WeightDecayRegularizer | None = None
        self.need_clip = True
        self.optimize_attr = {"learning_rate": 1.0}

    def copy(self) -> Self:
        result = type(self)()
        vars(result).update(vars(self), optimize_attr=dict(self.optimize_attr))
        return result


def settings_of(x: Any) -> Settings:
    if x._settings is None:
        x._settings = Settings()
    return x._settings  # type: ignore[no-any-return]


def _name(self: Any) -> str:
    """A layer's parameters have such names as "linear_0.w_0". No file depends on them."""
    settings = settings_of(self)
    settings.name = settings.name or unique_name("parameter" if self._is_parameter else "tensor")
    return settings.name


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, got {name!r}")
    return name


def _set_trainable(self: Any, value: bool) -> None:
    self.stop_gradient = not checked_flag("Tensor", "trainable", value)


def _setting(name: str, checked: Any, doc: str, read: Any = None) -> property:
    return property(
        read or (lambda self: getattr(settings_of(self), name)),
        lambda self, value: setattr(settings_of(self), name, checked(value)),
        doc=doc or None,
    )


MEMBERS = {
    "name": _setting("name", _checked_name, "", _name),
    "trainable": property(
        lambda self: not self.stop_gradient, _set_trainable, doc="The opposite of `stop_gradient`."
    ),
    "regularizer": _setting(
        "regularizer",
        lambda value: checked_regularizer("regularizer", value),
        "If set, optimizers use it in place of their `weight_decay`.",
    ),
    "need_clip": _setting("need_clip", bool, "Whether an optimizer's `grad_clip` applies."),
    "optimize_attr": _setting(
        "optimize_attr", dict, 'Its "learning_rate" is a factor on an optimizer\'s rate.'
    ),
}
