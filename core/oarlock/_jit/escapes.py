"""The values of a trace that its function has stored elsewhere, as in a cache.

Those that depend on no argument become tensors, where they are. Any use of the others raises.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

from oarlock import _native
from oarlock._base.places import placed_on
from oarlock._graph.ir import Effect, Intrinsic, Value
from oarlock._graph.pruning import needed_nodes
from oarlock._jit.tracing import Trace
from oarlock._plans.compiling import Plan
from oarlock._recording.variable import Traced


class Dependence(IntEnum):
    """The most changeable thing that a value is computed from."""

    NOTHING = 0
    CAPTURED = 1  # A tensor that the function only reads.
    RUN = 2  # The random stream, or a tensor that it writes to.
    ARGUMENT = 3


def find(trace: Trace) -> list[tuple[Traced, Dependence]]:
    """Return the Variables that have outlived a trace, and can become tensors."""
    if not trace.survivors():
        return []
    levels = _dependences(trace)

    def candidates() -> list[tuple[Traced, Dependence]]:
        found = ((x, levels[x._value.memory]) for x in trace.survivors() if x._block is trace.body)
        return [item for item in found if item[1] < Dependence.ARGUMENT]

    if candidates():
        gc.collect()  # A cycle among the function's own variables may be all that holds them.
    return candidates()


def settle(trace: Trace, escaped: list[tuple[Traced, Dependence]], most: Dependence) -> None:
    """Compute those that depend on `most` or less, which must be less than a run."""
    if variables := [variable for variable, level in escaped if level <= most]:
        results = [variable._value for variable in variables]
        graph = trace.optimized_part(needed_nodes(trace.body, results, effects=()), results)
        inputs = [*(None for _ in trace.arguments), *(key.held for key in trace.captured)]
        with placed_on(graph.place):
            tensors = Plan(graph).run(inputs)
        for variable, tensor in zip(variables, tensors, strict=True):
            _native.become_tensor(variable, tensor)


@contextmanager
def settled_on_error(trace: Trace) -> Iterator[None]:
    """A trace that fails leaves the caches that it has filled fit for use."""
    try:
        yield
    except Exception:
        with suppress(Exception):
            settle(trace, find(trace), Dependence.CAPTURED)
        raise


def _dependences(trace: Trace) -> dict[Value, Dependence]:
    """Return that of each `memory`, when the function has returned."""
    found = {
        value.memory: Dependence.RUN if value.memory.is_written else Dependence.CAPTURED
        for value in trace.captured.values()
    }
    found |= {value.memory: Dependence.ARGUMENT for value in trace.arguments}
    for outer in trace.body.nodes:
        nodes = outer.walk()
        read = (value.memory for node in nodes for value in node.reads())
        level = max((found.get(memory, Dependence.NOTHING) for memory in read), default=0)
        if any(isinstance(x.op, Intrinsic) and x.op.effect is not Effect.NONE for x in nodes):
            level = max(level, Dependence.RUN)
        for value in (value for node in nodes for value in (*node.outputs, *node.writes)):
            found[value.memory] = Dependence(max(level, found.get(value.memory, 0)))
    return found
