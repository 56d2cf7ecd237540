"""Giving a long run of folded nodes one Memo more, so that a plan passes over it in one step."""

import itertools
from collections.abc import Sequence

from oarlock import _native
from oarlock._graph import intrinsics
from oarlock._graph.ir import Block, Node, Value

_SHORTEST = 8  # Fewer nodes check their own arguments as quickly.
_FOLDING = intrinsics.declare("folding", "operands", lambda _, body: body(), blocks="body")


def with_folded_runs(nodes: list[Node], results: Sequence[Value]) -> list[Node]:
    """Return a block's nodes with one in the place of each such run, unless that is all of them."""
    runs = [list(run) for _, run in itertools.groupby(nodes, _is_folded)]
    if len(runs) < 2 or not any(map(_is_long, runs)):
        return nodes
    needed, backwards = set(results), list[Node]()
    for run in reversed(runs):
        backwards += [_as_one(run, needed)] if _is_long(run) else reversed(run)
        needed.update(x for node in run for inner in node.walk() for x in inner.reads())
    return backwards[::-1]


def _is_folded(node: Node) -> bool:
    """What reads lengths is left out, since it is kept for each set of them."""
    return node.memo is not None and all(value.is_known for value in node.reads())


def _is_long(run: list[Node]) -> bool:
    return len(run) >= _SHORTEST and _is_folded(run[0])


def _as_one(run: list[Node], needed: set[Value]) -> Node:
    made = dict.fromkeys(node.output for node in run)
    operands = dict.fromkeys(x for node in run for x in node.reads() if x not in made)
    body = Block(run, [], [value for value in made if value in needed])
    node = Node(_FOLDING, {"operands": list(operands)}, [], run[0].location, {"body": body})
    node.outputs, node.memo = body.results, _native.Memo(0, False)  # They keep their producers.
    return node
