"""Which memory a graph writes to, returns, or shares with the caller."""

from collections.abc import Hashable

from oarlock._graph.ir import Graph, Node, Value

_OUTSIDE = "any input of the graph"


class Effects:
    """It holds for the graph as it was when this was made, and for pure nodes added since."""

    def __init__(self, graph: Graph) -> None:
        self._outside = {value.memory for value in graph.body.inputs}
        self._written: set[Value] = set()
        self._pinned = {value.memory for value in graph.body.results}
        for node in graph.body.walk():
            if writes := node.writes:
                self._written.update(value.memory for value in writes)
            elif node.op.name == "reshape" and node.arguments["copy"] is False:
                self._pinned.add(node.output.memory)  # Its strides decide whether that raises.
        self._writes_outside = not self._outside.isdisjoint(self._written)

    def region(self, value: Value) -> Hashable:
        """Return a key that is equal for any two values that a write may both change."""
        memory = value.memory
        return _OUTSIDE if memory in self._outside else memory

    def regions_written_by(self, node: Node) -> list[Hashable]:
        return [self.region(value) for inner in node.walk() for value in inner.writes]

    def is_written(self, value: Value) -> bool:
        return value.memory in self._written

    def may_change(self, value: Value) -> bool:
        """As `is_written`, but the caller may have passed one tensor for two inputs."""
        memory = value.memory
        return memory in self._written or (self._writes_outside and memory in self._outside)

    def is_exposed(self, value: Value) -> bool:
        """Whether anything could tell it from an equal value in other memory."""
        memory = value.memory
        return memory in self._written or memory in self._pinned
