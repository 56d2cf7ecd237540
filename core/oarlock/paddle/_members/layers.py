"""Giving the layers the methods of Paddle's, and its meanings of the functions they call."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from functools import partialmethod
from operator import attrgetter
from typing import Any

import oarlock as ol
from oarlock import nn
from oarlock.nn._layer import _distinct, _joined
from oarlock.nn._normalisation import _BatchNorm
from oarlock.paddle._framework import shape_under
from oarlock.paddle._members.tensors import place_and_dtype
from oarlock.paddle.nn import functional

_OWN = dict(vars(nn.Layer))


class _Gap(nn.Layer):
    """Keeps the position of a None in a LayerList."""


def _allow_gaps(cls: Any) -> None:
    put, get, iterate = cls._put, cls.__getitem__, cls.__iter__

    def shown(layer: nn.Layer) -> nn.Layer | None:
        return None if type(layer) is _Gap else layer

    cls._put = lambda row, name, layer: put(row, name, _Gap() if layer is None else layer)
    cls.__getitem__ = lambda row, key: shown(get(row, key))
    cls.__iadd__ = cls.extend
    cls.__iter__ = lambda row: map(shown, iterate(row))


def state_dict(
    layer: nn.Layer,
    destination: Any = None,
    include_sublayers: bool = True,
    structured_name_prefix: str = "",
) -> Any:
    state = OrderedDict() if destination is None else destination
    for name, value in _OWN["state_dict"](layer).items():
        if include_sublayers or name in layer._roles:
            state[structured_name_prefix + name] = value
    return state


def set_state_dict(
    layer: nn.Layer, state_dict: Mapping[str, Any], use_structured_name: bool = True
) -> tuple[list[str], list[str]]:
    """Take the entries that fit, warn of the others, and return the missing and the extra keys."""
    own, fitting, missing = layer.state_dict(), {}, []
    keys = {name: name if use_structured_name else value.name for name, value in own.items()}
    for name, key in keys.items():
        given, wanted = state_dict.get(key), own[name].shape
        if given is not None and tuple(given.shape) == wanted:
            fitting[name] = given
            continue
        cause = "it is missing" if given is None else f"its shape is {given.shape}, not {wanted}"
        warnings.warn(f"set_state_dict: {key} was not loaded, since {cause}", stacklevel=2)
        missing.append(key)
    _OWN["set_state_dict"](layer, fitting, strict=False)
    used = {keys[name] for name in fitting}
    return missing, [key for key in state_dict if key not in used]


def _to(
    layer: nn.Layer,
    *targets: Any,
    device: Any = None,
    dtype: Any = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
) -> Any:
    return _OWN["to"](layer, *place_and_dtype(*targets, device, dtype))


def _lower(layer: nn.Layer, excluded_layers: Any = None, *, dtype: str) -> Any:
    return ol.amp.decorate(layer, level="O2", dtype=dtype, excluded_layers=excluded_layers)


def _require_gradients(layer: nn.Layer, requires_grad: bool = True) -> nn.Layer:
    for parameter in layer.parameters():
        parameter.stop_gradient = not requires_grad
    return layer


def _register_statistic(layer: nn.Layer, name: str, tensor: Any, persistable: bool = True) -> None:
    """Paddle counts the running statistics among the parameters, with no gradient."""
    if name in ("_mean", "_variance"):
        layer.add_parameter(name, tensor)
    else:
        _OWN["register_buffer"](layer, name, tensor, persistable)


def _train(layer: nn.Layer, mode: bool = True) -> nn.Layer:
    """It calls no sublayer's `train`, nor does `eval` call this. Published models count on it."""
    for item in layer.sublayers(include_self=True):
        item.training = bool(mode)
    return layer


def _create_parameter(
    layer: nn.Layer,
    shape: Any,
    attr: Any = None,
    dtype: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Any:
    shape = shape_under(shape, attr, default_initializer)
    return _OWN["create_parameter"](layer, shape, attr, dtype, is_bias, default_initializer)


def _named_buffers(layer: nn.Layer, prefix: str = "", include_sublayers: bool = True) -> Any:
    """Any tensor in an attribute counts as a buffer that is not saved."""
    found = list(_OWN["named_buffers"](layer, prefix, include_sublayers))
    for path, owner in layer._tree(prefix) if include_sublayers else [(prefix, layer)]:
        plain = (item for item in vars(owner).items() if item[0] not in owner._roles)
        found += ((_joined(path, name), x) for name, x in plain if type(x) is ol.Tensor)
    return _distinct(iter(found))


def _find(layer: nn.Layer, target: str) -> Any:
    return attrgetter(target)(layer) if target else layer


_METHODS = {
    "_allows_dots": True,
    "add_module": _OWN["add_sublayer"],
    "astype": _to,
    "bfloat16": partialmethod(_lower, dtype="bfloat16"),
    "cpu": partialmethod(_to, "cpu"),
    "create_parameter": _create_parameter,
    "cuda": partialmethod(_to, "gpu"),
    "double": partialmethod(_to, "float64"),
    "eval": partialmethod(_train, False),
    "float": partialmethod(_to, "float32"),
    "float16": partialmethod(_lower, dtype="float16"),
    "half": partialmethod(_to, "float16"),
    "modules": lambda layer: iter(layer.sublayers(include_self=True)),
    "named_buffers": _named_buffers,
    "named_modules": lambda layer, prefix="": layer.named_sublayers(prefix, include_self=True),
    "register_forward_hook": _OWN["register_forward_post_hook"],
    "register_parameter": _OWN["add_parameter"],
    "requires_grad_": _require_gradients,
    "state_dict": state_dict,
    "to": _to,
    "train": _train,
    "zero_grad": lambda layer, set_to_none=True: layer.clear_gradients(not set_to_none),
    **dict.fromkeys(["get_buffer", "get_parameter", "get_sublayer", "get_submodule"], _find),
    **dict.fromkeys(["load_dict", "set_dict", "set_state_dict"], set_state_dict),
}


def install() -> None:
    for name, member in _METHODS.items():
        setattr(nn.Layer, name, member)
    _allow_gaps(nn.LayerList)
    _BatchNorm.register_buffer = _register_statistic  # type: ignore[assignment, method-assign]
    for cls in (getattr(nn, name) for name in nn.__all__):
        if (name := getattr(vars(cls).get("_function"), "__name__", "")) in functional.__all__:
            cls._function = staticmethod(getattr(functional, name))
