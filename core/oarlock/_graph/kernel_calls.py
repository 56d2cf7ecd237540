"""The calls that kernels would get from a node, for routing to judge. They have no elements."""

from collections.abc import Iterator
from typing import Any

from oarlock import _native
from oarlock._base.dtypes import DType
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, Place, current_place, kinds_without_int64
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._graph.inference import StandIns
from oarlock._graph.ir import Intrinsic, Node, Value, ValueKind
from oarlock._native import PendingCall


def pending_call(op: OpInfo, arguments: dict[str, Any], place: Place) -> PendingCall:
    values = StandIns(op, arguments).values
    with eagerly():
        return _native.pending_call(op.function, values, place._device)  # type: ignore[arg-type]


def in_declared_dtypes(node: Node, call: PendingCall) -> PendingCall:
    """Return the node's call with the graph's dtypes, which say int64 whatever the device holds."""
    assert isinstance(node.op, OpInfo)
    is_narrowed = call.place.kind in kinds_without_int64
    return pending_call(node.op, node.arguments, HOST) if is_narrowed else call


def operand_dtypes(node: Node, call: PendingCall) -> Iterator[tuple[str, Any]]:
    """Yield each given operand's name, and the dtype in which kernels get it: a list for a list."""
    assert isinstance(node.op, OpInfo)
    operands = in_declared_dtypes(node, call).operands()
    for name, operand in zip(node.op.operands, operands, strict=True):
        if operand is not None:
            yield name, [x.dtype for x in operand] if isinstance(operand, list) else operand.dtype


def kernel_calls(node: Node) -> list[PendingCall]:
    """Return the node's own call, after the conversions of its operands. A view has none."""
    tensors = [item for item in (*node.outputs, *node.operands) if item.kind is ValueKind.TENSOR]
    if not tensors or any(item.shape is None for item in tensors):
        return []
    if all(0 in (item.shape or ()) for item in node.outputs or tensors[:1]):
        return []
    place, op = tensors[0].place or current_place(), node.op
    if isinstance(op, Intrinsic):
        if op.computes is None:
            return []
        operands = node.arguments["x"], node.arguments.get("value")
        return [
            pending_call(
                op.computes, dict(zip(op.computes.operands, operands, strict=False)), place
            )
        ]
    if not op.needs_kernel or (op is OPS["astype"] and not _converts(node)):
        return []
    call = pending_call(op, node.arguments, place)
    conversions: list[PendingCall] = []
    for name, wanted in operand_dtypes(node, call):
        given = node.arguments[name]
        pairs = zip(given, wanted, strict=True) if isinstance(wanted, list) else [(given, wanted)]
        conversions += (_conversion(*pair, place) for pair in pairs if _differs(*pair))
    return [*conversions, call]


def _converts(astype: Node) -> bool:
    (x,), output = astype.operands, astype.output
    return x.dtype is not output.dtype or (astype.arguments["copy"] and x.place == output.place)


def _differs(given: Any, dtype: DType) -> bool:
    return type(given) is Value and given.kind is ValueKind.TENSOR and given.dtype is not dtype


def _conversion(value: Value, dtype: DType, place: Place) -> PendingCall:
    arguments = {"x": value, "dtype": dtype, "copy": True, "device": None}
    return pending_call(OPS["astype"], arguments, place)
