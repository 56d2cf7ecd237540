"""Giving the layers the methods, arguments and private attributes of Paddle's."""

import inspect
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping, MutableMapping
from functools import partialmethod, wraps
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import oarlock as ol
from oarlock import nn
from oarlock._base.nested import Identity
from oarlock.nn._convolution import _Filters
from oarlock.nn._functions import _Function
from oarlock.nn._hooks import HookHandle
from oarlock.nn._layer import _distinct, _joined, _Role
from oarlock.nn._normalisation import _BatchNorm
from oarlock.paddle._arguments import Function, widened
from oarlock.paddle._framework import shape_under
from oarlock.paddle._members.sizes import Size
from oarlock.paddle._members.tensors import place_and_dtype
from oarlock.paddle.nn import functional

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
    "__getattr__": _get,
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

_NOT_IN_PLACE = {"inplace": False}
# For each class, the arguments of `widened`. The count includes `self`.
_SIGNATURES: dict[type, tuple[int, str, dict[str, Any]]] = {
    nn.BatchNorm: (
        10,
        """in_place moving_mean_name moving_variance_name do_model_average_for_mean_and_var
        use_global_stats trainable_statistics""",
        {"hints": "in_place do_model_average_for_mean_and_var"},
    ),
    nn.ClipGradByGlobalNorm: (
        2,
        "group_name auto_skip_clip",
        {"only": {"group_name": "default_group"}, "hints": "auto_skip_clip"},
    ),
    nn.Dropout: (2, "inplace axis mode name", {"only": _NOT_IN_PLACE}),
    nn.Embedding: (
        4,
        "max_norm norm_type",
        {"only": {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}},
    ),
    nn.Silu: (1, "inplace name", {"only": _NOT_IN_PLACE}),
    ol.ParamAttr: (6, "do_model_average need_clip", {"hints": "do_model_average"}),
    ol.DataParallel: (
        2,
        "strategy comm_buffer_size last_comm_buffer_size find_unused_parameters group",
        {"only": {"strategy": None}, "hints": "last_comm_buffer_size"},
    ),
    ol.io.DataLoader: (
        11,
        """use_buffer_reader reader_buffer_size prefetch_factor use_shared_memory timeout
        worker_init_fn persistent_workers""",
        {"hints": "use_buffer_reader reader_buffer_size"},
    ),
    ol.static.InputSpec: (4, "stop_gradient", {"hints": "stop_gradient"}),
}


def _with_weights(init: Function) -> Function:
    """Take PyTorch's keywords too, and keep the attributes that the weights were made with."""
    signature = inspect.signature(init)
    own = signature.parameters

    @wraps(init)
    def call(layer: nn.Layer, *args: Any, **given: Any) -> None:
        other = {
            name: given.pop(name)
            for name in ("affine", "bias", "device", "dtype", "elementwise_affine", "eps")
            if name in given and name not in own
        }
        if "eps" in other:
            given["epsilon"] = other["eps"]
        if not (other.get("affine", True) and other.get("elementwise_affine", True)):
            given |= {"weight_attr": False, "bias_attr": False}
        if not other.get("bias", True):
            given["bias_attr"] = False
        init(layer, *args, **given)
        by_name = dict(zip(list(own)[1:], args, strict=False)) | given
        for name in own.keys() & {"weight_attr", "param_attr", "bias_attr"}:
            vars(layer)[f"_{name}"] = by_name.get(name)
        if other.get("device") or other.get("dtype"):
            layer.to(other.get("device"), other.get("dtype"))

    return call


def _with_use_softmax(init: Function) -> Function:
    @wraps(init)
    def call(layer: _Function, *args: Any, use_softmax: bool = True, **given: Any) -> None:
        init(layer, *args, **given)
        layer._settings["use_softmax"] = use_softmax

    return call


def install() -> None:
    for name, member in _METHODS.items():
        setattr(nn.Layer, name, member)
    _allow_gaps(nn.LayerList)
    # Published models make wrong ones that they never use. A parameter checks what it is given.
    ol.ParamAttr.__post_init__ = lambda self: None  # type: ignore[method-assign]
    counts = _Filters._counts
    _Filters._counts = lambda *args: Size(counts(*args))  # type: ignore[assignment, method-assign]
    _Function.__setattr__ = _set  # type: ignore[assignment, method-assign]
    _BatchNorm.register_buffer = _register_statistic  # type: ignore[assignment, method-assign]
    nn.CrossEntropyLoss.__init__ = widened(  # type: ignore[method-assign]
        _with_use_softmax(nn.CrossEntropyLoss.__init__), 6, "use_softmax label_smoothing name"
    )
    for cls in (getattr(nn, name) for name in nn.__all__):
        if (name := getattr(vars(cls).get("_function"), "__name__", "")) in functional.__all__:
            cls._function = staticmethod(getattr(functional, name))
        has_weights = isinstance(cls, type) and "bias_attr" in inspect.signature(cls).parameters
        if has_weights or cls is nn.Embedding:
            cls.__init__ = _with_weights(cls.__init__)
    for cls, (shared, rest, options) in _SIGNATURES.items():
        cls.__init__ = widened(cls.__init__, shared, rest, **options)  # type: ignore[misc]
