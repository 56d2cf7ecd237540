"""Recording the composed functions whose bodies need values, and so cannot be traced."""

import inspect
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

from oarlock._base import dtypes, grad_mode
from oarlock._base.modes import eagerly
from oarlock._base.nested import leaves
from oarlock._base.places import HOST, placed_on
from oarlock._graph import intrinsics, lengths
from oarlock._graph.lengths import Dims
from oarlock._interchange.arrays import copy_of
from oarlock._native import Tensor
from oarlock._ops.creation import assignment, filled, random
from oarlock._ops.elementwise.conversion import clone
from oarlock._ops.nn.sequences import checked_pool_type, sequence_pool
from oarlock._ops.shape import queries
from oarlock._ops.shape.arrangement import stack
from oarlock._recording.builder import Symbolic, current_builder
from oarlock._recording.lengths import Length, LengthAsInt, as_length, at_least_zero, is_length
from oarlock._recording.variable import ArrayVariable, Recorded, Variable, new_variable, record


def constant(caller: str, data: Any, dtype: Any = None, keeps_offsets: bool = True) -> Variable:
    """Return a Variable that gets a fresh copy of `data`, as it is now, on each run."""
    with eagerly(), placed_on(HOST):
        value = copy_of(caller, data.detach() if type(data) is Tensor else data, dtype, None)
    value._lod = getattr(data, "_lod", None) if keeps_offsets else None
    return record(intrinsics.CONSTANT, {"x": value}, tuple(value.shape), value.dtype)


def as_recorded(caller: str, data: Any, dtype: Any = None, keeps_offsets: bool = True) -> Any:
    """Return a Variable or a tensor array as it is, and any other data as a Variable."""
    if isinstance(data, Recorded):
        return data
    if is_length(data):
        return filled.full((), data, dtype)
    if isinstance(data, list | tuple) and _holds_lengths(data):
        return stack([as_recorded(caller, item, dtype) for item in data])
    return constant(caller, data, dtype, keeps_offsets)


def _holds_lengths(data: Any) -> bool:
    return bool(leaves(data, (Length, LengthAsInt)))


def merged_shape(caller: str, first: Dims, second: Dims) -> Dims:
    """Return the shape of a value that may be either."""
    if len(first) != len(second):
        raise ValueError(f"{caller}: the shapes must have one rank, got {first} and {second}")
    return tuple(a if a == b else lengths.symbol() for a, b in zip(first, second, strict=True))


def opened(shape: Sequence[int]) -> Dims:
    """Return a shape with a new open length for each -1."""
    return tuple(lengths.symbol() if length < 0 else length for length in shape)


def item(x: Any) -> Any:
    """Return the number in a 0-D tensor. For a Variable that is a Length, which each run reads."""
    if not isinstance(x, Variable):
        return intrinsics.ITEM.run(x)  # type: ignore[misc]
    if x.ndim or x.dtype.kind == "complex":
        raise TypeError(f"item: x must be a real 0-D tensor, got {x}")
    builder = current_builder()
    dtype = {"bool": dtypes.bool_, "float": dtypes.float64}.get(x.dtype.kind, dtypes.int64)
    form = lengths.unknown() if dtype is dtypes.int64 else None
    number = Length(builder, builder.block, intrinsics.ITEM, {"x": x}, dtype, form)
    number._as_value()  # Now, since `x` may be written to later.
    return number


def assume(pred: Any, message: str) -> None:
    """Make a run raise unless a comparison of lengths, or a tensor of one bool, is true."""
    if not (is_length(pred) or type(pred) is bool):
        intrinsics.require_predicate("assume", pred)
    current_builder().append(intrinsics.ASSUME, {"pred": pred, "message": str(message)})


def _to_tensor(data: object, dtype: Any, place: Any, stop_gradient: bool) -> Any:
    result: Any
    if isinstance(data, Variable):
        result = clone(data.detach()).astype(dtype or data.dtype, copy=False)  # type: ignore[arg-type]
    else:
        result = as_recorded("to_tensor", data, dtype, keeps_offsets=False)
    if not stop_gradient:
        result.stop_gradient = False
    return result if place is None else result.to(place)


