"""Giving the layers the private attributes of Paddle's, which published models read and set."""

from collections.abc import Iterator, MutableMapping
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import oarlock as ol
from oarlock import nn
from oarlock._base.nested import Identity
from oarlock.nn._convolution import _Filters
from oarlock.nn._functions import _Function
from oarlock.nn._hooks import HookHandle
from oarlock.nn._layer import _Role
from oarlock.paddle._arguments import Function
from oarlock.paddle._sizes import Size

_OWN = dict(vars(nn.Layer))


class _Members(MutableMapping[str, Any]):
    """A layer's own members of some roles, by name. Assigning registers one in the first role."""

    def __init__(self, layer: nn.Layer, *roles: _Role) -> None:
        self._layer, self._roles = layer, roles

    def _now(self) -> dict[str, Any]:
        return {name: getattr(self._layer, name) for name, _ in self._layer._members(*self._roles)}

    def __getitem__(self, name: str) -> Any:
        return self._now()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._layer._register(name, value, self._layer._roles.get(name, self._roles[0]))

    def __delitem__(self, name: str) -> None:
        delattr(self._layer, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())


class _Hooks(dict[Any, Function]):
    """A copy of a layer's hooks of one kind, in which deleting one takes it off the layer."""

    def __init__(self, layer: nn.Layer, is_before: bool) -> None:
        hooks = (hook for hook in layer._layer_hooks if hook.is_before is is_before)
        super().__init__({Identity(hook): hook.function for hook in hooks})
        self._layer = layer

    def __delitem__(self, key: Identity) -> None:
        HookHandle(self._layer, key.held).remove()


# Found only where a layer has no attribute of that name.
_PRIVATE: dict[type, dict[str, Function]] = {
    nn.Layer: {
        "_sub_layers": lambda layer: _Members(layer, _Role.SUBLAYER),
        "_parameters": lambda layer: _Members(layer, _Role.PARAMETER),
        "_buffers": lambda layer: _Members(layer, _Role.BUFFER, _Role.UNSAVED_BUFFER),
        "_forward_pre_hooks": lambda layer: _Hooks(layer, True),
        "_forward_post_hooks": lambda layer: _Hooks(layer, False),
        "_helper": lambda layer: SimpleNamespace(get_default_dtype=ol.get_default_dtype),
    },
    _Function: {"_name": lambda layer: None, "name": lambda layer: None},
    _Filters: {
        "_channel_dim": lambda layer: layer._data_format.index("C"),
        "_param_attr": attrgetter("_weight_attr"),
        "output_padding": lambda layer: vars(layer).get("_output_padding", 0),
    },
    nn.BatchNorm: {"_data_layout": attrgetter("_data_format")},
    nn.LayerNorm: {"_normalized_shape": lambda layer: list(layer._shape)},
    nn.Embedding: {
        "_num_embeddings": lambda layer: layer.weight.shape[0],
        "_embedding_dim": lambda layer: layer.weight.shape[1],
    },
    nn.Linear: {
        "in_features": lambda layer: layer.weight.shape[0],
        "out_features": lambda layer: layer.weight.shape[1],
    },
}


def _setting_for(layer: nn.Layer, name: str) -> str | None:
    """Paddle keeps each setting of a layer without state in an attribute of nearly its name."""
    setting = "kernel_size" if name == "ksize" else name.removeprefix("_")
    is_setting = isinstance(layer, _Function) and setting in vars(layer).get("_settings", ())
    return setting if is_setting else None


def _get(layer: Any, name: str) -> Any:
    for cls in type(layer).__mro__:
        if name in _PRIVATE.get(cls, ()):
            return _PRIVATE[cls][name](layer)
    setting = _setting_for(layer, name)
    return layer._settings[setting] if setting else _OWN["__getattr__"](layer, name)


def _set(layer: Any, name: str, value: Any) -> None:
    if setting := _setting_for(layer, name):
        name, value = "_settings", layer._settings | {setting: value}
    _OWN["__setattr__"](layer, name, value)


def install() -> None:
    nn.Layer.__getattr__ = _get  # type: ignore[method-assign]
    _Function.__setattr__ = _set  # type: ignore[assignment, method-assign]
    counts = _Filters._counts  # Its strides and the like are lists.
    _Filters._counts = lambda *args: Size(counts(*args))  # type: ignore[assignment, method-assign]
