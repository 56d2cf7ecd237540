"""A function that is traced once for each kind of call."""

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.places import current_place, scoped_place
from oarlock._dispatch.choice import choices_in_force
from oarlock._jit.structure import builder, describe
from oarlock._native import Tensor
from oarlock._static.program import Value, in_dynamic_mode
from oarlock._static.tracing import Trace, layer_state

MOST_KEYS = 64
_MOST_VARIANTS = 4  # For one key. They differ in the layers' modes, or in what is captured.
_clock = itertools.count()


class _Compiled:
    def __init__(
        self, function: Callable[..., Any], call: tuple[Any, Any], tensors: list[Tensor]
    ) -> None:
        trace = Trace()
        owner = getattr(function, "__self__", None)
        if hasattr(owner, "sublayers"):
            for layer in owner.sublayers(include_self=True):  # type: ignore[union-attr]
                trace.watch(layer)
        with trace.recording():
            args, kwargs = call = builder(call)(map(trace.argument, tensors))
            before = describe(call, [])
            returned = function(*args, **kwargs)
            _require_unchanged(call, before, trace)
            found: list[Any] = []
            describe(returned, found)
            results = [item if isinstance(item, Value) else trace(item) for item in found]
            trace._checked_values("to_static", "the results", results)
        self._build = builder(returned)
        self._captured = trace.captured
        self._layers = [layer for layer, _ in trace.layers.values()]
        self._state = (
            _native.signature(self._captured),
            [state for _, state in trace.layers.values()],
        )
        self._plan, self._place = trace.plan(results)
        self.last_use = next(_clock)

    def is_current(self) -> bool:
        return (
            _native.signature(self._captured),
            list(map(layer_state, self._layers)),
        ) == self._state

    def __call__(self, tensors: list[Tensor]) -> Any:
        self.last_use = next(_clock)
        token = scoped_place.set(self._place)
        try:
            return self._build(iter(self._plan.run(tensors + self._captured)))
        finally:
            scoped_place.reset(token)


def _last_use(entry: tuple[Hashable, tuple[_Compiled, ...]]) -> int:
    return max(compiled.last_use for compiled in entry[1])


def _require_unchanged(call: Any, description: Hashable, trace: Trace) -> None:
    tensors: list[Any] = []
    if describe(call, tensors) != description or any(
        now is not then for now, then in zip(tensors, trace.arguments, strict=True)
    ):
        raise ValueError(
            "to_static: the function changed a list, dict or dataclass that it was given, which "
            "later calls could not repeat; return the new one instead"
        )


class StaticFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._compiled: dict[Hashable, tuple[_Compiled, ...]] = {}
        self._attribute: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode():  # It becomes part of the program or trace around it.
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        key = (
            describe(args, tensors),
            describe(kwargs, tensors) if kwargs else None,
            _native.signature(tensors),
            grad_mode.enabled.get(),
            current_place()._device,
            choices_in_force(),
        )
        # No lock: at worst, threads that race trace the same call twice.
        variants = self._compiled.get(key, ())
        for compiled in variants:
            if compiled.is_current():
                return compiled(tensors)
        compiled = _Compiled(self._function, (args, kwargs), tensors)
        self._compiled[key] = (compiled, *variants[: _MOST_VARIANTS - 1])
        entries = sorted(self._compiled.copy().items(), key=_last_use)
        for stale, _ in entries[:-MOST_KEYS]:
            self._compiled.pop(stale, None)
        return compiled(tensors)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = f"_traces_of_{owner.__qualname__}.{name}"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """As a method, it keeps each instance's traces in that instance."""
        if instance is None:
            return self
        if self._attribute is None or not hasattr(instance, "__dict__"):
            return functools.partial(self, instance)
        bound: StaticFunction | None = vars(instance).get(self._attribute)
        if bound is None or bound._function.__self__ is not instance:  # type: ignore[attr-defined]
            bound = vars(instance)[self._attribute] = _Method(self._function, instance)
        return bound

    def __reduce__(self) -> Any:
        """A copy has no traces, and a copy of a layer traces its own parameters."""
        if hasattr(self._function, "__self__") or not hasattr(self, "__qualname__"):
            return StaticFunction, (self._function,)
        return self.__qualname__


class _Method(StaticFunction):
    def __init__(self, function: Callable[..., Any], instance: object) -> None:
        super().__init__(function.__get__(instance))

    def __reduce__(self) -> Any:
        return type(None), ()  # The copy of the instance makes its own.
