"""Running a graph in the quickest way that can follow it."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import Any

from oarlock._base.places import current_place
from oarlock._dispatch.choice import get_backend
from oarlock._dispatch.explain import Candidate, Explanation
from oarlock._dispatch.profile import profile
from oarlock._graph.intrinsics import AssumptionError
from oarlock._jit.compiled import Compiled
from oarlock._jit.function import StaticFunction
from oarlock._native import Tensor
from oarlock.onnx._inputs import FeedError, Inputs
from oarlock.onnx._values import REFUSALS


class Way(IntEnum):
    NAMED_LENGTHS = 0  # One plan for all lengths.
    UNNAMED_LENGTHS = 1  # The same, for feeds in which lengths of one name differ.
    EACH_SHAPE = 2  # A plan for each, since a rank or an axis depends on a length.
    NODE_BY_NODE = 3  # No plan, since one of those depends on data, or a sequence's length does.


class _Untraceable(Exception):
    """Raised from what a trace was refused with, to tell that from an error of a run."""


class Planner:
    def __init__(self, inputs: Inputs) -> None:
        self.way = Way.NAMED_LENGTHS  # The first that has not failed.
        self._why = ""
        self._inputs = inputs
        self._functions: dict[Way, StaticFunction] = {}

    def run(self, interpret: Callable[..., Any], feeds: list[Any]) -> list[Any]:
        return self._attempted(interpret, feeds, lambda function: function(*feeds))  # type: ignore[no-any-return]

    def traced_for(self, feeds: list[Any]) -> tuple[Compiled, list[Tensor]] | None:
        """Return the trace that serves all lengths, and its inputs, if a run has made one."""
        function = self._functions.get(Way.NAMED_LENGTHS)
        if function is None or self.way is not Way.NAMED_LENGTHS:
            return None
        return function._look_up(feeds, {})[0]

    def explain(self, interpret: Callable[..., Any], feeds: list[Any]) -> Explanation:
        def explained(function: Any) -> Explanation:
            if isinstance(function, StaticFunction):
                return function._explain(*feeds)
            return _observed(lambda: function(*feeds))

        found: Explanation = self._attempted(interpret, feeds, explained)
        if self.way < Way.EACH_SHAPE:
            return found
        how = "is planned for each shape" if self.way is Way.EACH_SHAPE else "runs node by node"
        return replace(found, graph=f"# It {how}, because of {self._why}\n{found.graph}".strip())

    def _attempted(self, interpret: Callable[..., Any], feeds: list[Any], use: Any) -> Any:
        """Many models give one name to lengths that may differ, and ONNX Runtime lets them."""
        if (disagreement := self._inputs.disagreement(feeds)) is None:
            return self._from(Way.NAMED_LENGTHS, interpret, use)
        try:
            return self._from(Way.UNNAMED_LENGTHS, interpret, use)
        except REFUSALS as error:
            raise FeedError(disagreement) from error

    def _from(self, first: Way, interpret: Callable[..., Any], use: Any) -> Any:
        """A way is given up only once a later one has worked, since the feeds may be at fault."""
        way, refusal = max(first, self.way), None
        while True:
            try:
                result = use(interpret if way is Way.NODE_BY_NODE else self._traced(way, interpret))
                break
            except (_Untraceable, AssumptionError) as error:
                way, refusal = Way(max(way + 1, Way.EACH_SHAPE)), error.__cause__ or error
        if refusal is not None:
            self.way, self._why = way, str(refusal).partition("\n")[0].partition("; ")[0]
        return result

    def _traced(self, way: Way, interpret: Callable[..., Any]) -> StaticFunction:
        if way not in self._functions:
            specs = None if way is Way.EACH_SHAPE else self._inputs.specs(way is Way.NAMED_LENGTHS)
            self._functions[way] = StaticFunction(_Tracing(interpret), specs)
        return self._functions[way]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a layer traces its own weights."""
        return Planner, (self._inputs,)


class _Tracing:
    def __init__(self, interpret: Callable[..., Any]) -> None:
        self._function = interpret  # Under this name, a trace's guard follows it to the weights.

    def __call__(self, *feeds: Any) -> Any:
        try:
            return self._function(*feeds)
        except REFUSALS as error:
            raise _Untraceable from error


def _observed(run: Callable[[], object]) -> Explanation:
    """With no plan to read, say which kernels a run used."""
    with profile() as recording:
        run()
    place, calls = str(current_place()), []
    for row in recording.rows:
        for is_fallback, count in ((True, row.fallbacks), (False, row.calls - row.fallbacks)):
            winner = Candidate(row.backend, False, is_fallback, True, "ran it")
            calls += [Explanation(row.op, row.backend, None, place, (winner,))] * count
    return Explanation("", get_backend(), place=place, others=tuple(calls), graph="")
