"""A call of an op as its rule gets it: promoted, checked, and with plain attributes."""

import operator
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._base.dtypes import DType, int64, uint64
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import HOST
from oarlock._declare.catalog import OpInfo
from oarlock._graph import lengths
from oarlock._graph.ir import Value, ValueKind
from oarlock._graph.kernel_calls import pending_call
from oarlock._native import Tensor
from oarlock._passes.lowering import FLATTENING_RULES
from oarlock.onnx._export.ops.logic import converted
from oarlock.onnx._export.wires import Wire, constant, flattened, op, scalar, swapped


class HostNumber(NamedTuple):
    """Among arguments, a number that is computed on the host. It promotes as Python's do."""

    wire: Wire
    form: lengths.Dim | None


class Call(NamedTuple):
    operands: list[Any]
    attributes: dict[str, Any]
    dtype: DType
    is_flattened: bool  # Whether it takes a vector in place of a call with no axis, or no axes.


def stand_in(item: Wire | HostNumber) -> Value:
    if isinstance(item, Wire):
        return Value(item.shape, item.dtype, HOST)
    value = Value(None, item.wire.dtype, kind=ValueKind.NUMBER)
    value.form = item.form
    return value


def stand_ins(arguments: Any) -> Any:
    return mapped(arguments, (Wire, HostNumber), stand_in)


def as_wires(arguments: Any) -> Any:
    return mapped(arguments, (Wire, HostNumber), lambda x: x if isinstance(x, Wire) else x.wire)


def literal(number: Any, dtype: DType) -> Wire:
    """Return a Python number as an op would read it."""
    return constant(_native.scalar(number, dtype, HOST._device).numpy(), dtype)


def prepared(info: OpInfo, arguments: dict[str, Any]) -> Call:
    if info.name == "matmul":
        arguments = _without_flags(**arguments)
    call = pending_call(info, stand_ins(arguments), HOST)
    as_read, operands = call.arguments(), list[Any]()
    is_widened = info._shape_rule == "comparison" and call.dtype.kind in ("int", "uint")
    is_widened &= HostNumber in map(type, arguments.values())  # It may not fit the other's dtype.
    for name, wanted in zip(info.operands, call.operands(), strict=True):
        given = as_wires(arguments[name])
        if isinstance(wanted, list):
            operands.append([_as(x, y.dtype) for x, y in zip(given, wanted, strict=True)])
        elif wanted is None:
            operands.append(None)
        elif isinstance(given, Wire):
            operands.append(_as(given, wanted.dtype, is_widened))
        elif isinstance(read := as_read[name], Tensor):
            operands.append(constant(read.numpy()).to(wanted.dtype))
        else:
            operands.append(literal(read, wanted.dtype))
    attributes = call.attributes()
    for name, read in attributes.items():
        if leaves(given := as_wires(arguments[name]), Wire):
            attributes[name] = _entries(given) if isinstance(read, tuple) else given
    is_flattened = info._shape_rule in FLATTENING_RULES and (
        arguments["axis"] is None or (isinstance(operands[0], Wire) and not operands[0].ndim)
    )
    if is_flattened:
        operands[0], attributes["axis"] = mapped(operands[0], Wire, flattened), 0
    return Call(operands, attributes, call.dtype, is_flattened)


def _without_flags(x: Wire, y: Wire, transpose_x: bool, transpose_y: bool) -> dict[str, Any]:
    x = swapped(x) if transpose_x and x.ndim > 1 else x
    y = swapped(y) if transpose_y and y.ndim > 1 else y
    return {"x": x, "y": y, "transpose_x": False, "transpose_y": False}


def _as(x: Wire, dtype: DType, is_widened: bool = False) -> Wire:
    if is_widened and dtype is not uint64:
        return x.to(int64)
    if dtype is int64 and x.dtype is uint64:  # An index, which must not wrap.
        return op("Where", x > 2**62, 2**62, x).to(int64).shaped(x.dims)
    return converted(x, dtype=dtype).shaped(x.dims) if dtype is not x.dtype else x


def _entries(given: Any) -> tuple[Any, ...]:
    """Return a shape as ints and 0-D wires."""
    if isinstance(given, Wire) and given.ndim == 1:
        count: Any = given.dims[0]
        return tuple(scalar(op("Gather", given, scalar(i)), int64) for i in range(count))
    items = given if isinstance(given, list | tuple) else [given]
    return tuple(
        scalar(op("Squeeze", item) if item.ndim else item, int64)
        if isinstance(item, Wire)
        else operator.index(item)
        for item in items
    )
