"""Checking that a graph is well formed. The tests do so after each pass."""

from collections.abc import Sequence

from oarlock._base.nested import leaves
from oarlock._declare.catalog import FUNCTION_OPS, OPS
from oarlock._graph.inference import infer
from oarlock._graph.intrinsics import CONSTANT, INTRINSICS
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.lengths import may_equal
from oarlock._native import Tensor


class MalformedGraphError(AssertionError):
    """A front end or a pass has a fault."""


def verify(graph: Graph) -> None:
    _Verifier().block(graph.body, frozenset())


def _require(holds: object, node: Node, rule: str) -> None:
    if not holds:
        raise MalformedGraphError(f"{node.op.name}, from {node.location}, {rule}")


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Value] = set()

    def block(self, block: Block, outer: frozenset[Value] | set[Value]) -> None:
        visible = {*outer, *block.inputs}
        self._nodes(block.nodes, visible)
        if not visible.issuperset(block.results):
            raise MalformedGraphError("a block returns a value that it does not have")

    def _nodes(self, nodes: Sequence[Node], visible: set[Value]) -> None:
        for node in nodes:
            _check_call(node)
            _require(visible.issuperset(node.operands), node, "reads a value that it does not have")
            for inner in node.blocks.values():
                self.block(inner, visible)
            _check_fallback(node, visible)
            for output in node.outputs:
                _require(output not in self._defined, node, "gives a value that another gives")
                _require(output.producer is node, node, "is not its output's producer")
                _require(output.place or output.kind is ValueKind.NUMBER, node, "has no place")
                self._defined.add(output)
                visible.add(output)


def _check_call(node: Node) -> None:
    op, arguments = node.op, tuple(node.arguments.values())
    _require(node.operands == leaves(arguments, Value), node, "lists other operands than it has")
    _require(op is CONSTANT or not leaves(arguments, Tensor), node, "holds a tensor")
    if isinstance(op, Intrinsic):
        _require(INTRINSICS.get(op.name) is op and op.run, node, "is no intrinsic that can run")
        names, blocks = op.parameters, op.blocks
    else:
        _require((OPS.get(op.name) or FUNCTION_OPS.get(op.name)) is op, node, "is no declared op")
        parameters = op.function._signature.parameters  # type: ignore[attr-defined]
        names, blocks = tuple(item.name for item in parameters), ()
    _require(tuple(node.arguments) == names, node, f"must have the arguments {names}")
    _require(tuple(node.blocks) == blocks, node, f"must have the blocks {blocks}")
    if node.is_view:
        shares = node.output.memory is node.operands[0].memory
        _require(shares, node, "is a view, but does not share its operand's memory")
    values = [item for item in (*node.operands, *node.outputs) if item.kind is ValueKind.TENSOR]
    if isinstance(op, Intrinsic) or any(item.shape is None for item in values):
        return
    inferred = infer(op, node.arguments)
    _require(len(inferred) == len(node.outputs), node, f"must have {len(inferred)} outputs")
    for (shape, dtype), output in zip(inferred, node.outputs, strict=True):
        agrees = dtype is output.dtype and may_equal(shape, output.shape or ())
        _require(agrees, node, f"gives {dtype.name} of shape {shape}, not what its output says")


def _check_fallback(node: Node, visible: set[Value]) -> None:
    made: set[Value] = set()
    for part in node.fallback:
        _check_call(part)
        _check_fallback(part, visible | made if part.fallback else made)
        has_operands = all(value in visible or value in made for value in part.operands)
        _require(has_operands, node, "has a fallback that reads a value that it does not have")
        made.update(part.outputs)
    if node.fallback:
        _require(made.issuperset(node.outputs), node, "has a fallback that lacks its outputs")
