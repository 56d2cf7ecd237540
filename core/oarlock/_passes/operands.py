"""Making explicit what the runtime does to operands: conversions, and uploads of Python scalars."""

from typing import Any

from oarlock import _native
from oarlock._base.dtypes import DType, int64
from oarlock._base.places import HOST, held_as
from oarlock._declare.catalog import OpInfo
from oarlock._dispatch.routing import first_runner
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.kernel_calls import operand_dtypes, pending_call
from oarlock._interchange.arrays import asarray
from oarlock._native import Kernel, PendingCall
from oarlock._ops.elementwise.conversion import astype
from oarlock._passes.rewriting import Emitter


def suited_arguments(node: Node, call: PendingCall, emit: Emitter) -> dict[str, Any] | None:
    """Return the node's arguments, with each operand a tensor of the dtype that kernels get.

    None if only the runtime can do that.
    """
    arguments, as_read = dict(node.arguments), call.arguments()
    for name, dtype in operand_dtypes(node, call):
        given = arguments[name]
        if isinstance(dtype, list):
            suited = [_converted(*pair, emit) for pair in zip(given, dtype, strict=True)]
        elif type(given) is not Value:
            suited = [_constant(as_read[name], dtype, emit)]  # The shape rule may have changed it.
        elif given.kind is ValueKind.NUMBER:
            suited = [_number(given, dtype, emit)]
        else:
            suited = [_converted(given, dtype, emit)]
        if None in suited:
            return None
        arguments[name] = suited if isinstance(dtype, list) else suited[0]
    return arguments


def _converted(value: Value, dtype: DType, emit: Emitter) -> Value | None:
    may_wrap = value.dtype.itemsize >= held_as(dtype, value.place).itemsize
    if value.dtype.kind == "uint" and dtype is int64 and may_wrap:
        return None  # An index, which must saturate.
    return value if value.dtype is dtype else emit(astype, x=value, dtype=dtype)


def _number(number: Value, dtype: DType, emit: Emitter, place: Any = None) -> Value | None:
    """A narrow integer dtype may not hold it, and ops differ in what they make of that."""
    fits = dtype is int64 or dtype.kind not in ("int", "uint")
    return emit.scalar(number, dtype, place) if fits else None


def _constant(given: Any, dtype: DType, emit: Emitter, place: Any = None) -> Value | None:
    if type(given) is _native.Tensor:  # From a list of indices.
        output = Value(tuple(given.shape), dtype, emit.root.output.place)
        return emit.node(intrinsics.CONSTANT, {"x": asarray(given, dtype, device=HOST)}, output)
    try:
        _native.scalar(given, dtype, HOST._device)
    except (OverflowError, TypeError, ValueError):  # The op raises that itself, if it runs.
        return None
    return emit.scalar(given, dtype, place)


def upload_scalars_once(graph: Graph) -> bool:
    """Make constants of the scalars that a device's kernels read. Return whether there were any."""
    has_changed = False
    for block in graph.body.with_inner():
        before = block.nodes
        block.nodes = [new for node in before for new in _with_constants(node)]
        has_changed |= len(block.nodes) > len(before)
    return has_changed


def _with_constants(node: Node) -> list[Node]:
    op, emit = node.op, Emitter(node)
    tensors = [x for x in (*node.outputs, *node.operands) if x.kind is not ValueKind.NUMBER]
    if not tensors or (place := tensors[0].place) is None or place is HOST:
        return [node]
    if any(value.shape is None or value.place != place for value in tensors):
        return [node]
    if isinstance(op, Intrinsic):
        arguments = _written_scalar(node, emit) if op.writes and op.computes else None
    elif op.needs_kernel and any(_is_scalar(node.arguments[name]) for name in op.operands):
        call = pending_call(op, node.arguments, place)
        needs_none = _takes_host_scalars(op, place, call.dtype)
        arguments = None if needs_none else suited_arguments(node, call, emit)
    else:
        arguments = None
    if arguments is None:
        return [node]
    node.set_arguments(arguments)
    return [*emit.nodes, node]


def _written_scalar(node: Node, emit: Emitter) -> dict[str, Any] | None:
    x, value, op = node.arguments["x"], node.arguments["value"], node.op
    assert isinstance(op, Intrinsic) and op.computes is not None
    if not _is_scalar(value) or _takes_host_scalars(op.computes, x.place, x.dtype):
        return None
    constant = (_number if type(value) is Value else _constant)(value, x.dtype, emit, x.place)
    return None if constant is None else node.arguments | {"value": constant}


def _is_scalar(operand: Any) -> bool:
    if type(operand) is Value:
        return operand.kind is ValueKind.NUMBER
    is_list = isinstance(operand, list | tuple)
    return operand is not None and not (is_list and operand and type(operand[0]) is Value)


def _takes_host_scalars(op: OpInfo, place: Any, dtype: DType) -> bool:
    runner = first_runner(op, place, dtype)
    return isinstance(runner, Kernel) and (runner.takes_host_scalars or runner.runs_on_host)
