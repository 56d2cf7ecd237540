"""Expanding the decomposition of each op that the chosen backend has no kernel for."""

from collections.abc import Callable
from typing import Any

from oarlock._base.nested import leaves, mapped
from oarlock._declare.catalog import DEVICE_DECOMPOSITIONS, OPS, OpInfo
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._dispatch.routing import certain_decomposition, first_runner
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.kernel_calls import in_declared_dtypes, pending_call
from oarlock._graph.lengths import may_equal
from oarlock._native import PendingCall
from oarlock._ops.elementwise.conversion import clone
from oarlock._ops.shape.arrangement import broadcast_arrays
from oarlock._passes.operands import suited_arguments
from oarlock._passes.rewriting import Emitter
from oarlock._recording.following import expand
from oarlock._recording.variable import Variable

MOST_DEPTH = 32  # A decomposition may call its own op, for other arguments.
# These rules give a kernel a vector and axis 0 where the call has no axis, or a 0-D tensor.
FLATTENING_RULES = ("position", "along_axis", "take", "concat")
# These check nothing about lengths that the parts of a decomposition would let pass.
_LENIENT_RULES = ("elementwise", "comparison", "reduction", "along_axis", "given_shape", "linear")


def lower(graph: Graph) -> bool:
    """Return whether anything was expanded."""
    lowering = _Lowering()
    for block in graph.body.with_inner():
        block.nodes = lowering.nodes(block.nodes, depth=0)
    return lowering.has_changed


class _Lowering:
    def __init__(self) -> None:
        self.has_changed = False
        self._may_decompose: dict[tuple[OpInfo, Any], bool] = {}

    def nodes(self, nodes: Any, depth: int) -> list[Node]:
        lowered: list[Node] = []
        for node in nodes:
            if node.fallback:
                node.fallback = self.nodes(node.fallback, depth)
                node.output.producer = node
            is_wanted = depth < MOST_DEPTH and not node.fallback and self._is_candidate(node)
            parts = expanded(node, certain_decomposition) if is_wanted else None
            self.has_changed |= parts is not None
            lowered += [node] if parts is None else self.nodes(parts, depth + 1)
        return lowered

    def _is_candidate(self, node: Node) -> bool:
        op = node.op
        if isinstance(op, Intrinsic) or not (op.decomposition or op.name in DEVICE_DECOMPOSITIONS):
            return False
        place: Any = node.outputs[0].place
        if (op, place) not in self._may_decompose:
            runners = (first_runner(op, place, dtype) for dtype in op.dtypes)
            self._may_decompose[op, place] = any(map(callable, runners))
        # What is folded for good runs once, and is better kept whole.
        is_settled = node.memo is not None and node.output.is_known
        return self._may_decompose[op, place] and not is_settled


def expanded(node: Node, decomposition_of: Callable[[PendingCall], Any]) -> list[Node] | None:
    """Return the nodes that stand for one, or None if it is left for the runtime to route."""
    op, place = node.op, node.outputs[0].place
    assert isinstance(op, OpInfo) and place is not None
    tensors = [x for x in (*node.operands, *node.outputs) if x.kind is not ValueKind.NUMBER]
    if any(x.shape is None or x.place != place or 0 in x.shape for x in tensors):
        return None
    call = pending_call(op, node.arguments, place)
    if (decomposition := decomposition_of(call)) is None:
        return None
    emit = Emitter(node)
    if (arguments := suited_arguments(node, call, emit)) is None:
        return None
    attributes = in_declared_dtypes(node, call).attributes()
    for name in attributes:
        if computed := leaves(given := node.arguments[name], Value):
            if any(value.kind is not ValueKind.NUMBER for value in computed):
                return None
            is_sequence = isinstance(attributes[name], tuple)
            attributes[name] = tuple(leaves(given, (int, Value))) if is_sequence else given
    operands = [arguments[name] for name in op.operands]
    expansion = expand(
        _as_called(op, decomposition, node), operands, attributes, place, node.location
    )
    if expansion is None or len(expansion[1]) != len(node.outputs):
        return None
    parts, results = expansion
    for result, output in zip(results, node.outputs, strict=True):
        has_form = result.dtype is output.dtype and may_equal(
            result.shape or (), output.shape or ()
        )
        if not has_form or result.place != place or result.as_made:
            return None
    parts = _giving(node.outputs, results, [*emit.nodes, *parts], node)
    if not all(value.is_known for value in tensors):
        allow_empty_axes(parts)
        if op._shape_rule not in _LENIENT_RULES:
            arguments = {"op": op.function, "arguments": list(node.arguments.values())}
            parts.insert(0, Node(intrinsics.CHECK, arguments, [], node.location))
    for part in parts:
        part.lowered_from = (*node.lowered_from, node)
    return parts


def _as_called(op: OpInfo, decomposition: Any, node: Node) -> Any:
    """Return the decomposition, with what the op's shape rule does before and after it."""

    def call(*operands: Any, **attributes: Any) -> Any:
        if op._shape_rule in FLATTENING_RULES:
            first, *others = operands
            is_list = isinstance(first, list)
            if node.arguments["axis"] is None or (not is_list and first.ndim == 0):
                first = [x.flatten() for x in first] if is_list else first.flatten()
                result = decomposition(first, *others, **attributes | {"axis": 0})
                keeps_shape = result.ndim == len(shape := node.output.shape or ())
                return result if keeps_shape else result.reshape(shape)
        if op.name in NEW_OPS and op._is_elementwise:  # Ours do as well with no broadcast.
            spread = iter(broadcast_arrays(*leaves(operands, Variable)))
            operands = mapped(operands, Variable, lambda _: next(spread))
        return decomposition(*operands, **attributes)

    return call


def _giving(
    outputs: list[Value], results: list[Value], parts: list[Node], node: Node
) -> list[Node]:
    """Make the parts give the node's own outputs, each fresh and contiguous as an op's are."""
    made = {value for part in parts for value in part.outputs}
    emit, renamed, taken = Emitter(node), {}, set()
    for output, result in zip(outputs, results, strict=True):
        if not _is_fresh(result, made) or result.memory in taken:
            result = emit(clone, x=result)
        taken.add(result.memory)
        renamed[result] = output
    for result, output in renamed.items():
        result.may_alias(output)
    for part in (parts := [*parts, *emit.nodes]):
        for inner in part.walk():
            inner.rename(renamed)
        part.outputs = [renamed.get(value, value) for value in part.outputs]
        for value in part.outputs:
            value.producer = part
    return parts


def _is_fresh(value: Value, made: set[Value]) -> bool:
    node = value.producer
    if value not in made or node is None or isinstance(node.op, Intrinsic):
        return False
    if node.op._shape_rule in ("reshape", "expand_dims", "squeeze", "conversion"):
        is_copy = node.operands[0].dtype is not value.dtype
        return is_copy or _is_fresh(node.operands[0], made)
    return not node.is_view


def allow_empty_axes(parts: list[Node]) -> None:
    """An empty result, such as a softmax's, needs no part to run. But `max` refuses an empty axis,
    so a sum stands in for it then. The op's own check has refused what it must.
    """
    for part in parts:
        if part.op is OPS["max"] and part.output.dtype.kind == "float":
            arguments = {"x": None, "axis": None, "dtype": None, "keepdims": None} | part.arguments
            part.fallback = [Node(OPS["sum"], arguments, part.outputs, part.location)]
            part.output.producer = part
