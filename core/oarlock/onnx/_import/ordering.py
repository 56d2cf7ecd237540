"""The order in which a graph's nodes run, and when their values can go."""

import heapq
from collections import Counter, defaultdict

from oarlock.onnx._import.structure import Node


def _reads(node: Node) -> set[str]:
    return {*filter(None, node.inputs)}.union(*(graph.captured for graph in node.subgraphs()))


def in_order(
    nodes: list[Node], given: list[str], outputs: list[str]
) -> tuple[list[Node], set[str]]:
    """Return the nodes, each after those that it reads, and the names that nothing here defines.

    The standard wants them in such an order already, but optimisers leave them out of it.
    """
    counts = Counter([*given, *(name for node in nodes for name in node.outputs if name)])
    for name, count in counts.items():
        if count > 1:
            raise ValueError(f"it defines {name!r} twice")
        if not name or not isinstance(name, str):
            raise ValueError(f"a value must have a name in UTF-8, got {name!r}")
    computed, reads = counts.keys() - given, list(map(_reads, nodes))
    waiting, readers = [len(names & computed) for names in reads], defaultdict(list)
    for position, names in enumerate(reads):
        for name in names:
            readers[name].append(position)
    ready, ordered = [position for position, count in enumerate(waiting) if not count], []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for reader in (position for name in node.outputs for position in readers.get(name, ())):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise ValueError(f"its nodes form a cycle, at or before {stuck.label}")
    return ordered, {*readers, *outputs} - {*counts, ""}


def mark_last_uses(nodes: list[Node], outputs: list[str]) -> None:
    later = set(outputs)
    for node in reversed(nodes):
        node.released = list(_reads(node).union(node.outputs) - later)
        later.update(node.released)
