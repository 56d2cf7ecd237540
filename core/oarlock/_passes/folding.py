"""Constant folding: computing once what depends on constants, weights and lengths alone.

A weight may be written to between runs, so a folded node stays in the graph, with a Memo that
checks its arguments on each run and keeps its result.
"""

import math
from collections.abc import Hashable
from weakref import WeakValueDictionary

from oarlock import _native
from oarlock._dispatch.choice import choices_in_force
from oarlock._graph.ir import Graph, Node, Value, ValueKind
from oarlock._passes.effects import Effects
from oarlock._passes.repeats import call_key

MOST_BYTES = 16 << 20  # Of one result, unless an operand is as large.
MOST_OPEN_BYTES = 1 << 20  # Of one result with open lengths, which the next run may outdate.
# Of all that a plan keeps: this, and this many times the size of its weights and constants.
MOST_PLAN_BYTES, MOST_TIMES_THE_WEIGHTS = 64 << 20, 4
_ALWAYS_KEPT_BYTES = 64
_UNLIMITED = 2**63 - 1

# Plans share their results. A memo checks its arguments, so a key need pin down only the call.
_memos: WeakValueDictionary[Hashable, _native.Memo] = WeakValueDictionary()


def fold(graph: Graph) -> None:
    """It may run again after nodes have been replaced."""
    effects, nodes = Effects(graph), list(graph.body.walk())
    for value in graph.body.inputs:
        if effects.is_written(value):
            value.source = None
    weights = [value for value in graph.body.inputs if value.source is not None]
    weights += (node.output for node in nodes if node.op.name == "constant")
    room = MOST_PLAN_BYTES + MOST_TIMES_THE_WEIGHTS * sum(map(_bytes_of, weights))
    varying: set[Value] = set()  # What is folded from lengths.
    for node in nodes:
        if len(node.outputs) != 1:
            continue
        node.memo = node.output.source = None
        if not _has_steady_arguments(node) or effects.is_exposed(node.output):
            continue
        cost = 0 if node.is_view else _bytes_of(node.output)
        if cost > _ALWAYS_KEPT_BYTES:
            if cost > room or (node.op.name != "constant" and cost > _limit_of(node)):
                continue
            room -= cost
        if any(value.kind is ValueKind.NUMBER or value in varying for value in node.operands):
            varying.add(node.output)
        node.memo = node.output.source = _memo_for(node, node.output in varying)


def _has_steady_arguments(node: Node) -> bool:
    if not node.is_pure or node.output.shape is None:
        return False
    return all(x.source is not None or x.kind is ValueKind.NUMBER for x in node.operands)


def _bytes_of(value: Value) -> int:
    if not value.is_known:
        return MOST_OPEN_BYTES
    return math.prod(value.shape) * value.dtype.itemsize  # type: ignore[arg-type]


def _limit_of(node: Node) -> int:
    return max(MOST_BYTES, 0, *map(_bytes_of, node.operands))


def _memo_for(node: Node, follows_lengths: bool) -> _native.Memo:
    memo = _native.Memo(_UNLIMITED if node.output.is_known else MOST_OPEN_BYTES, follows_lengths)
    if follows_lengths:
        return memo  # Other plans run with other lengths.
    return _memos.setdefault((call_key(node, lambda value: value.source), choices_in_force()), memo)
