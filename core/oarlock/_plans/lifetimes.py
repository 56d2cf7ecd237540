"""Which values die within a run, and can therefore lie in the runtime's workspace."""

from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Intrinsic, Node
from oarlock._passes.parts import PART


def transient_nodes(graph: Graph) -> set[Node]:
    """Return those whose outputs nothing returns, stores or folds. A miss costs only memory."""
    if graph.is_differentiated:  # The tape holds operands.
        return set()
    nodes = list(graph.body.walk())
    nodes += [inner for node in nodes for inner in node.fallback]
    lasting = {value.memory for block in graph.body.with_inner() for value in block.results}
    for node in nodes:
        if node.memo is not None:
            lasting.update(value.memory for value in node.outputs)
        elif not node.is_pure and not _only_reads_and_writes(node):
            lasting.update(value.memory for value in node.operands)
    return {
        node
        for node in nodes
        if (node.is_pure or node.op is intrinsics.COPY)
        and lasting.isdisjoint([value.memory for value in node.outputs])
    }


def _only_reads_and_writes(node: Node) -> bool:
    return node.op is PART or (isinstance(node.op, Intrinsic) and node.op.computes is not None)
