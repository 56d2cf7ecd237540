"""The one spelling in which a compiler gets each call. docs/compilers.md describes it."""

import operator
from typing import Any

from oarlock._base.dtypes import int64
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import HOST, held_as
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._declare.parameters import ParameterKind
from oarlock._graph import intrinsics, lengths
from oarlock._graph.inference import expanded_key
from oarlock._graph.ir import Intrinsic, Node, Value, ValueKind
from oarlock._graph.kernel_calls import pending_call
from oarlock._native import Tensor
from oarlock._ops.shape.views import reshape
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock._passes.lowering import FLATTENING_RULES
from oarlock._passes.operands import suited_arguments
from oarlock._passes.rewriting import Emitter


def _entry(x: Tensor, index: int) -> int:
    entries = x.tolist() if x.ndim else [x.item()]
    return entries[index]  # type: ignore[no-any-return]


# An entry of a shape that was computed as a tensor, as a number.
ENTRY = intrinsics.declare("entry", "x index", _entry, is_pure=True)


def canonical(node: Node) -> list[Node] | None:
    """Return nodes that give a node's outputs, or None if only the runtime can make its call.

    The outputs keep their producer, so that the graph stays as it is.
    """
    try:
        return _canonical(node)
    finally:
        for output in node.outputs:
            output.producer = node


def _canonical(node: Node) -> list[Node] | None:
    op = node.op
    if op is intrinsics.GETITEM:
        key = _full_key(*node.arguments.values())
        arguments = node.arguments | {"key": key}
        return None if key is None else [Node(op, arguments, node.outputs, node.location)]
    assert isinstance(op, OpInfo)
    if op.name in PERMUTATIONS.split():
        arguments = {"x": node.operands[0], "axes": tuple(axes_of(node))}
        return [Node(OPS["permute_dims"], arguments, node.outputs, node.location)]
    emit, call = Emitter(node), pending_call(op, node.arguments, HOST)
    if op is OPS["astype"]:
        suited: dict[str, Any] | None = node.arguments | {"dtype": node.output.dtype, "copy": True}
    else:
        suited = suited_arguments(node, call, emit)
    if suited is None:
        return None
    if same := {item.output: item.operands[0] for item in emit.nodes if _changes_nothing(item)}:
        emit.nodes = [item for item in emit.nodes if item.output not in same]
        suited |= mapped(suited, Value, lambda value: same.get(value, value))
    for name, as_read in call.arguments().items():
        if name not in op.operands and op is not OPS["astype"]:
            given = node.arguments[name]
            suited[name] = _numbers(op, name, given, emit) if leaves(given, Value) else as_read
    arguments = suited | ({"device": None} if "device" in suited else {})
    if op._shape_rule in FLATTENING_RULES and _flattens(node):
        return _flattened(node, arguments, emit)
    arguments |= _spelled_out(node, arguments)
    return [*emit.nodes, Node(op, arguments, node.outputs, node.location)]


def _changes_nothing(node: Node) -> bool:
    """As a conversion from int32 to int64 does on a device with 32-bit indices."""
    is_cast = node.op is OPS["astype"]
    return is_cast and held_as(node.output.dtype, node.output.place) is node.operands[0].dtype


def _numbers(op: OpInfo, name: str, given: Any, emit: Emitter) -> Any:
    """Return an attribute that a run computes, with numbers in place of tensors."""

    def entries(item: Any) -> list[Any]:
        if type(item) is not Value:
            return [operator.index(item)]
        if item.kind is ValueKind.NUMBER:
            return [item]
        (count,) = item.shape if item is given and item.shape else (1,)
        assert isinstance(count, int)
        return [entry(item, index) for index in range(count)]

    def entry(x: Value, index: int) -> Value:
        number = Value(None, int64, kind=ValueKind.NUMBER)
        number.form = lengths.unknown()
        return emit.node(ENTRY, {"x": x, "index": index}, number)

    if op._gradient.kinds[name] not in (ParameterKind.INTS, ParameterKind.AXES):
        return given
    items = given if isinstance(given, list | tuple) else [given]
    return tuple(number for item in items for number in entries(item))


def _flattens(node: Node) -> bool:
    first = next(iter(node.arguments.values()))
    return node.arguments["axis"] is None or (type(first) is Value and first.shape == ())


def _flattened(node: Node, arguments: dict[str, Any], emit: Emitter) -> list[Node] | None:
    assert isinstance(node.op, OpInfo)
    name, output = node.op.operands[0], node.output

    def vector(x: Value) -> Value:
        return x if len(x.shape or ()) == 1 else emit(reshape, x=x, shape=(-1,))

    arguments |= {name: mapped(arguments[name], Value, vector), "axis": 0}
    result = emit(node.op.function, **arguments)
    if len(result.shape or ()) != len(output.shape or ()):
        if not output.is_known:
            return None
        emit(reshape, x=result, shape=output.shape)
    emit.nodes[-1].outputs = [output]
    return emit.nodes


def _spelled_out(node: Node, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that a view leaves to be worked out, as far as that can be done."""
    name, shape = node.op.name, node.outputs[0].shape or ()
    if name in ("reshape", "broadcast_to"):
        is_exact = lengths.are_known(shape) and 0 not in shape  # To `reshape`, 0 is no length.
        return ({"shape": shape} if is_exact else {}) | (
            {"copy": None} if name == "reshape" else {}
        )
    if name in ("flip", "squeeze") and arguments["axis"] is None:
        axes = enumerate(arguments["x"].shape)
        return {"axis": tuple(axis for axis, length in axes if name == "flip" or length == 1)}
    return {}


def _full_key(x: Value, key: Any) -> tuple[Any, ...] | None:
    """Return a key with an entry for each axis, or None if it holds a tensor."""
    if any(item.kind is not ValueKind.NUMBER for item in leaves(key, Value)):
        return None
    shape = x.shape or ()
    items, remaining = expanded_key(key, len(shape)), iter(shape)
    return tuple(None if item is None else _index(item, next(remaining)) for item in items)


def _index(item: Any, length: lengths.Dim) -> Any:
    def plain(bound: Any) -> Any:
        return bound if bound is None or type(bound) is Value else operator.index(bound)

    is_slice = type(item) is slice
    item = slice(*map(plain, (item.start, item.stop, item.step))) if is_slice else plain(item)
    if not isinstance(length, int) or leaves(item, Value):
        return item
    selected = range(length)[item]
    if isinstance(selected, int):
        return selected
    selected = selected or range(0)
    return slice(selected.start, None if selected.stop < 0 else selected.stop, selected.step)


def is_call(node: Node) -> bool:
    """Whether a compiler sees it. The core works out the rest of a part's nodes itself."""
    return not isinstance(node.op, Intrinsic) or node.op is intrinsics.GETITEM
