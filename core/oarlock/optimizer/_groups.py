"""Reading an optimizer's `parameters`, and the options of each group of them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from oarlock._autograd.tape import Leaf
from oarlock._base.arguments import checked_number
from oarlock._base.nested import Identity, distinct
from oarlock._native import Tensor
from oarlock._recording.variable import Variable
from oarlock._static.inputs import Parameter
from oarlock._tensor.settings import L1Decay, L2Decay
from oarlock.nn._clipping import GradientClip

# By the names of the optimizer's arguments. "learning_rate" is a factor on its rate.
Options: TypeAlias = dict[str, Any]


def _checked_decay(caller: str, name: str, value: object) -> L1Decay | L2Decay:
    if isinstance(value, L1Decay | L2Decay):
        return value
    return L2Decay(checked_number(caller, name, value or 0))


def _checked_clip(caller: str, name: str, value: object) -> object:
    if value is not None and not isinstance(value, GradientClip):
        raise TypeError(f"{caller}: {name} must be such as nn.ClipGradByGlobalNorm, got {value!r}")
    return value


def _checked_beta(caller: str, name: str, value: object) -> float:
    if (beta := checked_number(caller, name, value, 0, 1)) == 1:
        raise ValueError(f"{caller}: the betas must be below 1, got {name}={value}")
    return beta


_CHECKS: dict[str, Callable[[str, str, Any], Any]] = {
    "weight_decay": _checked_decay,
    "grad_clip": _checked_clip,
    **dict.fromkeys(("learning_rate", "epsilon"), checked_number),
    **dict.fromkeys(("beta1", "beta2"), _checked_beta),
    **dict.fromkeys(("momentum", "rho"), partial(checked_number, least=0, most=1)),
    **dict.fromkeys(("use_nesterov", "lazy_mode"), lambda caller, name, value: bool(value)),
}


def checked_options(caller: str, given: Mapping[str, Any]) -> Options:
    return {name: _CHECKS[name](caller, name, value) for name, value in given.items()}


def grouped(caller: str, given: Any, defaults: Options) -> tuple[list[Any], list[Options]]:
    """Return the parameters, and the options of each. Those of one group are one object."""
    items = _listed(caller, given)
    if not any(isinstance(item, Mapping) for item in items):
        parameters = checked_parameters(caller, items)
        return parameters, [defaults] * len(parameters)
    options: dict[Identity, Options] = {}
    for position, group in enumerate(items):
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f'{caller}: parameter group {position} must be a dict with "params"')
        own = {name: value for name, value in group.items() if name not in ("params", "name")}
        if unknown := own.keys() - defaults.keys():
            raise ValueError(
                f"{caller}: a group may set {', '.join(defaults)}, got {min(map(str, unknown))}"
            )
        chosen, members = defaults | checked_options(caller, own), group["params"]
        for item in (
            [members] if isinstance(members, Tensor | Variable) else _listed(caller, members)
        ):
            if options.setdefault(Identity(item), chosen) is not chosen:
                raise ValueError(f"{caller}: a parameter of group {position} is in an earlier one")
    return checked_parameters(caller, [key.held for key in options]), list(options.values())


def _listed(caller: str, given: object) -> list[Any]:
    if isinstance(given, Tensor | Variable | Mapping) or not isinstance(given, Iterable):
        raise TypeError(
            f"{caller}: parameters must be a list, such as layer.parameters(), "
            f"got {type(given).__name__}"
        )
    return list(given)


def checked_parameters(caller: str, given: Iterable[Any]) -> list[Any]:
    items = distinct(_listed(caller, given))
    if not items:
        raise ValueError(f"{caller}: parameters is empty")
    for position, item in enumerate(items):
        if not isinstance(item, Tensor if isinstance(items[0], Tensor) else Variable):
            raise TypeError(
                f"{caller}: parameters must be all Tensors or all Variables, "
                f"got {type(item).__name__} at position {position}"
            )
        is_leaf = (
            isinstance(item, Parameter)
            if isinstance(item, Variable)
            else item._node is None or isinstance(item._node, Leaf)
        )
        if not is_leaf:
            raise ValueError(f"{caller}: parameter {position} is the result of an op, not a leaf")
        if item.dtype.kind != "float" and not item.stop_gradient:
            raise TypeError(
                f"{caller}: parameter {position} must be real floating point, got {item.dtype.name}"
            )
    return items
