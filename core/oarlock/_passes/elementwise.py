"""Fusing elementwise ops, so that their intermediate results never leave the cache.

`fused_map` takes any op that `can_be_stage`. A group that the narrower `fused_elementwise` can
hold goes to that one, since a backend may have it alone. One that only a reduction reads goes,
with that, to `fused_map_reduce`.
"""

from functools import lru_cache
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._base.places import held_as
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph.ir import Graph, Node, Value, ValueKind
from oarlock._graph.kernel_calls import pending_call
from oarlock._graph.lengths import as_ints
from oarlock._ops.fused import chain
from oarlock._ops.fused import map as general
from oarlock._ops.fused.map_reduce import REDUCTIONS, fused_map_reduce
from oarlock._passes.effects import Effects
from oarlock._passes.operands import suited_arguments
from oarlock._passes.rewriting import Emitter, Rewriter


def fuse_elementwise(graph: Graph) -> bool:
    """Return whether anything was fused."""
    effects, has_changed = Effects(graph), False
    for block in graph.body.with_inner():
        rewriter = Rewriter(block, effects, {})
        for node in reversed(block.nodes):
            if len(node.outputs) == 1 and rewriter.producer(node.output) is node:
                _fuse(rewriter, node)
        has_changed |= rewriter.finish()
    return has_changed


def _fuse(rewriter: Rewriter, root: Node) -> None:
    if root.op.name in REDUCTIONS:
        _fuse_into_reduction(rewriter, root)
    if not _is_stage(root):
        return
    dtype, place = root.output.dtype, root.output.place
    assert place is not None
    has_chain = chosen_backend_has("fused_elementwise", dtype, place)
    is_general = chosen_backend_has("fused_map", dtype, place)
    if not is_general and not (has_chain and _chain_stage(root) is not None):
        return
    members = _gather(rewriter, root, is_general, root)
    if len(members) < 2:
        return
    stages = list(map(_chain_stage, members)) if has_chain else [None]
    emit = Emitter(root)
    if None not in stages and _count_of_tensors(members) <= chain.MOST_OPERANDS:
        _as_chain(members, stages, emit)
        rewriter.replace(members, emit, is_guarded=True)
    elif arguments := _as_map(members, emit):
        emit(general.fused_map, **arguments)
        rewriter.replace(members, emit, is_guarded=True)


def _fuse_into_reduction(rewriter: Rewriter, root: Node) -> None:
    op, dtype, place = root.op, root.output.dtype, root.output.place
    if not isinstance(op, OpInfo) or place is None or len(root.operands) != 1:
        return
    last = rewriter.producer(root.arguments["x"])
    if (
        not chosen_backend_has("fused_map_reduce", dtype, place)
        or last is None
        or not _is_stage(last)
        or last.output.dtype is not dtype
        or not last.output.shape
        or set(rewriter.users(last)) != {root}
        or not rewriter.can_wait(last, root)
    ):
        return
    members, emit = _gather(rewriter, last, True, root), Emitter(root)
    if arguments := _as_map(members, emit):
        attributes = pending_call(op, root.arguments, place).attributes()
        axes, keepdims = list(attributes["axis"]), attributes["keepdims"]
        emit(fused_map_reduce, **arguments, reduction=op.name, axes=axes, keepdims=keepdims)
        rewriter.replace([*members, root], emit, is_guarded=True)


def _is_stage(node: Node) -> bool:
    """Whether it may be one, in whichever of its dtypes it computes."""
    op, output = node.op, node.outputs[0]
    if not isinstance(op, OpInfo) or not op.needs_kernel:
        return False
    dtypes = [output.dtype]
    for value in node.operands:
        if value.kind is ValueKind.TENSOR:
            if value.place != output.place:
                return False
            dtypes.append(value.dtype)
    if any(held_as(dtype, output.place) is not dtype for dtype in dtypes):
        return False  # A program names its dtypes, and these are others when it runs.
    is_plain = not op.attributes or Value not in (type(node.arguments[x]) for x in op.attributes)
    return is_plain and _takes(op, *dtypes)


@lru_cache(maxsize=1024)
def _takes(op: OpInfo, result: DType, *operands: DType) -> bool:
    return (
        bool(operands)
        and all(dtype.kind != "complex" for dtype in (result, *operands))
        and any(general.can_be_stage(op, dtype) for dtype in (result, *operands))
        and (op._raises is None or result.kind == "float")
    )


