"""Copying the part of a recorded graph that a plan runs, so that passes may change it."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from oarlock._base.nested import leaves, mapped
from oarlock._base.places import Place
from oarlock._graph import intrinsics
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Operation, Value, ValueKind

_ASSIGNMENTS = (intrinsics.ASSIGN, intrinsics.ASSIGN_NO_GRAD)


def extract(
    nodes: Sequence[Node],
    inputs: Sequence[Value],
    results: Sequence[Value],
    place: Place,
    lasting: Mapping[Value, Hashable],
    is_differentiated: bool = False,
) -> Graph:
    """`lasting` has each input that outlives a run, with its `source` if it is a weight."""
    return _Extraction(nodes, place, lasting, is_differentiated).graph(nodes, inputs, results)


class _Extraction:
    def __init__(
        self,
        nodes: Sequence[Node],
        place: Place,
        lasting: Mapping[Value, Hashable],
        is_differentiated: bool,
    ) -> None:
        every = [inner for node in nodes for inner in node.walk()]
        gradients = [node for node in every if node.op is intrinsics.GRADIENTS]
        self._is_differentiated = is_differentiated or bool(gradients)
        self._place = place
        self._lasting = lasting
        self._copies: dict[Value, Value] = {}
        self._memories: dict[Value, Value] = {}  # What stands for each recorded memory.
        self._last_gradient = gradients[-1] if gradients else None
        self._leaves = {x for node in gradients for x in node.arguments["inputs"]}
        blocks = [block for node in every for block in node.blocks.values()]
        values = {*(x for node in every for x in node.outputs), *lasting}
        values.update(x for block in blocks for x in block.inputs)
        self._sharers = Counter(value.memory for value in values)
        # A loop that changes a shape outdates what was inferred from it before the change.
        self._trusts_shapes = not any(
            node.op in _ASSIGNMENTS and node.arguments["output"].as_made
            for block in blocks
            for node in block.nodes
        )

    def graph(
        self, nodes: Sequence[Node], inputs: Sequence[Value], results: Sequence[Value]
    ) -> Graph:
        computed = [x for x in nodes if not (isinstance(x.op, Intrinsic) and x.op.run is None)]
        body = self._block(Block(computed, list(inputs), list(results)), is_outermost=True)
        return Graph(body, self._place, self._is_differentiated)

    def _block(self, block: Block, is_outermost: bool = False) -> Block:
        copy = Block(inputs=list(map(self._new_value, block.inputs)))
        for value in block.inputs if is_outermost else ():
            self._mark_for_tape(value, copy, "the start of the run", is_input=True)
        for node in block.nodes:
            arguments = mapped(node.arguments, Value, self._copies.__getitem__)
            blocks = {name: self._block(inner) for name, inner in node.blocks.items()}
            composes = tuple(
                mapped(call, Value, self._copies.__getitem__)
                for call in node.composes
                if all(value in self._copies for value in leaves(call, Value))
            )
            outputs = list(map(self._new_value, node.outputs))
            copy.nodes.append(
                Node(self._operation(node), arguments, outputs, node.location, blocks)
            )
            copy.nodes[-1].composes = composes
            for output in node.outputs:
                self._mark_for_tape(output, copy, node.location)
        copy.results = [self._copies[value] for value in block.results]
        return copy

    def _new_value(self, value: Value) -> Value:
        is_fixed = self._trusts_shapes and value.as_made is None
        copy = Value(value.shape if is_fixed else None, value.dtype, kind=value.kind)
        if value.kind is not ValueKind.NUMBER:
            copy.place = value.place or self._place
        copy.name = value.name
        copy.form = value.form if is_fixed else None
        copy.source = self._lasting.get(value)
        if (memory := value.memory) not in self._memories:
            self._memories[memory] = Value(None, value.dtype)
        copy.may_alias(self._memories[memory])
        self._copies[value] = copy
        return copy

    def _mark_for_tape(
        self, value: Value, block: Block, location: str, is_input: bool = False
    ) -> None:
        """Make the tape start at a value, or stop there."""
        is_leaf = value in self._leaves
        if not self._is_differentiated or not (is_leaf or value.stop_gradient):
            return
        if value.kind is ValueKind.TENSOR:
            # An input that is stopped later keeps the gradients that were recorded.
            is_wanted = (is_input and is_leaf) or not value.stop_gradient
            arguments = {"x": self._copies[value], "is_wanted": is_wanted}
            outputs = [self._new_value(value)]
            block.nodes.append(Node(intrinsics.ON_TAPE, arguments, outputs, location))

    def _operation(self, node: Node) -> Operation:
        if node.op is intrinsics.GRADIENTS and node is not self._last_gradient:
            return intrinsics.GRADIENTS_ON_TAPE
        if node.op is intrinsics.ASSIGN:
            output = node.arguments["output"]
            is_private = output not in self._lasting and self._sharers[output.memory] == 1
            if is_private and output.kind is ValueKind.TENSOR:
                return intrinsics.REBIND
        return node.op
