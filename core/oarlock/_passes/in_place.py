"""Turning `x += y` into `x = x + y` where nothing can tell, so that it may be fused."""

from collections import Counter

from oarlock._graph.intrinsics import IN_PLACE
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind

_OPERATORS = {IN_PLACE[name] for name in ("add", "sub", "mul", "truediv")}


def remove_private_writes(graph: Graph) -> None:
    if any(node.op in _OPERATORS for node in graph.body.walk()):
        _rewrite(graph.body, {}, Counter())


def _rewrite(block: Block, renamed: dict[Value, Value], sharers: Counter[Value]) -> None:
    """`sharers` counts the values that have been made so far, by memory."""
    sharers.update(value.memory for value in block.inputs)
    fresh: set[Value] = set()  # The results of kernels, in this block.
    for position, node in enumerate(block.nodes):
        written = node.writes
        node.rename(renamed)
        for inner in node.blocks.values():
            _rewrite(inner, renamed, sharers)
        sharers.update(value.memory for value in node.outputs)
        if not isinstance(node.op, Intrinsic):
            fresh.update(node.outputs if node.op.needs_kernel else ())
        elif node.op in _OPERATORS and written[0] in fresh:
            old, value = node.arguments.values()
            if sharers[old.memory] == 1 and _keeps_form(old, value) and node.op.computes:
                new = Value(old.shape, old.dtype, old.place)
                old.hand_memory_to(new)  # Views that are taken later are views of the new value.
                pure = Node(node.op.computes, {"x": old, "y": value}, [new], node.location)
                block.nodes[position], renamed[written[0]] = pure, new
    block.results = [renamed.get(value, value) for value in block.results]


def _keeps_form(target: Value, value: object) -> bool:
    """Return whether the result is sure to have the target's shape and dtype."""
    if target.shape is None or target.dtype.kind != "float":
        return False
    if not isinstance(value, Value) or value.kind is ValueKind.NUMBER:
        return True
    if value.shape is None or len(value.shape) > len(target.shape):
        return False
    pairs = zip(value.shape[::-1], target.shape[::-1], strict=False)
    return value.dtype is target.dtype and all(length in (1, wanted) for length, wanted in pairs)
