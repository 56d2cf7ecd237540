"""The intrinsics that compute: lengths, arithmetic on them, and tensor arrays.

Each takes the output's dtype, and then the node's arguments with wires for values.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from oarlock._base.dtypes import DType, bool_, float64, int64
from oarlock._native import Tensor
from oarlock.onnx._dtypes import ELEMENT_TYPES
from oarlock.onnx._export.bodies import branch
from oarlock.onnx._export.calls import literal
from oarlock.onnx._export.ops.creation import arange, zeros
from oarlock.onnx._export.ops.logic import converted
from oarlock.onnx._export.rules import RULES
from oarlock.onnx._export.wires import (
    Wire,
    constant,
    joined,
    length_of,
    lengths_of,
    node,
    op,
    product,
    reshaped,
    scalar,
    vector,
    writer,
)

# These change no element: they check, or they concern gradients or sequence offsets.
DROPPED = ("check", "stop_gradient", "need_gradient", "set_lod")
_MOST_INLINE_BYTES = 1024  # A larger constant is an initializer, which may be stored outside.
_OPS_OF_NUMBERS = {
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "max": "maximum",
}


def _constant(dtype: DType, x: Tensor) -> Wire:
    if dtype.kind == "complex":
        return joined(*(_constant(half.dtype, half) for half in (x.real(), x.imag())))
    if x.size * dtype.itemsize <= _MOST_INLINE_BYTES:
        return constant(x.detach().numpy().copy(), dtype)
    writer().initializers[name := writer().fresh_name("constant")] = x
    return Wire(name, dtype)


def as_scalar(dtype: DType, value: Any, *_: object) -> Wire:
    if isinstance(value, Wire):
        return converted(value, dtype=dtype).shaped(value.dims)
    return literal(value, dtype)


def _arithmetic(dtype: DType, name: str, operands: list[Any]) -> Wire:
    kinds = {scalar(item).dtype for item in operands}
    common = float64 if float64 in (dtype, *kinds) else int64
    if name in ("and", "or", "xor") and dtype is bool_:
        common = bool_
    wires = [scalar(item, common) for item in operands]
    if name == "floordiv" and common is int64:
        return operator.floordiv(*wires)  # type: ignore[no-any-return]
    return RULES[_OPS_OF_NUMBERS.get(name, name)].write(*wires)  # type: ignore[no-any-return]


def _range(dtype: DType, start: Any, stop: Any, step: Any, *_: object) -> Wire:
    bounds = list(map(scalar, (0, start, step) if stop is None else (start, stop, step)))
    common = float64 if any(item.dtype.kind == "float" for item in bounds) else int64
    start, stop, step = (item.to(common) for item in bounds)
    count = -((start - stop) // step) if common is int64 else op("Ceil", (stop - start) / step)
    return arange(start=start, step=step, num=op("Max", count.to(int64), 0), dtype=dtype)


def _on_array(name: str, array: Wire, *others: Wire) -> Wire:
    return Wire(node(name, [array, *others])[0], array.dtype, is_sequence=True)


def _position(i: Wire) -> Wire:
    return reshaped(i, []).to(int64)


def written_array(array: Wire, x: Wire, i: Wire) -> Wire:
    position = _position(i)
    (rest,) = branch(
        position < op("SequenceLength", array),
        lambda: [_on_array("SequenceErase", array, position)],
        lambda: [array],
    )
    return _on_array("SequenceInsert", rest, x, position)


def _array_stack(dtype: DType, array: Wire, shape: Sequence[Any], *_: object) -> Wire:
    return branch(
        op("SequenceLength", array) > 0,
        lambda: [Wire(node("ConcatFromSequence", [array], axis=0, new_axis=1)[0], dtype)],
        lambda: [zeros(shape=[0, *shape], dtype=dtype)],
    )[0]


COMPUTING: dict[str, Callable[..., Wire]] = {
    "constant": _constant,
    "length": lambda _, x, axis: scalar(length_of(x, axis)),
    "arithmetic": _arithmetic,
    "item": lambda _, x: reshaped(x, []) if x.ndim else x,
    "scalar": as_scalar,
    "shape": lambda _, x: vector(lengths_of(x)),
    "numel": lambda _, x: scalar(product(lengths_of(x))),
    "range": _range,
    "copy": lambda _, x: x,
    "create_array": lambda dtype, _: Wire(
        node("SequenceEmpty", [], dtype=ELEMENT_TYPES[dtype])[0], dtype
    ),
    "array_read": lambda dtype, array, i: Wire(node("SequenceAt", [array, _position(i)])[0], dtype),
    "array_length": lambda _, array: reshaped(op("SequenceLength", array), [1]),
    "array_stack": _array_stack,
}
