"""Putting a composed function's op in the place of its parts, if a backend may run it whole."""

from oarlock._dispatch import choice
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph.inference import infer
from oarlock._graph.ir import Graph, Node
from oarlock._passes.repeats import remove_dead_nodes
from oarlock._recording.function_ops import function_op, op_arguments


def restore_functions(graph: Graph, uses_compiler: bool) -> None:
    """What a compiler then does not take is lowered again."""
    backend = choice.chosen_backend(choice.dispatch_state.get().choice, graph.place.kind)
    compiles = uses_compiler and backend._compiler is not None and not graph.is_differentiated
    has_changed = False
    for block in graph.body.with_inner():
        for position, node in enumerate(block.nodes):
            if node.composes and (whole := _whole(node, compiles)) is not None:
                block.nodes[position], has_changed = whole, True
    if has_changed:
        remove_dead_nodes(graph)


def _whole(node: Node, compiles: bool) -> Node | None:
    output = node.output
    assert output.place is not None
    for name, given in node.composes:
        if not (compiles or chosen_backend_has(name, output.dtype, output.place)):
            continue
        op = function_op(name)
        assert op is not None
        if (arguments := op_arguments(op, given)) is None:
            continue
        try:
            ((_, dtype),) = infer(op, arguments)
        except (TypeError, ValueError):
            continue
        if dtype is output.dtype and output.shape is not None:
            return Node(op, arguments, [output], node.location)
    return None
