"""A function that is traced once for each kind of call."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.modes import in_dynamic_mode
from oarlock._base.places import current_place, scoped_place
from oarlock._dispatch.choice import choices_in_force
from oarlock._dispatch.explain import Explanation
from oarlock._jit.specs import positional_names, require_fit, specs_of_call
from oarlock._jit.structure import builder, describe
from oarlock._jit.tracing import Trace, form_of, layer_state
from oarlock._native import Tensor
from oarlock._plans.compiling import Plan
from oarlock._plans.explaining import explain_graph
from oarlock._static.input_spec import symbolic_shape

MOST_KEYS = 64
_MOST_VARIANTS = 4  # For one key. They differ in the layers' modes, or in what is captured.
_clock = itertools.count()


class _Compiled:
    def __init__(
        self,
        function: Callable[..., Any],
        call: tuple[Any, Any],
        tensors: list[Tensor],
        specs: Sequence[Any],
    ) -> None:
        inputs = [
            (symbolic_shape(item[1].shape if item else tensor.shape), *form_of(tensor))
            for tensor, item in itertools.zip_longest(tensors, specs)
        ]
        self.trace = trace = Trace()
        trace.follow(function, builder(call), inputs, returns_numbers=bool(specs))
        self._build = builder(trace.returned)
        self._captured = [key.held for key in trace.captured]
        self._layers = [key.held for key in trace.layers]
        self._state = _native.signature(self._captured, True), list(trace.layers.values())
        self._make_plan()
        self.last_use = next(_clock)

    def is_current(self) -> bool:
        return (
            _native.signature(self._captured, True),
            list(map(layer_state, self._layers)),
        ) == self._state

    def __call__(self, tensors: list[Tensor]) -> Any:
        self.last_use = next(_clock)
        if self._generation != _native.routes_generation():  # Kernels have come or gone.
            self._make_plan()
        plan, place = self._plan
        context = copy_context()  # So that there is no mode to put back, whatever happens.
        context.run(scoped_place.set, place)
        return self._build(iter(context.run(plan.run, tensors + self._captured)))

    def _make_plan(self) -> None:
        graph = self.trace.optimized()
        self._plan = Plan(graph), graph.place
        self._generation = _native.routes_generation()


def _last_use(entry: tuple[Hashable, tuple[_Compiled, ...]]) -> int:
    return max(compiled.last_use for compiled in entry[1])


class StaticFunction:
    def __init__(self, function: Callable[..., Any], input_spec: list[Any] | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._input_spec = input_spec
        self._compiled: dict[Hashable, tuple[_Compiled, ...]] = {}
        self._specs: dict[Hashable, list[Any]] = {}  # Of a call's tensors, by all else about it.
        self._attribute: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode():  # It becomes part of the program or trace around it.
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        return self._compiled_for(args, kwargs, tensors)(tensors)

    def _explain(self, *args: Any, **kwargs: Any) -> Explanation:
        if not in_dynamic_mode():
            raise RuntimeError(
                "explain: a to_static function has no plan of its own in static mode"
            )
        graph = self._compiled_for(args, kwargs, []).trace.optimized()
        return explain_graph(getattr(self, "__qualname__", "the function"), graph)

    def _compiled_for(self, args: Any, kwargs: Any, tensors: list[Tensor]) -> _Compiled:
        """Adds the call's tensors to a list."""
        nesting = describe(args, tensors), describe(kwargs, tensors) if kwargs else None
        specs: Sequence[Any] = ()
        if self._input_spec is None:
            forms: Hashable = _native.signature(tensors, True)
        else:
            specs = self._specs.get(nesting) or self._specs_for(nesting, args, kwargs)
            require_fit(specs, tensors)
            others = [x.shape for x, spec in zip(tensors, specs, strict=True) if spec is None]
            forms = _native.signature(tensors, False), *others
        key = nesting, forms, grad_mode.enabled.get(), current_place()._device, choices_in_force()
        # No lock: at worst, threads that race trace the same call twice.
        variants = self._compiled.get(key, ())
        for compiled in variants:
            if compiled.is_current():
                return compiled
        compiled = _Compiled(self._function, (args, kwargs), tensors, specs)
        self._compiled[key] = (compiled, *variants[: _MOST_VARIANTS - 1])
        entries = sorted(self._compiled.copy().items(), key=_last_use)
        for stale, _ in entries[:-MOST_KEYS]:
            self._compiled.pop(stale, None)
        return compiled

    def _specs_for(self, nesting: Hashable, args: Any, kwargs: Any) -> list[Any]:
        if len(self._specs) >= MOST_KEYS:
            self._specs.clear()
        names = positional_names(self._function)
        specs = self._specs[nesting] = specs_of_call(self._input_spec or [], names, args, kwargs)
        return specs

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = f"_traces_of_{owner.__qualname__}.{name}"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """As a method, it keeps each instance's traces in that instance."""
        if instance is None:
            return self
        if self._attribute is None or not hasattr(instance, "__dict__"):
            return functools.partial(self._taking_self, instance)
        bound: StaticFunction | None = vars(instance).get(self._attribute)
        if bound is None or bound._function.__self__ is not instance:  # type: ignore[attr-defined]
            bound = _Method(self._function.__get__(instance), self._input_spec)
            vars(instance)[self._attribute] = bound
        return bound

    @functools.cached_property
    def _taking_self(self) -> "StaticFunction":
        """The specs of a method are for the arguments after `self`."""
        specs = self._input_spec
        return self if specs is None else StaticFunction(self._function, [None, *specs])

    def __reduce__(self) -> Any:
        """A copy has no traces, and a copy of a layer traces its own parameters."""
        if hasattr(self._function, "__self__") or not hasattr(self, "__qualname__"):
            return StaticFunction, (self._function, self._input_spec)
        return self.__qualname__


class _Method(StaticFunction):
    def __reduce__(self) -> Any:
        return type(None), ()  # The copy of the instance makes its own.
