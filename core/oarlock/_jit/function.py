"""A function that is traced once for each kind of call."""

import functools
import gc
import itertools
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.modes import in_dynamic_mode, in_given_precision, precision
from oarlock._base.places import current_place
from oarlock._dispatch.choice import choices_in_force
from oarlock._dispatch.explain import Explanation
from oarlock._jit.compiled import Compiled, Variants
from oarlock._jit.specs import Check, Fit, checks_of_call, positional_names
from oarlock._jit.structure import Call
from oarlock._native import Tensor
from oarlock._plans.explaining import explain_graph

MOST_KEYS, _FEWEST_KEYS = 64, 4
MOST_CONSTANT_BYTES = 64 << 20
_TENSORS_ALONE = {Tensor}


class StaticFunction:
    def __init__(self, function: Callable[..., Any], input_spec: list[Any] | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._input_spec = input_spec
        self._variants: dict[Hashable, Variants] = {}
        self._fits: dict[Hashable, Fit] = {}  # By all about a call but its tensors.
        self._attribute: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode():  # It becomes part of the program or trace around it.
            return self._function(*args, **kwargs)
        compiled, inputs = self._compiled_for(args, kwargs)
        if precision.get() is None:
            return compiled(inputs)
        with in_given_precision():  # The trace has recorded the casts.
            return compiled(inputs)

    def _explain(self, *args: Any, **kwargs: Any) -> Explanation:
        if not in_dynamic_mode():
            raise RuntimeError(
                "explain: a to_static function has no plan of its own in static mode"
            )
        graph = self._compiled_for(args, kwargs)[0].trace.optimized()
        return explain_graph(getattr(self, "__qualname__", "the function"), graph)

    def _compiled_for(self, args: Any, kwargs: Any) -> tuple[Compiled, list[Tensor]]:
        found, key, checks = self._look_up(args, kwargs)
        if found is None:
            variants = self._variants.get(key) or Variants()
            found = variants.add(self._function, Call(args, kwargs), checks)
            self._variants[key] = variants
            self._drop_least_used()
        return found

    def _look_up(
        self, args: Any, kwargs: Any
    ) -> tuple[tuple[Compiled, list[Tensor]] | None, Hashable, Sequence[Check]]:
        """Return the trace that holds for a call, if any, the key of its kind, and its checks."""
        call = None
        if kwargs or {*map(type, args)} != _TENSORS_ALONE or len({*args}) < len(args):
            call = Call(args, kwargs)
        # Most calls pass distinct tensors and nothing else, and need not be taken apart.
        nesting = len(args) if call is None else (call.layout, call.keywords)
        tensors = [*args] if call is None else call.tensors
        checks: Sequence[Check] = ()
        if self._input_spec is None:
            forms: Hashable = _native.signature(tensors, True)
        else:
            fit = self._fits.get(nesting) or self._fit_for(nesting, args, kwargs)
            forms, checks = (_native.signature(tensors, False), fit.require(tensors)), fit.checks
        place, policy = current_place()._device, precision.get()
        key = nesting, forms, grad_mode.enabled.get(), place, policy, choices_in_force()
        if (variants := self._variants.get(key)) is None:
            return None, key, checks
        return variants.find(tensors, tensors if call is None else call.parts()), key, checks

    def _drop_least_used(self) -> None:
        latest = sorted(self._variants.copy().items(), key=lambda entry: -entry[1].last_use)
        held = itertools.accumulate(variants.constant_bytes for _, variants in latest)
        fitting = max(_FEWEST_KEYS, sum(size <= MOST_CONSTANT_BYTES for size in held))
        for key, _ in latest[min(fitting, MOST_KEYS) :]:
            self._variants.pop(key, None)
        if fitting < len(latest):
            latest.clear()
            gc.collect()  # Graphs have cycles, and Python does not know how much they hold.

    def _fit_for(self, nesting: Hashable, args: Any, kwargs: Any) -> Fit:
        if len(self._fits) >= MOST_KEYS:
            self._fits.clear()
        names, call = positional_names(self._function), Call(args, kwargs)
        checks = checks_of_call(self._input_spec or [], names, call, args, kwargs)
        fit = self._fits[nesting] = Fit(checks, len(call.tensors))
        return fit

    def _rebound(self, owner: object, twin: object) -> "StaticFunction":
        """Return what an object's shallow copy has in place of this attribute."""
        method = self._function
        if not isinstance(method, MethodType) or method.__self__ is not owner:
            return self
        return type(self)(MethodType(method.__func__, twin), self._input_spec)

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
