"""Functions that run before and after a layer's `forward`."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple


class Hook(NamedTuple):
    """A tuple, so that a trace searches what its function reads."""

    function: Callable[..., Any]
    is_before: bool
    with_kwargs: bool = False
    always_call: bool = False

    def before(self, layer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the arguments with which the call goes on."""
        if not self.with_kwargs:
            given = self.function(layer, args)
            if given is not None:
                args = given if isinstance(given, tuple) else (given,)
            return args, kwargs
        if (given := self.function(layer, args, kwargs)) is None:
            return args, kwargs
        match given:
            case (tuple() | list() as new_args, dict() as new_kwargs):
                return tuple(new_args), new_kwargs
        raise TypeError(
            f"{type(layer).__name__}: a pre-hook with_kwargs must return None or (args, kwargs), "
            f"got {given!r}"
        )

    def after(self, layer: object, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        given = self.function(layer, args, *([kwargs] if self.with_kwargs else []), result)
        return result if given is None else given


def call_with_hooks(layer: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A hook that comes or goes meanwhile counts from the next call."""
    hooks, result = layer._layer_hooks, None
    later = (hook for hook in hooks if not hook.is_before)
    try:
        for hook in hooks:
            if hook.is_before:
                args, kwargs = hook.before(layer, args, kwargs)
        result = forward(*args, **kwargs)
        for hook in later:
            result = hook.after(layer, args, kwargs, result)
    except Exception as error:
        for hook in later:
            if hook.always_call:
                try:
                    hook.after(layer, args, kwargs, result)
                except Exception as other:
                    error.add_note(f"a hook with always_call then raised {other!r}")
        raise
    return result


class HookHandle:
    """Its `remove` takes one hook off its layer, which it does not keep alive."""

    def __init__(self, layer: Any, hook: Hook) -> None:
        self._layer = (lambda: None) if layer is None else weakref.ref(layer)
        self._hook = hook

    def remove(self) -> None:
        if (layer := self._layer()) is not None:
            layer._layer_hooks = tuple(x for x in layer._layer_hooks if x is not self._hook)

    def __reduce__(self) -> Any:
        """A handle that is copied along with its layer is for the copy."""
        return HookHandle, (self._layer(), self._hook)
