"""Layer: a function with parameters."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import Enum
from operator import itemgetter
from textwrap import indent
from typing import Any, Self

from oarlock._base.dtypes import DType, DTypeLike, as_dtype
from oarlock._base.modes import eagerly, trace
from oarlock._base.nested import Identity, distinct
from oarlock._base.places import Place, PlaceLike, as_place
from oarlock._formats.states import write_state
from oarlock._native import Tensor
from oarlock._recording.variable import Variable
from oarlock._static.executor import stored_value
from oarlock._static.inputs import InitialValues, Parameter, in_main_program
from oarlock._tensor.gradients import leaf_of
from oarlock._tensor.settings import unique_name
from oarlock.nn._hooks import Hook, HookHandle, call_with_hooks
from oarlock.nn._parameters import (
    AttrLike,
    create_parameter,
    is_parameter,
    mark_as_parameter,
    stored_copy,
)

# If set, it holds each `training` that this thread assigns, and no other thread sees those.
private_modes: ContextVar[dict[Identity, bool] | None] = ContextVar("oarlock.modes", default=None)


class _Role(Enum):
    PARAMETER = "parameter"
    BUFFER = "buffer"
    UNSAVED_BUFFER = "buffer that is not persistable"
    SUBLAYER = "sublayer"


class Layer:
    """Subclass it, assign parameters and other layers to attributes, and write `forward`.

    One that is made in static mode keeps its values in the Scope, and serves any program.

    >>> class Residual(nn.Layer):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.inner = nn.Linear(width, width)
    ...
    ...     def forward(self, x):
    ...         return x + self.inner(x)
    >>> list(Residual(4).state_dict())
    ['inner.weight', 'inner.bias']
    """

    _training = True
    _full_name = "layer"
    _allows_dots = False  # In a member's name, where they could make two keys of a state the same.
    _layer_hooks: tuple[Hook, ...] = ()  # Replaced and never changed, so copies may share it.
    # Attributes that are computed from the layer whenever they are read. Likewise never changed.
    _derived: Mapping[str, Callable[["Layer"], Any]] = {}
    _keeping_dtype: tuple[str, ...] = ()  # The buffers that `to` only moves.

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        self._roles: dict[str, _Role] = {}
        self._stored: dict[str, Parameter] = {}  # Read through `__getattr__`.
        self._dtype = as_dtype(dtype, type(self).__name__)
        self._full_name = unique_name(name_scope or _in_snake_case(type(self).__name__))

    def full_name(self) -> str:
        """Return a name that no other layer of the process was given, such as "linear_3"."""
        return self._full_name

    @property
    def training(self) -> bool:
        """Whether `train` was called last, rather than `eval`."""
        if (current := trace.get()) is not None:
            current.watch(self)
        modes = private_modes.get()
        return self._training if modes is None else modes.get(Identity(self), self._training)

    @training.setter
    def training(self, mode: bool) -> None:
        if (current := trace.get()) is not None:
            current.watch(self)
        if (modes := private_modes.get()) is None:
            vars(self)["_training"] = mode
        else:
            modes[Identity(self)] = mode

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the result. Call the layer itself, rather than this."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (current := trace.get()) is not None:
            current.watch(self)
        if self._layer_hooks:
            return call_with_hooks(self, self.forward, *args, **kwargs)
        return self.forward(*args, **kwargs) if kwargs else self.forward(*args)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, args)` before each `forward`, until the result's `remove()`.

        What it returns, unless None, replaces the arguments. `with_kwargs`, it takes `kwargs` too,
        and returns None or both. It runs after the other hooks, or with `prepend` before them.
        """
        return self._add_hook(Hook(hook, True, with_kwargs), prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(layer, args, result)` after each `forward`, until the result's `remove()`.

        What it returns, unless None, replaces the result. `with_kwargs`, it takes `kwargs` after
        `args`. With `always_call`, it also runs if the call raises, when the result may be None.
        """
        return self._add_hook(Hook(hook, False, with_kwargs, always_call), prepend)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: InitialValues | None = None,
    ) -> Any:
        """As `oarlock.create_parameter`, in this layer's dtype. Assign it to an attribute."""
        dtype = self._dtype if dtype is None else dtype
        parameter = create_parameter(shape, dtype, None, attr, is_bias, default_initializer)
        if type(parameter) is Tensor and parameter._settings.name is None:
            parameter.name = unique_name(f"{self._full_name}.{'b' if is_bias else 'w'}")
        return parameter

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Register a tensor as a parameter, and return it."""
        self._register(name, parameter, _Role.PARAMETER)
        return parameter

    def add_sublayer(self, name: str, sublayer: "Layer") -> "Layer":
        """Register a layer, and return it."""
        self._register(name, sublayer, _Role.SUBLAYER)
        return sublayer

    def register_buffer(self, name: str, tensor: Any, persistable: bool = True) -> None:
        """Register a tensor that is not trained. If `persistable`, it is part of the state."""
        if isinstance(tensor, Variable) and not isinstance(tensor, Parameter):
            tensor = stored_copy(tensor)
        self._register(name, tensor, _Role.BUFFER if persistable else _Role.UNSAVED_BUFFER)

    def named_children(self) -> Iterator[tuple[str, "Layer"]]:
        """Yield the layers that this one holds itself, each once."""
        return _distinct(self._members(_Role.SUBLAYER))

    def children(self) -> Iterator["Layer"]:
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> Iterator[tuple[str, "Layer"]]:
        """Yield the layers at any depth, each once, under names such as "blocks.0.norm"."""
        return (
            item for item in _distinct(self._tree(prefix)) if include_self or item[1] is not self
        )

    def sublayers(self, include_self: bool = False) -> list["Layer"]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Yield each parameter once, in the order of assignment, a layer's own first."""
        return self._usable(prefix, include_sublayers, _Role.PARAMETER)

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        return [item for _, item in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Any]]:
        return self._usable(prefix, include_sublayers, _Role.BUFFER, _Role.UNSAVED_BUFFER)

    def buffers(self, include_sublayers: bool = True) -> list[Any]:
        return [item for _, item in self.named_buffers("", include_sublayers)]

    def apply(self, fn: Callable[["Layer"], object]) -> Self:
        """Call `fn` on each layer at any depth, and last on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` at every depth, which dropout and batch norm follow."""
        self.training = bool(mode)
        for layer in self.children():
            layer.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: PlaceLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Move the tensors and their gradients, and give the floating-point ones `dtype`.

        Parameters stay the same objects, so an optimizer follows them.
        """
        place = None if device is None else as_place(device)
        wanted = None if dtype is None else as_dtype(dtype, "to")
        if wanted is not None and wanted.kind != "float":
            raise TypeError(f"to: dtype must be floating point, got {wanted.name}")
        layers = self.sublayers(include_self=True)
        if any(layer._stored for layer in layers):
            raise RuntimeError("to: a static layer keeps its dtype, and the Executor moves it")
        for layer in layers:
            layer._dtype = wanted or layer._dtype
            for name, value in list(vars(layer).items()):
                if isinstance(value, Tensor) and name in layer._roles:
                    convert_in_place(value, place, None if name in layer._keeping_dtype else wanted)
                elif isinstance(value, Tensor):
                    setattr(layer, name, _converted(value, place, wanted))
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_grad(set_to_zero)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters and persistable buffers by name. They are not copies.

        A shared tensor is there under each of its names. A static layer gives the Scope's values.
        """
        return {
            name: stored_value(value) if isinstance(value, Variable) else value
            for name, value in self._tensors("", True, _Role.PARAMETER, _Role.BUFFER)
        }

    def set_state_dict(self, state_dict: Mapping[str, Any], *, strict: bool = True) -> Any:
        """Copy tensors or arrays in, converting them to this layer's precision and place.

        Missing, extra or misshapen entries give a ValueError that lists them, and nothing changes.
        So do different values for the names of one tied weight. Unless `strict`, it takes the
        entries that both have, and returns `(missing_keys, unexpected_keys)`.
        """
        with eagerly():
            own = self.state_dict()
            if strict or not isinstance(state_dict, Mapping):
                return write_state(state_dict, own)
            shared = {name: own[name] for name in own if name in state_dict}
            write_state({name: state_dict[name] for name in shared}, shared)
        return tuple([name for name in keys if name not in shared] for keys in (own, state_dict))

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {layer!r}" for name, layer in self._members(_Role.SUBLAYER)]
        settings = self.extra_repr()
        if lines:
            settings = "\n" + indent("\n".join(filter(None, [settings, *lines])), "  ") + "\n"
        return f"{type(self).__name__}({settings})"

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_stored", ()):
            return in_main_program(self._stored[name])
        if name in self._derived:
            return self._derived[name](self)
        return object.__getattribute__(self, name)  # Raises what the first attempt raised.

    def __setattr__(self, name: str, value: Any) -> None:
        role = vars(self).get("_roles", {}).get(name)
        if isinstance(value, Layer):
            self._register(name, value, _Role.SUBLAYER)
        elif role is not None:
            self._register(name, value, role)
        elif is_parameter(value):
            self._register(name, value, _Role.PARAMETER)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if self._stored.pop(name, None) is None:
            object.__delattr__(self, name)
        self._roles.pop(name, None)

    def __copy__(self) -> Self:
        """The copy shares the tensors and the sublayers, but has its own record of them."""
        twin, state = type(self).__new__(type(self)), self.__getstate__()
        twin.__setstate__(state)  # type: ignore[arg-type]
        vars(twin).update(_roles=dict(twin._roles), _stored={})
        for name, value in vars(twin).items():
            if hasattr(type(value), "_rebound"):  # A method that `to_static` has wrapped.
                vars(twin)[name] = value._rebound(self, twin)
        return twin

    def __getstate__(self) -> object:
        if self._stored:
            raise TypeError("a static layer cannot be copied, since its values are in the Scope")
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for _, parameter in self._members(_Role.PARAMETER):
            mark_as_parameter(parameter)

    def _always_read(self) -> list[str]:
        """Return the attributes on which any trace that reaches this layer depends."""
        return ["_training", "_layer_hooks", "_derived", "_roles", *self._roles, *self._derived]

    def _add_hook(self, hook: Hook, prepend: bool) -> HookHandle:
        if not callable(hook.function):
            raise TypeError(
                f"{type(self).__name__}: a hook must be callable, got {hook.function!r}"
            )
        self._layer_hooks = (hook, *self._layer_hooks) if prepend else (*self._layer_hooks, hook)
        return HookHandle(self, hook)

    def _register(self, name: str, value: Any, role: _Role) -> None:
        owner = type(self).__name__
        if "_roles" not in vars(self):
            raise RuntimeError(f"{owner}: call super().__init__() before assigning {name}")
        is_plain = isinstance(name, str) and name and (self._allows_dots or "." not in name)
        if not is_plain or hasattr(Layer, name):
            raise ValueError(f"{owner}: {name!r} cannot name a {role.value}")
        is_static = isinstance(value, Parameter)
        fits = is_static or type(value) is Tensor
        if isinstance(value, Variable) and not fits and role is not _Role.SUBLAYER:
            raise TypeError(
                f"{owner}: in a program or a trace, {name} cannot be bound to a computed value; "
                f"write to it, as in self.{name}[...] = value"
            )
        if value is not None and not (isinstance(value, Layer) if role is _Role.SUBLAYER else fits):
            raise TypeError(
                f"{owner}: {name} is a {role.value}, so it cannot be this {type(value).__name__}"
            )
        if role is _Role.PARAMETER:
            mark_as_parameter(value)
        self._roles[name] = role
        (vars(self) if is_static else self._stored).pop(name, None)
        (self._stored if is_static else vars(self))[name] = value

    def _members(self, *roles: _Role) -> Iterator[tuple[str, Any]]:
        for name, role in self._roles.items():
            value = self._stored.get(name, vars(self).get(name))
            if role in roles and value is not None:
                yield name, value

    def _tree(self, prefix: str) -> Iterator[tuple[str, "Layer"]]:
        yield prefix, self
        for name, layer in self._members(_Role.SUBLAYER):
            yield from layer._tree(_joined(prefix, name))

    def _tensors(self, prefix: str, is_deep: bool, *roles: _Role) -> Iterator[tuple[str, Any]]:
        for path, layer in self._tree(prefix) if is_deep else [(prefix, self)]:
            for name, value in layer._members(*roles):
                yield _joined(path, name), value

    def _usable(self, prefix: str, is_deep: bool, *roles: _Role) -> Iterator[tuple[str, Any]]:
        return _distinct(
            (name, in_main_program(value) if isinstance(value, Parameter) else value)
            for name, value in self._tensors(prefix, is_deep, *roles)
        )


def _in_snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    return iter(distinct(named, key=itemgetter(1)))


def floats_as(x: Any, dtype: DType) -> Any:
    """Return `x` in `dtype` if it holds floats, and otherwise as it is."""
    return x.astype(dtype) if x.dtype.kind == "float" and x.dtype is not dtype else x


def _converted(x: Any, place: Place | None, dtype: DType | None) -> Any:
    x = x if dtype is None else floats_as(x, dtype)
    return x if place is None else x.to(place)


def convert_in_place(x: Tensor, place: Place | None, dtype: DType | None) -> None:
    value = x.detach()
    if (converted := _converted(value, place, dtype)) is value:
        return
    grad = None if (leaf := leaf_of(x)) is None else leaf.gradient()
    x.clear_grad()
    x._rebind(converted)
    if grad is not None:
        x.grad = _converted(grad, place, dtype)
