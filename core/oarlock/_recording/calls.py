"""Recording a call in place of running it. The runtime sends every call here meanwhile."""

from collections.abc import Mapping
from typing import Any

from oarlock._autograd.tape import carries_gradient
from oarlock._base.dtypes import as_dtype
from oarlock._base.modes import eagerly
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import as_place, placed_on
from oarlock._declare.catalog import FUNCTION_OPS, OPS, OpInfo
from oarlock._declare.parameters import OpParameter, ParameterKind
from oarlock._graph.inference import infer
from oarlock._graph.intrinsics import DRAW
from oarlock._graph.ir import Node, Value, ValueKind
from oarlock._native import Tensor
from oarlock._ops.creation import assignment
from oarlock._ops.elementwise.conversion import astype
from oarlock._ops.nn.whole_functions import DRAWN, WHOLE_FUNCTIONS
from oarlock._ops.shape.queries import is_tensor
from oarlock._recording.builder import Builder, Symbolic, current_builder
from oarlock._recording.intrinsics import RECORDERS, as_recorded, constant
from oarlock._recording.lengths import LengthAsInt, as_length, is_length
from oarlock._recording.variable import Variable, captured, new_variable

_TENSORS_ALONE = (ParameterKind.TENSOR, ParameterKind.CONDITION)


def record_call(op: Any, given: list[Any]) -> Any:
    builder = current_builder()
    if not builder.is_trace:
        return _record_call(builder, op, given)
    if op is astype and _changes_nothing(*given):
        return given[0]
    values = captured(given)
    result = _record_call(builder, op, values)
    # As eagerly, a function that returns its operand returns the very tensor.
    return next((x for x, value in zip(given, values, strict=True) if value is result), result)


def _changes_nothing(x: Any, dtype: Any, copy: Any, device: Any) -> bool:
    if copy is not False or not is_tensor(x) or as_dtype(dtype, "astype") is not x.dtype:
        return False
    return device is None or as_place(device) == x.place


def _record_call(builder: Builder, op: Any, values: list[Any]) -> Any:
    found = leaves(values, (Symbolic, Tensor))
    if found and op is not assignment.to_tensor and all(type(item) is Tensor for item in found):
        with eagerly():
            return call_with(op, op, values)
    parameters = op._signature.parameters
    if any(map(is_length, found)):
        values = list(map(_with_lengths, parameters, mapped(values, LengthAsInt, as_length)))
    info = OPS.get(op.__name__) or FUNCTION_OPS.get(op.__name__)
    if info is not None and info.function is op:
        return _record_op(builder, info, list(map(_recordable, parameters, values)))
    first = next((item for item in found if isinstance(item, Variable)), None)
    if first is None or not builder.is_trace:
        return _record_composed(builder, op, values)
    # As eagerly, what a composed function creates goes to the place of its operands.
    with placed_on(first.place):
        return _record_composed(builder, op, values)


def record_index(tensor: Tensor, key: Any) -> Variable | None:
    """In a program, return `tensor[key]` if the key holds a Variable or an open length."""
    return constant("getitem", tensor)[key] if leaves(key, Symbolic) else None


def differentiated_operands(op: OpInfo, arguments: Mapping[str, Any]) -> list[Value]:
    """Return the values to which a call of an op passes its gradient."""
    return leaves([arguments[rule.name] for rule in op._gradient.operands], Value)


def call_with(function: Any, op: Any, values: list[Any]) -> Any:
    parameters, count = op._signature.parameters, op._signature.positional_count
    names = [item.name for item in parameters[count:]]
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))


def _with_lengths(parameter: OpParameter, value: Any) -> Any:
    """Where an op takes no Python number, an open length becomes a tensor."""
    if parameter.kind is ParameterKind.TENSOR_LIST and isinstance(value, list | tuple):
        return [item._as_tensor() if is_length(item) else item for item in value]
    if is_length(value):
        return value._as_tensor() if parameter.kind in _TENSORS_ALONE else value
    is_list = parameter.kind is ParameterKind.INDICES and isinstance(value, list | tuple)
    return as_recorded(parameter.name, value) if is_list and leaves(value, Symbolic) else value