def _shape(x: Variable) -> Variable:
    rank = queries.checked_tensor("shape", x).ndim
    result = record(intrinsics.SHAPE, {"x": x}, (rank,), dtypes.int64)
    result._value.elements = lengths.as_ints(x._dims)
    return result


def _numel(x: Variable) -> Any:
    return record(intrinsics.NUMEL, {"x": queries.checked_tensor("numel", x)}, (), dtypes.int64)


def _draw() -> tuple[Variable, ...]:
    outputs = new_variable((), dtypes.int64), new_variable((), dtypes.int64)
    current_builder().append(intrinsics.DRAW, {}, [item._value for item in outputs])
    return outputs


def _arange(start: Any, stop: Any, step: Any, dtype: Any, device: Any) -> Any:
    bounds = {"start": start, "stop": stop, "step": step}
    if not leaves(bounds, Symbolic):
        return inspect.unwrap(filled.arange)(start, stop, step, dtype, device=device)
    is_exact = {_is_whole(name, item) for name, item in bounds.items()} == {True}
    dtype = dtypes.as_dtype((int if is_exact else float) if dtype is None else dtype, "arange")
    first, end = (0, start) if stop is None else (start, stop)
    is_steady = type(first) is int and type(step) is int and step > 0 and abs(first) < 2**62
    if (
        is_exact
        and is_steady
        and is_length(end)
        and (dtype is dtypes.int64 or dtype.kind == "float")
    ):
        count = at_least_zero((as_length(end) + (step - 1 - first)) // step)
        number = int if dtype is dtypes.int64 else float
        return filled._arange(number(first), number(step), count, dtype, device=device)
    arguments = bounds | {"dtype": dtype, "device": device}
    return record(intrinsics.RANGE, arguments, (lengths.symbol(),), dtype)


def _is_whole(name: str, bound: Any) -> bool:
    if bound is None or isinstance(bound, Real):
        return bound is None or isinstance(bound, Integral)
    if not isinstance(bound, Variable) or bound.ndim or bound.dtype.kind == "complex":
        raise TypeError(f"arange: {name} must be a real number or a 0-D Variable, got {bound!r}")
    return bound.dtype.kind != "float"


def _assign(x: Any, output: Any) -> Any:
    x = as_recorded("assign", x)
    if isinstance(x, ArrayVariable):
        return _assign_array(x, _create_array(x.dtype) if output is None else output)
    if output is not None:
        return _assign_tensor(x, output)
    return record(intrinsics.COPY, {"x": x}, x._dims, x.dtype, x._value.needs_gradient)


def _assign_array(x: ArrayVariable, output: Any) -> Any:
    _require_same_kind(x, output, ArrayVariable)
    _widen_elements("assign", output, x._element)
    return _overwrite(x, output, is_replaced=_is_certain(output))


def _assign_tensor(x: Any, output: Any) -> Any:
    _require_same_kind(x, output, Variable)
    x = x if grad_mode.enabled.get() else x.detach()
    if current_builder().is_parameter(output._value):
        if not lengths.may_equal(x._dims, output._dims):
            raise ValueError(f"assign: x must have the shape of parameter {output}, got {x}")
        for axis in (axis for axis, length in enumerate(x._dims) if not isinstance(length, int)):
            # Reshaping makes a run refuse another length here.
            x = x.reshape([*x.shape[:axis], output.shape[axis], *x.shape[axis + 1 :]])
        return _overwrite(x, output, is_replaced=False)
    is_certain = _is_certain(output)
    shape = x._dims if is_certain else merged_shape("assign", output._dims, x._dims)
    value = output._value
    if (shape, x.dtype) != (value.shape, value.dtype):
        output._settle_lengths()
        output._shapes = {}
        value.as_made = value.as_made or (value.shape, value.dtype)
    _overwrite(x, output, is_replaced=is_certain)
    value.shape, value.elements = shape, None
    return output


def _require_same_kind(x: Recorded, output: object, kind: type) -> None:
    if not isinstance(output, kind):
        raise TypeError(f"assign: output must be a Variable of the kind of {x}, got {output!r}")


def _is_certain(output: Recorded) -> bool:
    """After a branch or a loop that assigns to it, the output may still be what it was."""
    return output._block is current_builder().block


def _overwrite(x: Recorded, output: Recorded, is_replaced: bool) -> Any:
    """`is_replaced` is whether nothing of the old output remains, so that its dtype may change."""
    if output.dtype is not x.dtype and not is_replaced:
        raise TypeError(f"assign: here x must keep the dtype of {output}, got {x}")
    op, source, target = intrinsics.ASSIGN, x._value, output._value
    if not grad_mode.enabled.get():
        op = intrinsics.ASSIGN_NO_GRAD
        # As eagerly, an output that is written in place keeps its own history.
        fits = lengths.may_equal(source.shape or (), target.shape or ())
        is_replaced &= target.dtype is not source.dtype or not fits
    current_builder().append(op, {"x": x, "output": output})
    target.dtype = source.dtype
    target.needs_gradient = source.needs_gradient or (target.needs_gradient and not is_replaced)
    return output


def _widen_elements(caller: str, array: ArrayVariable, shape: tuple[int, ...] | None) -> None:
    if shape is not None:
        before = shape if array._element is None else array._element
        array._element = lengths.as_ints(merged_shape(caller, before, shape))


def _checked_array(caller: str, array: object) -> ArrayVariable:
    if not isinstance(array, ArrayVariable):
        raise TypeError(f"{caller}: array must be a tensor array, got {array!r}")
    return array


def _create_array(dtype: Any) -> Any:
    array = ArrayVariable(dtypes.as_dtype(dtype, "create_array"), None)
    current_builder().append(intrinsics.CREATE_ARRAY, {"dtype": array.dtype}, [array._value])
    return array


def _array_write(x: Any, i: Any, array: Any) -> Any:
    x = as_recorded("array_write", x)
    array = _checked_array("array_write", _create_array(x.dtype) if array is None else array)
    if not isinstance(x, Variable) or x.dtype is not array.dtype:
        raise TypeError(f"array_write: x must have the dtype of {array}, got {x}")
    _widen_elements("array_write", array, lengths.as_ints(x._dims))
    arguments = {"x": x, "i": _position("array_write", i), "array": array}
    current_builder().append(intrinsics.ARRAY_WRITE, arguments)
    array._value.needs_gradient |= x._value.needs_gradient
    array._value.place = x._value.place
    return array


def _array_read(array: Any, i: Any) -> Any:
    if _checked_array("array_read", array)._element is None:
        raise IndexError(f"array_read: nothing has been written to {array.name}")
    arguments = {"array": array, "i": _position("array_read", i)}
    shape, needs_gradient = opened(array._element), array._value.needs_gradient
    return record(intrinsics.ARRAY_READ, arguments, shape, array.dtype, needs_gradient)


def _position(caller: str, i: Any) -> Any:
    return constant(caller, i) if type(i) is Tensor else i


def _array_length(array: Any) -> Any:
    arguments = {"array": _checked_array("array_length", array)}
    return record(intrinsics.ARRAY_LENGTH, arguments, (1,), dtypes.int64)


def array_stack(array: Any, shape: Sequence[int], dtype: Any) -> Any:
    """Return the tensors of an array along a new first axis. With none, each would have `shape`."""
    if isinstance(array, list):
        return intrinsics.ARRAY_STACK.run(array, shape, dtype)  # type: ignore[misc]
    element = _checked_array("array_stack", array)._element
    if dtypes.as_dtype(dtype, "array_stack") is not array.dtype:
        raise TypeError(f"array_stack: dtype must be that of {array}, got {dtype}")
    dims = merged_shape("array_stack", opened(shape if element is None else element), tuple(shape))
    arguments = {"array": array, "shape": list(shape), "dtype": array.dtype}
    needs_gradient = array._value.needs_gradient
    return record(
        intrinsics.ARRAY_STACK, arguments, (lengths.symbol(), *dims), array.dtype, needs_gradient
    )


def _sequence_pool(x: Any, pool_type: object, pad_value: float) -> Variable:
    arguments = {"x": x, "pool_type": checked_pool_type(x, pool_type), "pad_value": pad_value}
    shape = (lengths.symbol(), *x._dims[1:])
    return record(intrinsics.SEQUENCE_POOL, arguments, shape, x.dtype, x._value.needs_gradient)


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
