"""The nodes that give views, and those that write."""

from collections.abc import Callable
from typing import Any

from oarlock._base.dtypes import bool_
from oarlock._declare.catalog import OpInfo
from oarlock._graph.inference import indexed_shape, infer
from oarlock._graph.intrinsics import IN_PLACE, REBIND
from oarlock._graph.ir import Intrinsic, Node, Value
from oarlock._graph.lengths import Dims
from oarlock._native import Tensor
from oarlock._ops.indexing.advanced import recordable_write, value_for
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock.onnx._export import keys
from oarlock.onnx._export.calls import as_wires, stand_ins
from oarlock.onnx._export.converting import HANDLERS, Converter
from oarlock.onnx._export.intrinsics import as_scalar, written_array
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.memory import Cell, Reference, View
from oarlock.onnx._export.ops.indexing import with_part
from oarlock.onnx._export.wires import (
    Wire,
    expanded,
    lengths_of,
    op,
    permuted,
    reshaped,
    writer,
)

_RESHAPINGS = ("reshape", "expand_dims", "squeeze")


def _handles(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return register


def _bind_view(converter: Converter, value: Value, view: View) -> None:
    converter.references[value] = view
    writer().note_axes(view.read())


@_handles("detach", "on_tape")
def _alias(converter: Converter, node: Node) -> None:
    base = converter.references[node.operands[0]]
    view = View(base, lambda whole: whole, lambda _, part: part, base.is_contiguous)
    converter.references[node.output] = view


@_handles("astype", "real")
def _itself_or_a_copy(converter: Converter, node: Node) -> None:
    x, output = node.operands[0], node.output
    is_same = converter.references[x].cell.wire.dtype is converter.form_of(output)[1]
    if not is_same or node.arguments.get("copy") or x.place != output.place:
        converter.compute(node)
    elif node.is_view:
        _alias(converter, node)
    else:
        converter.references[output] = converter.references[x]


def _without_ones(shape: Dims | None) -> list[Any]:
    return [length for length in shape or () if length != 1]


@_handles(*PERMUTATIONS.split(), *_RESHAPINGS, "flip", "broadcast_to")
def _view(converter: Converter, node: Node) -> None:
    info, base = node.op, converter.references[node.operands[0]]
    assert isinstance(info, OpInfo)
    arguments, form = converter.read(node.arguments), converter.form_of(node.output)
    keeps_axes = _without_ones(arguments["x"].shape) == _without_ones(form[0])
    copy = arguments.get("copy")
    if info.name == "reshape" and (copy or not (copy is False or base.is_contiguous or keeps_axes)):
        converter.compute(node)  # Its strides decide, so a write to either puts the other in doubt.
        return

    def get(whole: Wire) -> Wire:
        return converter.call(info, arguments | {"x": whole}, [form])[0]

    def put(whole: Wire, part: Wire) -> Wire:
        if info.name in PERMUTATIONS.split():
            axes = axes_of(node)
            return permuted(part, sorted(range(len(axes)), key=axes.__getitem__))
        return get(part) if info.name == "flip" else reshaped(part, lengths_of(whole))

    is_writable = info.name != "broadcast_to" or keeps_axes
    is_contiguous = base.is_contiguous and info.name in _RESHAPINGS
    _bind_view(converter, node.output, View(base, get, put if is_writable else None, is_contiguous))


def _part_of(base: Reference, key: Any, shape: Dims | None = None) -> View:
    dims = base.read().dims
    known = indexed_shape(dims, stand_ins(key)) if shape is None else shape
    items = keys.spelled_out(as_wires(key), len(dims))

    def get(whole: Wire) -> Wire:
        return keys.part(whole, items).shaped(known)

    def put(whole: Wire, part: Wire) -> Wire:
        return with_part(whole, items, part)

    return View(base, get, put, base.is_contiguous and keys.is_one_stretch(items))


@_handles("getitem")
def _getitem(converter: Converter, node: Node) -> None:
    base, key = converter.references[node.arguments["x"]], converter.read(node.arguments["key"])
    _bind_view(converter, node.output, _part_of(base, key, converter.form_of(node.output)[0]))


def _write(converter: Converter, target: Reference, wire: Wire) -> None:
    target.write(wire)
    converter.memory.note_write(target.cell)


def _with_advanced_write(x: Tensor, key: Any, value: Any) -> Tensor:
    result = x.clone()
    basic, part = recordable_write(result, key, value_for(x, value), always_basic=True)
    result[basic] = part
    return result


@_handles("setitem")
def _setitem(converter: Converter, node: Node) -> None:
    target = converter.references[node.arguments["x"]]
    x, key, value = converter.read(node.arguments).values()
    items = key if isinstance(key, tuple) else [key]
    if any(isinstance(item, Wire) and (item.ndim or item.dtype is bool_) for item in items):
        (result,) = converter.follow("setitem", _with_advanced_write, [x, key, value], {})
        _write(converter, target, result)
        return
    target, wire = _part_of(target, key), as_scalar(x.dtype, as_wires(value))
    shape = lengths_of(part := target.read())
    if wire.ndim > part.ndim:
        wire = op("Squeeze", wire, list(range(wire.ndim - part.ndim)))
    _write(converter, target, wire if wire.shape == part.shape else expanded(wire, shape))


@_handles(*(item.name for item in IN_PLACE.values()))
def _in_place(converter: Converter, node: Node) -> None:
    info = node.op.computes if isinstance(node.op, Intrinsic) else None
    assert info is not None
    x, value = converter.read(node.arguments).values()
    parameters = info.function._signature.parameters  # type: ignore[attr-defined]
    arguments = {item.name: item.default for item in parameters} | {"x": x, "y": value}
    (result,) = converter.call(info, arguments, infer(info, stand_ins(arguments)))
    _write(converter, converter.references[node.arguments["x"]], result.to(x.dtype))


@_handles("assign", "assign_no_grad", "rebind")
def _assign(converter: Converter, node: Node) -> None:
    """It writes in place, unless the shape or the dtype changes."""
    target = converter.references[node.arguments["output"]]
    new, old = converter.read(node.arguments).values()
    if node.op is not REBIND and (new.shape, new.dtype) == (old.shape, old.dtype):
        _write(converter, target, new)
    elif isinstance(target, Cell):
        converter.memory.note_write(target)
        target.wire, target.doubt = new, None
        target.generation += 1
    else:
        raise Unsupported("to a view, of what may have another shape")


@_handles("array_write")
def _array_write(converter: Converter, node: Node) -> None:
    x, i, array = converter.read(node.arguments).values()
    _write(converter, converter.references[node.arguments["array"]], written_array(array, x, i))
