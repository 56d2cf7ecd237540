"""The traces of a function for one kind of call, and their plans."""

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.collector import collector_paused
from oarlock._base.nested import Identity
from oarlock._base.places import current_place, placed_on
from oarlock._graph.intrinsics import CONSTANT
from oarlock._jit import escapes
from oarlock._jit.escapes import Dependence
from oarlock._jit.guard import Guarded, State, Watcher
from oarlock._jit.specs import Check
from oarlock._jit.structure import Call
from oarlock._jit.tracing import Trace, form_of
from oarlock._native import Tensor
from oarlock._plans.compiling import Plan
from oarlock._recording.variable import Traced
from oarlock._static.input_spec import symbolic_shape

MOST_VARIANTS = 4
_clock = itertools.count()


class Compiled:
    """A trace and its plan. The run makes tensors of `escaped`, so with any it serves one call."""

    def __init__(self, trace: Trace, state: State | None, escaped: list[Traced]) -> None:
        self.trace, self._escaped = trace, escaped
        trace.body.results += [variable._value for variable in escaped]
        tensors = trace.release_captured()
        # Those of the state are held by their owners.
        self._own = [x for x in tensors if state is None or Identity(x) not in state.objects]
        self.references = list(map(weakref.ref, tensors))
        self.signature = _native.signature(tensors, True)
        constants = (node.arguments["x"] for node in trace.body.walk() if node.op is CONSTANT)
        self.constant_bytes: int = sum(x.size * x.dtype.itemsize for x in constants)
        self._make_plan()

    def __call__(self, inputs: list[Tensor]) -> Any:
        if self._generation != _native.routes_generation():  # Kernels have come or gone.
            self._make_plan()
        plan, place = self._plan
        if place is None:
            results = plan.run(inputs)
        else:
            with placed_on(place):
                results = plan.run(inputs)
        while self._escaped:
            _native.become_tensor(self._escaped.pop(), results.pop())
        return self.trace.returned.rebuilt(results)

    def _make_plan(self) -> None:
        graph = self.trace.optimized()
        self._plan = Plan(graph), None if graph.place == current_place() else graph.place
        self._generation = _native.routes_generation()


class Variants:
    """They differ in the Python state that the function found, such as its layers' modes.

    There is no lock: at worst, threads that race trace the same call twice.
    """

    def __init__(self) -> None:
        self.last_use = next(_clock)
        self._guarded: tuple[Guarded[Compiled], ...] = ()
        self._has_stored = False  # Whether a value escaped from the last trace.

    @property
    def constant_bytes(self) -> int:
        """The size of the data that its traces have copied, as from NumPy's arrays."""
        return sum(compiled.constant_bytes for x in self._guarded for compiled, _ in x.box)

    def find(self, tensors: list[Tensor], parts: list[Any]) -> tuple[Compiled, list[Tensor]] | None:
        """Return the one that holds now, and its inputs. `parts` are as `Call` gives them."""
        self.last_use = next(_clock)
        for guarded in self._guarded:
            for compiled, state in guarded.box:
                captured: list[Any] = list(map(operator.call, compiled.references))
                is_current = guarded.box and state.holds(parts)
                if is_current and _native.signature(captured, True) == compiled.signature:
                    state.switch_flags()
                    return compiled, tensors + captured
        return None

    @collector_paused()
    def add(
        self, function: Callable[..., Any], call: Call, checks: Sequence[Check]
    ) -> tuple[Compiled, list[Tensor]]:
        watcher = Watcher(function, call.objects, call.parts())
        try:
            trace = _traced(function, call, checks, watcher)
            captured = [key.held for key in trace.captured]
            state = watcher.finish(set(captured))
        finally:
            watcher.close()
        escaped = escapes.find(trace)
        # A function that has filled a cache reads it from the next call on, so it is traced again.
        # If it stores its values once more, it does so on every call, and only constants stay true.
        if escaped and not self._has_stored:
            state = None
        self._has_stored = bool(escaped)
        escapes.settle(trace, escaped, Dependence.NOTHING if state else Dependence.CAPTURED)
        late = [variable for variable, level in escaped if level is Dependence.RUN and not state]
        compiled = Compiled(trace, state, late)
        if state is not None:
            others = [item for item in self._guarded if item.box]
            self._guarded = (Guarded(compiled, state), *others[: MOST_VARIANTS - 1])
        return compiled, call.tensors + captured


def _traced(
    function: Callable[..., Any], call: Call, checks: Sequence[Check], watcher: Watcher
) -> Trace:
    shapes = {item.position: symbolic_shape(item.spec.shape) for item in reversed(checks)}
    inputs = [form_of(tensor, shapes.get(index)) for index, tensor in enumerate(call.tensors)]
    trace = Trace(function, grad_mode.enabled.get())
    trace.watcher = watcher
    # What the function can also reach by another way stays the same object.
    make_call = partial(call.rebuilt, is_shared=watcher.reaches)
    with escapes.settled_on_error(trace):
        trace.follow(function, make_call, inputs, returns_numbers=bool(checks))
    return trace
