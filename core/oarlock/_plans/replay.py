"""Which graphs a device may capture and replay. core/native/plans/replayer.h says when it does."""

from typing import NamedTuple

from oarlock._base.places import HOST
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Intrinsic, Node, Value, ValueKind

# What these do follows from lengths, or else reads a tensor back, which the runtime notices.
_DECISIONS = intrinsics.ASSUME, intrinsics.CHECK, intrinsics.COND, intrinsics.WHILE_LOOP


class Boundary(NamedTuple):
    inputs: list[Value]
    weights: list[Value]  # Values may be folded from their elements.
    results: list[Value]


def replay_boundary(graph: Graph) -> Boundary | None:
    """Return None if a run may do more than queue kernels, as by drawing random numbers."""
    if graph.place is HOST or graph.is_differentiated:
        return None
    nodes = list(graph.body.walk())
    if not all(_only_computes(inner) for node in nodes for inner in (node, *node.fallback)):
        return None
    used = {value for node in nodes for value in node.reads()}.union(graph.body.results)
    if any(value.kind is ValueKind.ARRAY for value in used):
        return None
    given = [value for value in graph.body.inputs if value in used]
    return Boundary(
        [value for value in given if value.source is None],
        [value for value in given if value.source is not None],
        graph.body.results,
    )


def _only_computes(node: Node) -> bool:
    op = node.op
    return node.is_pure or op in _DECISIONS or (isinstance(op, Intrinsic) and bool(op.computes))
