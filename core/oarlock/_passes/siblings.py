"""Running the products that share an input as one, such as attention's query, key and value."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph import intrinsics
from oarlock._graph.ir import Block, Graph, Node, Value, ValueKind
from oarlock._ops.fused.products import fused_linears
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.quantized.few_bits import quantized_linear
from oarlock._ops.shape.views import matrix_transpose
from oarlock._passes.effects import Effects
from oarlock._passes.rewriting import Emitter, Rewriter

_MOST_SIBLINGS = 4  # Their results are all made at once, and freed together.
_FLOAT_PRODUCTS = ("matmul", "linear", "fused_linear", "fused_linears")
# Those that have an entry for each column of the result, and so are joined. Weights stay apart.
_JOINED = ("bias", "scales", "zero_points")


def merge_siblings(graph: Graph) -> bool:
    """Return whether any were merged."""
    effects, has_changed = Effects(graph), False
    for block in graph.body.with_inner():
        families: dict[Hashable, list[Node]] = defaultdict(list)
        for node in block.nodes:
            if _can_merge(node, effects):
                families[_family_of(node)].append(node)
        rewriter, merged = Rewriter(block, effects, {}), dict[Node, list[Node]]()
        for family in families.values():
            for start in range(0, len(family) - 1, _MOST_SIBLINGS):
                first, *others = nodes = family[start : start + _MOST_SIBLINGS]
                if rewriter.can_wait(first, others[-1]):
                    merged |= {node: [] for node in others} | {first: _merged(nodes)}
        if merged:
            _replace(block, merged)
            has_changed = True
    return has_changed


def _can_merge(node: Node, effects: Effects) -> bool:
    name, given = node.op.name, node.arguments
    if name not in (*_FLOAT_PRODUCTS, "quantized_linear") or node.memo is not None:
        return False
    x, *weights = node.operands
    result = node.output
    if not weights or given.get("residual") or given.get("transpose_x") or not x.shape:
        return False
    if not all(value.is_known and _is_weight(value) for value in weights):
        return False
    if name in _FLOAT_PRODUCTS and (
        len(weights[0].shape or ()) != 2 or weights[0].dtype.kind != "float"
    ):
        return False
    bias, columns = given.get("bias"), (result.shape or ())[-1:]
    return (
        all(value.dtype is result.dtype for value in (x, bias or x))
        and (bias is None or bias.shape == columns)
        and not effects.is_exposed(result)
        and result.place is not None
        and chosen_backend_has(_merged_op(node).__name__, result.dtype, result.place)
    )


def _is_weight(value: Value) -> bool:
    """Whether it depends on weights and constants alone, so that it can be made at any point."""
    if value.producer is None:
        return value.source is not None
    node = value.producer
    is_plain = node.is_pure and not node.fallback and value.kind is ValueKind.TENSOR
    return (
        is_plain
        and (value.source is not None or node.is_view)
        and all(map(_is_weight, node.operands))
    )


def _merged_op(node: Node) -> Any:
    return fused_linears if node.op.name in _FLOAT_PRODUCTS else quantized_linear


def _family_of(node: Node) -> Hashable:
    given = node.arguments
    forms = tuple(x and (x.dtype, x.shape[1:]) for x in map(given.get, _JOINED))
    group = given["codes"][0].shape[1:] if "codes" in given else None
    options = given.get("activation", 0), given.get("bits"), given.get("rounds_x")
    return given["x"], forms, group, options


def _merged(nodes: Sequence[Node]) -> list[Node]:
    """Return one product, and the views of its result that stand for those of the nodes."""
    emit = Emitter(nodes[0])
    given = dict(nodes[0].arguments)
    for name in filter(given.get, _JOINED):
        given[name] = emit(concat, arrays=[node.arguments[name] for node in nodes], axis=0)
    given["codes"] = given["weights"] = [x for node in nodes for x in _weights_of(node, emit)]
    whole, start = emit(_merged_op(nodes[0]), **given), 0
    for node in nodes:
        stop = start + int((node.output.shape or ())[-1])  # type: ignore[arg-type]
        emit.node(intrinsics.GETITEM, {"x": whole, "key": (..., slice(start, stop))}, node.output)
        start = stop
    return emit.nodes


def _weights_of(node: Node, emit: Emitter) -> Sequence[Value]:
    weights = list(node.arguments.values())[1]
    if node.arguments.get("transpose_y"):
        return [emit(matrix_transpose, x=weights)]
    return [weights] if type(weights) is Value else weights


def _replace(block: Block, merged: dict[Node, list[Node]]) -> None:
    """What a new node reads of the later weights is moved up to before it."""
    waiting, placed = set(block.nodes) - merged.keys(), list[Node]()

    def place(node: Node) -> None:
        waiting.discard(node)
        for value in node.operands:
            if value.producer in waiting:
                place(value.producer)
        placed.append(node)

    for old in block.nodes:
        for node in merged.get(old, [old] if old in waiting else []):
            place(node)
    block.nodes = placed
