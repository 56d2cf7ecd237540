"""Recording the composed functions whose bodies need values, and so cannot be traced."""

import inspect
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeVar

from oarlock._base import dtypes, grad_mode
from oarlock._base.modes import eagerly
from oarlock._base.places import current_place
from oarlock._declare.shapes import may_equal
from oarlock._interchange.arrays import copy_of
from oarlock._native import Shape, Tensor
from oarlock._ops.creation import assignment, filled, random
from oarlock._ops.elementwise.conversion import clone
from oarlock._ops.nn.sequences import checked_pool_type, sequence_pool
from oarlock._ops.shape import queries
from oarlock._static.program import (
    Node,
    Value,
    append,
    default_main_program,
)
from oarlock._static.variable import ArrayVariable, Variable, merged_shape

Output = TypeVar("Output", bound=Value)


def constant(caller: str, data: object, dtype: Any = None, keeps_offsets: bool = True) -> Variable:
    """Return a Variable that gets a fresh copy of `data`, as it is now, on each run."""
    with eagerly():
        value = copy_of(caller, data.detach() if isinstance(data, Tensor) else data, dtype, None)
    value._lod = getattr(data, "_lod", None) if keeps_offsets else None
    return record("constant", _fresh_copy, {"x": value}, Variable(value.shape, value.dtype))


def _fresh_copy(x: Tensor) -> Any:
    place = current_place()
    return assignment.assign(x) if x.place == place else assignment.moved(x, place)


def record(
    name: str, function: Callable[..., Any], arguments: dict[str, Any], output: Output
) -> Output:
    append(Node(name, function, arguments, [output]))
    return output


def _to_tensor(data: object, dtype: Any, place: Any, stop_gradient: bool) -> Any:
    result: Any
    if isinstance(data, Variable):
        result = clone(data.detach()).astype(dtype or data.dtype, copy=False)  # type: ignore[arg-type]
    else:
        result = constant("to_tensor", data, dtype, keeps_offsets=False)
    if not stop_gradient:
        result.stop_gradient = False
    return result if place is None else result.to(place)


def _shape(x: Variable) -> Variable:
    result = Variable([queries.checked_tensor("shape", x).ndim], dtypes.int64)
    result._known = tuple(x.shape)
    return record("shape", queries.shape, {"x": x}, result)


def _numel(x: Variable) -> Any:
    arguments = {"x": queries.checked_tensor("numel", x)}
    return record("numel", queries.numel, arguments, Variable((), dtypes.int64))


def _draw() -> tuple[Variable, ...]:
    def draw() -> list[Tensor]:
        return [copy_of("draw", number, None, None) for number in random.next_draw()]

    outputs = [Variable((), dtypes.int64), Variable((), dtypes.int64)]
    append(Node("draw", draw, {}, outputs))
    return tuple(outputs)


def _arange(start: Any, stop: Any, step: Any, dtype: Any, device: Any) -> Any:
    bounds = {"start": start, "stop": stop, "step": step}
    if not any(isinstance(item, Value) for item in bounds.values()):
        return inspect.unwrap(filled.arange)(start, stop, step, dtype, device=device)
    is_exact = {_is_whole(name, item) for name, item in bounds.items()} == {True}
    dtype = dtypes.as_dtype((int if is_exact else float) if dtype is None else dtype, "arange")
    arguments = bounds | {"dtype": dtype, "device": device}
    return record("range", filled.arange, arguments, Variable((-1,), dtype))


def _is_whole(name: str, bound: Any) -> bool:
    if bound is None or isinstance(bound, Real):
        return bound is None or isinstance(bound, Integral)
    if not isinstance(bound, Variable) or bound.ndim or bound.dtype.kind == "complex":
        raise TypeError(f"arange: {name} must be a real number or a 0-D Variable, got {bound!r}")
    return bound.dtype.kind != "float"


def _assign(x: Any, output: Any) -> Any:
    x = x if isinstance(x, Value) else constant("assign", x)
    if isinstance(x, ArrayVariable):
        return _assign_array(x, _create_array(x.dtype) if output is None else output)
    if output is not None:
        return _assign_tensor(x, output)
    copy = Variable(x.shape, x.dtype)
    copy._needs_gradient = x._needs_gradient
    return record("assign", assignment.assign, {"x": x}, copy)


def _assign_array(x: ArrayVariable, output: Any) -> Any:
    _require_same_kind(x, output, ArrayVariable)
    _widen_elements("assign", output, x._element)
    return _overwrite(x, output, is_replaced=_is_certain(output))


