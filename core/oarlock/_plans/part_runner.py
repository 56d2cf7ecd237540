"""Running a part on its engine, or on the fallbacks if the compiler fails."""

import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakSet, proxy

from oarlock import _native
from oarlock._base.messages import plain
from oarlock._base.places import HOST, held_as
from oarlock._dispatch import choice, profile
from oarlock._dispatch.routing import NoKernelError, warn_of_fallback
from oarlock._graph.ir import Graph, ValueKind
from oarlock._native import Tensor
from oarlock._ops.creation.filled import empty
from oarlock._passes.parts import Part
from oarlock._passes.pipeline import optimize
from oarlock._plans.builds import Build, adopted, as_input
from oarlock._plans.part_shapes import PartShapes, Sizes
from oarlock._plans.part_weights import HeldWeights

_MOST_SIZES = 256  # For one build with open lengths.


class CompilerFailure(Exception):
    """Its cause is what the compiler or its engine raised, or what was wrong with a result."""


class _Call:
    """What is the same for all runs with one set of lengths."""

    def __init__(self, part: Part, sizes: Sizes, build: Callable[[], Build]) -> None:
        results = part.graph.body.results
        tensors = [sizes(value) for value in results if value.kind is ValueKind.TENSOR]
        self.forms = [
            (tuple(item.shape), held_as(item.dtype, part.graph.place)) for item in tensors
        ]
        self.numbers = [(i, sizes(x)) for i, x in enumerate(results) if x.shape is None]
        self.build = build() if any(math.prod(shape) for shape, _ in self.forms) else None
        # For each input of the engine: its position among the part's and its dtype, or else None
        # and what it always is.
        self.inputs: list[tuple[int | None, Any]] = [
            (part.inputs.index(value), value.dtype)
            if value.kind is ValueKind.TENSOR and value.producer is None
            else (None, as_input(value, sizes(value), part.graph.place))
            for value in (self.build.inputs if self.build else ())
        ]


class PartRunner:
    """One thread at a time uses its engines, which may therefore reuse their buffers."""

    def __init__(self, part: Part, plan_of: Callable[[Graph], Any]) -> None:
        self._part: Part = proxy(part)  # It holds this, and engines should go as soon as it does.
        self._plan_of, self._place = plan_of, part.graph.place
        self._shapes = PartShapes(part.graph, plan_of)
        self._lock = threading.RLock()
        self._weights: HeldWeights | None = None
        self._calls: dict[Hashable, _Call] = {}  # The one that was used last comes last.
        self._last: tuple[_native.PartArguments, _Call] | None = None
        self._open_build: Build | None = None
        self._fallback: tuple[int, Any] | None = None  # With the generation of its kernels.
        _runners.add(self)

    def __call__(self, name: str, part: Part, inputs: list[Any], weights: list[Tensor]) -> Any:
        try:
            results = self.run(name, inputs, weights)
            part.failure = None
        except CompilerFailure as failure:
            results = self._fall_back(name, failure, [*inputs, *weights])
        except ValueError:  # A node with a fallback takes lengths that its op refuses.
            if not any(node.fallback for node in part.graph.body.nodes):
                raise
            results = self._run_in_core(name, [*inputs, *weights])
        return results[0] if len(results) == 1 else results

    def run(self, name: str, inputs: list[Any], weights: list[Tensor]) -> list[Any]:
        """Return the part's results, or raise CompilerFailure."""
        with self._lock:
            if self._last is None or not self._last[0].are_like(inputs, weights):
                self._last = None  # Its engine may have to make room.
                # The arguments come first, as another thread may write to a weight.
                self._last = (
                    _native.PartArguments(inputs, weights),
                    self._call(name, inputs, weights),
                )
            call = self._last[1]
            if not choice.dispatch_state.get().profiles:
                results = self._results(call, inputs)
            else:
                with profile.timed(name, self._part.compiler.backend, self._place):
                    results = self._results(call, inputs)
        for position, number in call.numbers:
            results.insert(position, number)
        return results

    def _call(self, name: str, inputs: list[Any], weights: list[Tensor]) -> _Call:
        if self._weights is None or not self._weights.equal(weights):
            self._calls, self._open_build, self._weights = {}, None, HeldWeights(weights)
        key = tuple([getattr(inputs[i], "shape", inputs[i]) for i in self._shapes.open_positions])
        call = self._calls.pop(key, None) or self._new_call(name, key, inputs)
        self._calls[key] = call
        return call

    def _new_call(self, name: str, key: tuple[Any, ...], inputs: list[Any]) -> _Call:
        part, compiler, sizes = self._part, self._part.compiler, self._shapes.sizes(key, inputs)
        if len(self._calls) >= (_MOST_SIZES if compiler.open_lengths else compiler.most_builds):
            del self._calls[next(iter(self._calls))]

        def build() -> Build:
            assert self._weights is not None
            if self._open_build is not None:
                return self._open_build
            with profile.timed(f"build of {name}", compiler.backend, self._place):
                made = Build(part, self._weights.tensors, None if compiler.open_lengths else sizes)
            self._open_build = made if compiler.open_lengths else None
            return made

        return _Call(part, sizes, build)

    def _results(self, call: _Call, inputs: list[Any]) -> list[Any]:
        if call.build is None:
            return [empty(shape, dtype, device=self._place) for shape, dtype in call.forms]
        if (engine := call.build.engine) is None:
            raise CompilerFailure("build") from call.build.error
        given = _native.engine_inputs(call.inputs, inputs, self._place._device)
        try:
            results = engine(*given)
            results = [*results] if type(results) is list else _listed(results)
            if self._place is HOST and _native.adopt_plain_results(results, call.forms):
                return results
            return adopted(results, call.forms, self._place)
        except Exception as error:
            raise CompilerFailure("run") from error

    def _fall_back(self, name: str, failure: CompilerFailure, inputs: list[Any]) -> list[Any]:
        part, cause = self._part, failure.__cause__
        part.failure = f"failed to {failure} it: {type(cause).__name__}: {cause}"
        subject, reason = f"{name} {part}", f"the {part.compiler.backend} compiler {part.failure}"
        if choice.chosen_policy(choice.dispatch_state.get().choice, self._place.kind) == "error":
            message = f"{subject} cannot run, since the fallback policy is 'error' and {reason}"
            raise NoKernelError(plain(message)) from cause
        results = self._run_in_core(name, inputs)  # If the fault is the caller's, this raises.
        warn_of_fallback(subject, self._place, "its ops", reason)
        return results

    def _run_in_core(self, name: str, inputs: list[Any]) -> list[Any]:
        if self._fallback is None or self._fallback[0] != _native.routes_generation():
            graph = self._part.copy_of_graph()
            optimize(graph, uses_compiler=False)
            self._fallback = _native.routes_generation(), self._plan_of(graph)
        with profile.within(name, self._place):
            return self._fallback[1].run(inputs)  # type: ignore[no-any-return]


def _listed(returned: Any) -> list[Any]:
    if not isinstance(returned, Sequence):
        raise TypeError(f"it must return a sequence of results, got {type(returned).__name__}")
    return list(returned)


_runners: WeakSet[PartRunner] = WeakSet()


def _renew_locks() -> None:
    """A forked child lacks the threads that held them."""
    for runner in _runners:
        runner._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