def _gather(rewriter: Rewriter, root: Node, is_general: bool, until: Node) -> list[Node]:
    """Return the root after the nodes that serve it alone, in an order in which they can run.

    They must all be able to wait for `until`.
    """
    most_tensors = general.MOST_OPERANDS if is_general else chain.MOST_OPERANDS
    shape = root.output.shape or ()
    members, pending, stages = {root: None}, list(root.operands), _stages_for(root)
    tensors = _tensors_read_by(root)  # From outside the group.
    while pending and stages < general.MOST_STAGES:
        node = rewriter.producer(value := pending.pop())
        if (
            node is None
            or node in members
            or not _is_stage(node)
            or not (is_general or _chain_stage(node) is not None)
            # A result that is broadcast would be computed many times.
            or (value.shape != shape and as_ints(value.shape or ()) != as_ints(shape))
            or not members.keys() >= set(rewriter.users(node))
            or not rewriter.can_wait(node, until)
            or (more_stages := stages + _stages_for(node)) > general.MOST_STAGES
            or len(more_tensors := tensors - {value} | _tensors_read_by(node)) > most_tensors
        ):
            continue
        members[node], stages, tensors = None, more_stages, more_tensors
        pending += node.operands
    return list(members)[::-1]


def _tensors_read_by(node: Node) -> set[Value]:
    return {value for value in node.operands if value.shape}


def _stages_for(node: Node) -> int:
    """At most: an operand of another dtype may need a conversion."""
    dtype = node.outputs[0].dtype
    return 1 + len([value for value in node.operands if value.dtype is not dtype])


def _count_of_tensors(members: list[Node]) -> int:
    operands = {value for node in members for value in node.operands if value.shape}
    return len(operands.difference(node.outputs[0] for node in members))


def _registers(operands: list[list[Any]], results: list[Value]) -> dict[Value, int]:
    """Number what the stages take from outside, and then their results."""
    inner = {None, *results}
    outer = dict.fromkeys(value for values in operands for value in values if value not in inner)
    return {value: number for number, value in enumerate([*outer, *results])}


def _as_map(members: list[Node], emit: Emitter) -> dict[str, Any] | None:
    """Return the arguments of `fused_map`, after emitting what those need."""
    calls: list[tuple[OpInfo, dict[str, Any], Value]] = []
    for node in members:
        op, place, suiting = node.op, node.output.place, Emitter(node)
        assert isinstance(op, OpInfo) and place is not None
        call = pending_call(op, node.arguments, place)
        arguments = suited_arguments(node, call, suiting)
        if arguments is None or not general.can_be_stage(op, call.dtype):
            return None
        for part in suiting.nodes:
            if part.op is OPS["astype"]:
                calls.append((OPS["astype"], part.arguments, part.output))
            else:
                emit.nodes.append(part)
        calls.append((op, arguments | call.attributes(), node.output))
    operands = [[arguments[name] for name in op.operands] for op, arguments, _ in calls]
    registers = _registers(operands, [result for *_, result in calls])
    stages = [
        general.Stage(
            op.name,
            result.dtype,
            tuple(map(registers.get, values)),
            () if op is OPS["astype"] else tuple(arguments[name] for name in op.attributes),
        )
        for (op, arguments, result), values in zip(calls, operands, strict=True)
    ]
    if len(stages) > general.MOST_STAGES:
        return None
    given = list(registers)[: -len(stages)]
    return {"operands": given, "program": general.encode(stages), "dtype": stages[-1].dtype}


def _chain_stage(node: Node) -> chain.Stage | None:
    dtype, name = node.output.dtype, node.op.name
    others = [x for x in node.operands if x.dtype is not dtype and x.kind is ValueKind.TENSOR]
    if dtype.kind != "float" or others:
        return None
    if name == "pow":
        exponent = node.arguments["y"]
        is_number = isinstance(exponent, int | float)
        return {2: chain.Stage.SQUARE, 3: chain.Stage.CUBE}.get(exponent) if is_number else None
    if name == "gelu" and node.arguments["approximate"]:
        return chain.Stage.GELU_TANH
    return chain.Stage.__members__.get(name.upper())


def _as_chain(members: list[Node], stages: list[Any], emit: Emitter) -> None:
    scalars: dict[object, Value] = {}

    def tensor(operand: Any) -> Value:
        if type(operand) is Value and operand.kind is ValueKind.TENSOR:
            return operand
        key = operand if type(operand) is Value else repr(operand)  # 0.0 equals -0.0.
        if key not in scalars:
            number = operand.item() if hasattr(operand, "item") else operand
            scalars[key] = emit.scalar(number, members[-1].output.dtype)
        return scalars[key]

    counts = [1 if node.op.name in ("pow", "gelu") else 2 for node in members]
    operands = [
        [tensor(operand) for operand in list(node.arguments.values())[:count]]
        for node, count in zip(members, counts, strict=True)
    ]
    registers = _registers(operands, [node.output for node in members])
    emit(
        chain.fused_elementwise,
        operands=list(registers)[: -len(members)],
        stages=list(map(int, stages)),
        first=[registers[values[0]] for values in operands],
        second=[registers[values[-1]] for values in operands],
    )
