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
# Of all that all plans keep: this, and for each weight that many times its size.
MOST_SHARED_BYTES = 64 << 20
_ALWAYS_KEPT_BYTES = 64
_UNCOUNTED_BYTES = 4 << 10  # Among all plans. A plan's own instructions take as much.
_UNLIMITED = 2**63 - 1


class _Budget:
    """Room for folded values. Each gives its share back when the last plan that has it goes."""

    def __init__(self, room: int) -> None:
        self.room = room


class _Memo(_native.Memo):
    budget: _Budget | None = None  # That of the weight from which it is computed.
    _payer, _paid = _Budget(0), 0

    def pay(self, payer: _Budget, cost: int) -> None:
        self._payer, self._paid = payer, cost
        payer.room -= cost

    def __del__(self) -> None:
        self._payer.room += self._paid


_shared_budget = _Budget(MOST_SHARED_BYTES)
_budgets: WeakValueDictionary[Hashable, _Budget] = WeakValueDictionary()  # By weight.
# Plans share their results. A memo checks its arguments, so a key need pin down only the call.
_memos: WeakValueDictionary[Hashable, _Memo] = WeakValueDictionary()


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
            node.memo = _new_memo(node, follows_lengths=True)  # Other plans have other lengths.
        else:
            node.memo = _shared_memo(node, cost)
        node.output.source = node.memo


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


def _new_memo(node: Node, follows_lengths: bool) -> _Memo:
    return _Memo(_UNLIMITED if node.output.is_known else MOST_OPEN_BYTES, follows_lengths)


def _shared_memo(node: Node, cost: int) -> _Memo | None:
    """Return None if there is no room for its result."""
    key = call_key(node, lambda value: value.source), choices_in_force()
    if (memo := _memos.get(key)) is not None:
        return memo
    memo = _new_memo(node, follows_lengths=False)
    if node.operands:
        memo.budget = _budget_of(max(node.operands, key=_bytes_of))
    if node.op.name == "constant":  # The graph holds it in any case.
        memo.budget = _Budget(MOST_TIMES_THE_WEIGHTS * cost)
    elif memo.budget is not None and cost <= memo.budget.room:
        memo.pay(memo.budget, cost)
    elif cost <= _shared_budget.room // 2:  # So that large values leave room for small ones.
        memo.pay(_shared_budget, cost)
    elif cost > _UNCOUNTED_BYTES:
        return None
    return _memos.setdefault(key, memo)


def _budget_of(value: Value) -> _Budget | None:
    if isinstance(value.source, _Memo):
        return value.source.budget
    return _budgets.setdefault(value.source, _Budget(MOST_TIMES_THE_WEIGHTS * _bytes_of(value)))