def _record_composed(builder: Builder, op: Any, values: list[Any]) -> Any:
    names = [item.name for item in op._signature.parameters]
    arguments = dict(zip(names, values, strict=True))
    if op in RECORDERS:
        return RECORDERS[op](**arguments)
    if arguments.get("training") and not builder.is_trace:
        return _record_training(builder, op, arguments)
    return _record_body(builder, op, arguments)


def _record_body(builder: Builder, op: Any, arguments: dict[str, Any]) -> Any:
    """If a backend may run the function whole, its last node says what the nodes stand for."""
    start = len(builder.block.nodes)
    result = call_with(op.__wrapped__, op, list(arguments.values()))
    if op.__name__ not in WHOLE_FUNCTIONS or not all(map(_is_plain, arguments.values())):
        return result
    nodes, given = builder.block.nodes[start:], builder.values_for(op.__name__, arguments)
    drawn = [value for node in nodes if node.op is DRAW for value in node.outputs]
    is_complete = len(drawn) == (len(DRAWN) if op.__name__ == "dropout" else 0)
    if is_complete and nodes and nodes[-1].outputs == [result._value]:
        call = op.__name__, given | dict(zip(DRAWN, drawn, strict=False))
        nodes[-1].composes = (call, *nodes[-1].composes)
    return result


def _is_plain(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        return all(type(item) is int for item in argument)
    return (
        argument is None
        or type(argument) in (bool, int, float, str)
        or isinstance(argument, Variable)
    )


def _record_training(builder: Builder, op: Any, arguments: dict[str, Any]) -> Any:
    """Record a call such as `dropout`, and beside it the same call without `training`."""
    for variable in leaves(arguments, Variable):  # Later calls share these nodes, in either mode.
        builder.values_for(op.__name__, tuple(variable.shape))
    nodes = builder.block.nodes
    start = len(nodes)
    result = _record_body(builder, op, arguments)
    if (end := len(nodes)) > start:
        other = call_with(op.__wrapped__, op, list((arguments | {"training": False}).values()))
        if len(nodes) == end or nodes[-1].outputs != [other._value]:
            other[...]  # A node to stand for the result.
        *earlier, last = nodes[end:]
        del nodes[end:]
        for node in nodes[start:]:
            node.in_inference = []
        stand_in = Node(last.op, last.arguments, [result._value], last.location)
        nodes[-1].in_inference = [*earlier, stand_in]
        result._shapes = {}
    return result


def _recordable(parameter: OpParameter, value: Any) -> Any:
    """Return an argument that nothing outside the graph can change."""
    if isinstance(value, Symbolic):
        return value
    if parameter.kind is ParameterKind.TENSOR_LIST and isinstance(value, list | tuple):
        return [_recordable(parameter._replace(kind=ParameterKind.TENSOR), item) for item in value]
    if hasattr(value, "__dlpack__"):
        return constant(parameter.name, value) if parameter.is_operand else value.tolist()
    is_nested = isinstance(value, list | tuple)
    return (
        mapped(value, Tensor, lambda item: constant(parameter.name, item)) if is_nested else value
    )


def _record_op(builder: Builder, op: OpInfo, values: list[Any]) -> Any:
    signature = op.function._signature  # type: ignore[attr-defined]
    names = [item.name for item in signature.parameters]
    arguments = dict(zip(names, builder.values_for(op.name, values), strict=True))
    inferred = infer(op, arguments)
    is_tracked = any(item.needs_gradient for item in differentiated_operands(op, arguments))
    results = [
        new_variable(shape, dtype, is_tracked and carries_gradient(dtype))
        for shape, dtype in inferred
    ]
    node = builder.add(Node(op, arguments, [x._value for x in results], builder.location()))
    if op.results:
        return signature.results_type(*results)
    if op._is_view or arguments.get("copy") is False:
        first = arguments[names[0]]
        if type(first) is Value and first.kind is ValueKind.TENSOR:
            node.output.may_alias(first)
    return results[0]