def _assign_tensor(x: Any, output: Any) -> Any:
    _require_same_kind(x, output, Variable)
    x = x if grad_mode.enabled.get() else x.detach()
    if any(output._storage() is item._storage() for item in output._program._parameters):
        if not may_equal(x.shape, output.shape):
            raise ValueError(f"assign: x must have the shape of parameter {output}, got {x}")
        for axis in (axis for axis, length in enumerate(x.shape) if length < 0):
            lengths = x._lengths()  # Reshaping makes a run refuse another length here.
            x = x.reshape([*lengths[:axis], output.shape[axis], *lengths[axis + 1 :]])
        return _overwrite(x, output, is_replaced=False)
    is_certain = _is_certain(output)
    lengths = x.shape if is_certain else merged_shape("assign", output.shape, x.shape)
    _overwrite(x, output, is_replaced=is_certain)
    output.shape, output._known = lengths, None
    return output


def assign_no_grad(x: object, output: object = None) -> Any:
    with grad_mode.no_grad():
        return assignment.assign(x, output)


def _require_same_kind(x: Value, output: object, kind: type) -> None:
    if not isinstance(output, kind):
        raise TypeError(f"assign: output must be a Variable of the kind of {x}, got {output!r}")


def _is_certain(output: Value) -> bool:
    """After a branch or a loop that assigns to it, the output may still be what it was."""
    return output._block is default_main_program()._open_blocks[-1]


def _overwrite(x: Any, output: Any, is_replaced: bool) -> Any:
    """`is_replaced` is whether nothing of the old output remains, so that its dtype may change."""
    if output.dtype is not x.dtype and not is_replaced:
        raise TypeError(f"assign: here x must keep the dtype of {output}, got {x}")
    name, function = "assign", assignment.assign
    if not grad_mode.enabled.get():
        name, function = "assign_no_grad", assign_no_grad
        # As eagerly, an output that is written in place keeps its own history.
        is_replaced &= output.dtype is not x.dtype or not may_equal(
            getattr(x, "shape", ()), getattr(output, "shape", ())
        )
    append(Node(name, function, {"x": x, "output": output}, [], writes=[output]))
    output.dtype = x.dtype
    output._needs_gradient = x._needs_gradient or (output._needs_gradient and not is_replaced)
    return output


def _widen_elements(caller: str, array: ArrayVariable, shape: Shape | None) -> None:
    if shape is not None:
        array._element = merged_shape(
            caller, shape if array._element is None else array._element, shape
        )


def _checked_array(caller: str, array: object) -> ArrayVariable:
    if not isinstance(array, ArrayVariable):
        raise TypeError(f"{caller}: array must be a tensor array, got {array!r}")
    return array


def _create_array(dtype: Any) -> Any:
    array = ArrayVariable(dtypes.as_dtype(dtype, "create_array"), None)
    return record("create_array", assignment.create_array, {"dtype": array.dtype}, array)


def _array_write(x: Any, i: Any, array: Any) -> Any:
    x = x if isinstance(x, Variable) else constant("array_write", x)
    array = _checked_array("array_write", _create_array(x.dtype) if array is None else array)
    if x.dtype is not array.dtype:
        raise TypeError(f"array_write: x must have the dtype of {array}, got {x}")
    _widen_elements("array_write", array, x.shape)
    arguments = {"x": x, "i": i, "array": array}
    append(Node("array_write", assignment.array_write, arguments, [], writes=[array]))
    array._needs_gradient |= x._needs_gradient
    return array


def _array_read(array: Any, i: Any) -> Any:
    if _checked_array("array_read", array)._element is None:
        raise IndexError(f"array_read: nothing has been written to {array.name}")
    result = Variable(array._element, array.dtype)
    result._needs_gradient = array._needs_gradient
    return record("array_read", assignment.array_read, {"array": array, "i": i}, result)


def _array_length(array: Any) -> Any:
    def length(array: list[Tensor]) -> Tensor:
        return copy_of("array_length", [len(array)], None, None)

    arguments = {"array": _checked_array("array_length", array)}
    return record("array_length", length, arguments, Variable((1,), dtypes.int64))


def _sequence_pool(x: Any, pool_type: object, pad_value: float) -> Variable:
    arguments = {"x": x, "pool_type": checked_pool_type(x, pool_type), "pad_value": pad_value}
    result = Variable((-1, *x.shape[1:]), x.dtype)
    result._needs_gradient = x._needs_gradient
    return record("sequence_pool", sequence_pool, arguments, result)


RECORDERS: dict[Any, Callable[..., Any]] = {
    assignment.to_tensor: _to_tensor,
    assignment.assign: _assign,
    assignment.create_array: _create_array,
    assignment.array_write: _array_write,
    assignment.array_read: _array_read,
    assignment.array_length: _array_length,
    filled.arange: _arange,
    queries.shape: _shape,
    queries.numel: _numel,
    random.next_draw: _draw,
    sequence_pool: _sequence_pool,
}
