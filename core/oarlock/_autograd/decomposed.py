"""The VJP of an op that has a decomposition and no gradient formula.

The forward pass saves only the operands. The backward pass runs the decomposition on them, and
differentiates that.
"""

from typing import Any, NamedTuple

from oarlock._autograd.engine import propagate
from oarlock._autograd.tape import Edge, Saved, TapeNode, carries_gradient, source_of
from oarlock._base.dtypes import DType
from oarlock._base.grad_mode import enabled, recording
from oarlock._base.places import placed_on
from oarlock._declare.catalog import OpInfo
from oarlock._declare.parameters import ParameterKind
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full, zeros
from oarlock._ops.elementwise.dtype_queries import result_type


class _Operand(NamedTuple):
    """An operand, or one tensor of a list."""

    name: str
    value: Any  # Saved, a Python scalar or None.
    source: TapeNode | None


class _Call(NamedTuple):
    info: OpInfo
    operands: list[_Operand]
    attributes: dict[str, Any]
    dtype: DType  # Of the promoted operands.
    result: int  # Which of the op's results is differentiated.


def decomposed_edges(
    info: OpInfo, arguments: dict[str, Any], result: int, result_dtype: DType
) -> list[Edge]:
    if not carries_gradient(result_dtype):
        return []
    given = [
        (name, item)
        for name in info.operands
        for item in (arguments[name] if type(arguments[name]) is list else [arguments[name]])
    ]
    promoted = [
        item for name, item in given if item is not None and name in info._gradient.promoted
    ]
    operands = [
        _Operand(name, Saved(item) if type(item) is Tensor else item, source_of(item, info.name))
        for name, item in given
    ]
    attributes = {name: arguments[name] for name in info.attributes}
    call = _Call(info, operands, attributes, result_type(result_dtype, *promoted), result)
    return [
        Edge(operand.source, item.shape, item.dtype, _gradient_of, (call, position))
        for position, (operand, (_, item)) in enumerate(zip(operands, given, strict=True))
        if operand.source is not None
    ]


def _gradient_of(node: TapeNode, grad: Tensor, call: _Call, position: int) -> Tensor:
    known: Any = node.shared
    if known is None or known[0] is not grad:
        with placed_on(grad.place):
            node.shared = known = grad, _gradients(node, grad, call)
    found: Tensor | None = known[1].get(position)
    return zeros((), grad.dtype) if found is None else found


def _gradients(node: TapeNode, grad: Tensor, call: _Call) -> dict[int, Tensor]:
    """Return the gradients that the decomposition gives, by the positions of their operands."""
    values = [
        value.restore(node, name).detach() if type(value) is Saved else value
        for name, value, _ in call.operands
    ]
    # Each operand starts from a node with no edges, at which the inner backward pass stops.
    starts: dict[TapeNode, int] = {}
    for position, operand in enumerate(call.operands):
        if operand.source is not None:
            values[position]._node = start = TapeNode(node.name, ())
            starts[start] = position
    with recording(True):
        result = _decompose(call, values, grad.shape)
    if (root := source_of(result, node.name)) is None:
        return {}
    seeds = {root: grad.astype(result.dtype, copy=False)}
    found = propagate(seeds, starts.__contains__, retain_graph=enabled.get())
    # For higher-order gradients, link back to the original operands.
    for start, position in starts.items():
        source, value = call.operands[position].source, values[position]
        assert source is not None
        start.edges = [Edge(source, value.shape, value.dtype, lambda _, grad: grad, ())]
    return {starts[start]: value for start, value in found.items()}


def _decompose(call: _Call, values: list[Any], shape: tuple[int, ...]) -> Tensor:
    """Run the decomposition on the operands as a kernel would get them."""
    info = call.info
    operands: dict[str, Any] = {}
    for (name, _, _), value in zip(call.operands, values, strict=True):
        if value is not None:
            dtype = call.dtype if name in info._gradient.promoted else None
            value = value if type(value) is Tensor else full((), value, dtype)
            value = value.astype(dtype or value.dtype, copy=False)
            value = value.broadcast_to(shape) if info._is_elementwise else value
        if info._gradient.kinds[name] is ParameterKind.TENSOR_LIST and value is not None:
            operands.setdefault(name, []).append(value)
        else:
            operands[name] = value
    assert info.decomposition is not None
    returned = info.decomposition(*operands.values(), **call.attributes)
    return returned[call.result] if info.results else returned
