"""Recording a call in place of running it. The runtime sends every call here in static mode."""

from dataclasses import replace
from typing import Any

from oarlock import _native
from oarlock._autograd.tape import carries_gradient
from oarlock._base.modes import active_trace, eagerly
from oarlock._base.places import current_place, placed_on
from oarlock._declare.catalog import OPS
from oarlock._declare.parameters import OpParameter, ParameterKind
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation import assignment
from oarlock._static.gradients import differentiated_operands
from oarlock._static.intrinsics import RECORDERS, constant
from oarlock._static.program import (
    Node,
    Value,
    append,
    captured,
    default_main_program,
    substituted,
    values_in,
)
from oarlock._static.variable import Variable


def record_call(op: Any, values: list[Any]) -> Any:
    if active_trace() is None:
        return _record(op, values)
    values = captured(values)
    # As eagerly, what a composed function creates goes to the place of its operands.
    first = next(values_in(values), None)
    with placed_on(first._place if first is not None else current_place()):
        return _record(op, values)


def _record(op: Any, values: list[Any]) -> Any:
    parameters = op._signature.parameters
    arguments = {item.name: value for item, value in zip(parameters, values, strict=True)}
    if (
        op is not assignment.to_tensor
        and _has_tensor(values)
        and next(values_in(values), None) is None
    ):
        with eagerly():
            return op(**arguments)
    if op in RECORDERS:
        return RECORDERS[op](**arguments)
    if OPS.get(op.__name__) is None or OPS[op.__name__].function is not op:
        if arguments.get("training") and active_trace() is None:
            return _record_training(op, arguments)
        return _record_parts(op, arguments)
    return _record_op(op, [(item, _recordable(item, arguments[item.name])) for item in parameters])


def _record_parts(composed: Any, arguments: dict[str, Any]) -> Any:
    items, count = list(arguments.items()), composed._signature.positional_count
    return composed.__wrapped__(*[value for _, value in items[:count]], **dict(items[count:]))


def _record_training(composed: Any, arguments: dict[str, Any]) -> Any:
    """Record a call such as `dropout`, and beside it the same call without `training`."""
    nodes = default_main_program()._open_blocks[-1].nodes
    start = len(nodes)
    result = _record_parts(composed, arguments)
    if (end := len(nodes)) > start:
        other = _record_parts(composed, arguments | {"training": False})
        if len(nodes) == end or list(map(id, nodes[-1].outputs)) != [id(other)]:
            other[...]  # A node to stand for the result.
        *earlier, last = nodes[end:]
        del nodes[end:]
        for node in nodes[start:]:
            node.in_inference = []
        nodes[-1].in_inference = [*earlier, replace(last, outputs=[result])]
    return result


def _has_tensor(argument: object) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(_has_tensor, argument))
    return isinstance(argument, Tensor)


def _recordable(parameter: OpParameter, value: Any) -> Any:
    """Return an argument that nothing outside the program can change."""
    if parameter.kind is ParameterKind.TENSOR_LIST and isinstance(value, list | tuple):
        return [_recordable(parameter._replace(kind=ParameterKind.TENSOR), item) for item in value]
    if hasattr(value, "__dlpack__"):
        return constant(parameter.name, value) if parameter.is_operand else value.tolist()
    return substituted(value, lambda item: item)


def _record_op(op: Any, arguments: list[tuple[OpParameter, Any]]) -> Any:
    name = op.__name__
    with eagerly():
        inferred = _native.infer(op, tuple(_for_inference(name, *pair) for pair in arguments))
    results = [Variable([max(size, -1) for size in lengths], dtype) for lengths, dtype in inferred]
    named = {parameter.name: value for parameter, value in arguments}
    is_tracked = any(item._needs_gradient for item in differentiated_operands(name, named))
    for result in results:
        result._needs_gradient = is_tracked and carries_gradient(result.dtype)
    append(Node(name, op, named, results))
    if OPS[name].results:
        return op._signature.results_type(*results)
    (result,) = results
    first = arguments[0][1]
    if isinstance(first, Variable) and (not OPS[name].needs_kernel or named.get("copy") is False):
        result._may_share_with(first)
    return result


def _for_inference(caller: str, parameter: OpParameter, value: Any) -> Any:
    if parameter.is_operand:
        return substituted(value, lambda item: _placeholder(caller, parameter, item))
    if next(values_in(value), None) is None:
        return value
    if parameter.name != "shape":
        raise TypeError(f"{caller}: {parameter.name} must be known while building, got a Variable")
    if isinstance(value, Variable) and value.ndim == 1:
        if value.shape[0] < 0:
            raise ValueError(f"{caller}: a shape must have a known number of entries, got {value}")
        return _lengths_in(caller, value, value.shape[0])
    entries = value if isinstance(value, list | tuple) else [value]
    return [
        _lengths_in(caller, item, 1)[0] if isinstance(item, Value) else item for item in entries
    ]


def _placeholder(caller: str, parameter: OpParameter, value: Value) -> Tensor:
    if not isinstance(value, Variable):
        raise TypeError(f"{caller}: {parameter.name} must be a tensor, got a tensor array")
    return _native.placeholder([UNKNOWN if size < 0 else size for size in value.shape], value.dtype)


def _lengths_in(caller: str, value: Value, count: int) -> list[int]:
    if not isinstance(value, Variable) or value.dtype.kind not in ("int", "uint") or value.ndim > 1:
        raise TypeError(
            f"{caller}: shape must be a vector of integers or a list of them, got {value}"
        )
    if count == 1 and value.shape not in ((), (1,), (-1,)):
        raise ValueError(f"{caller}: each entry of shape must be one number, got {value}")
    return [UNKNOWN if size < 0 else size for size in value._known or [-1] * count]
