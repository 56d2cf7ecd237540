"""Adding an op's call to the graph."""

from typing import Any

from oarlock import _native
from oarlock._autograd.graph import Edge, Node, Saved, carries_gradient, source_of
from oarlock._declare.catalog import OPS
from oarlock._declare.gradients import GradientRules, OperandRule
from oarlock._declare.parameters import Kind
from oarlock._dtypes import DType
from oarlock._native import Op, Tensor
from oarlock._ops.creation import full


def _track_op(op: Op, arguments: dict[str, Any], result: Tensor) -> None:
    dtype = result.dtype
    if not carries_gradient(dtype):
        return
    name = op.__name__
    rules = OPS[name]._gradient
    edges = []
    for rule in rules.operands:
        given = arguments[rule.name]
        is_list = isinstance(given, list)
        kept = None
        for position, operand in enumerate(given if is_list else (given,)):
            if (source := source_of(operand, name)) is None:
                continue
            if kept is None:
                kept = [_keep(need, arguments, result) for need in rule.needs]
            is_complex = "complex" in (dtype.kind, operand.dtype.kind)
            details = (rules, rule, kept, dtype, position if is_list else None)
            edges.append(
                Edge(source, operand.shape, operand.dtype, _refuse, (" for complex numbers",))
                if is_complex
                else Edge(source, operand.shape, operand.dtype, _apply, details)
            )
    if edges:
        result._node = Node(name, edges)


def _keep(need: str, arguments: dict[str, Any], result: Tensor) -> object:
    if need == "out":
        return Saved(result)
    if need in arguments:
        value = arguments[need]
        return Saved(value) if isinstance(value, Tensor) else value
    name, _, fact = need.rpartition("_")
    operand = arguments[name]
    is_list = isinstance(operand, list)
    return [getattr(item, fact) for item in operand] if is_list else getattr(operand, fact)


def _refuse(node: Node, grad: Tensor, qualifier: str) -> Tensor:
    raise NotImplementedError(f"backward: {node.name} has no gradient{qualifier}")


def _apply(
    node: Node,
    grad: Tensor,
    rules: GradientRules,
    rule: OperandRule,
    kept: list[Any],
    dtype: DType,
    position: int | None,
) -> Tensor:
    if rule.formula is None:
        return _refuse(node, grad, "")
    values = []
    for need, value in zip(rule.needs, kept, strict=True):
        kind = rules.kinds.get(need, Kind.INT)
        if isinstance(value, Saved):
            value = value.restore(node, need)
            if kind <= Kind.TENSOR_OR_SCALAR and value.dtype is not dtype:
                value = value.astype(dtype)
        elif kind <= Kind.INDICES and value is not None:
            value = full((), value, None if kind is Kind.INDICES else dtype)
        values.append(value)
    result = rule.formula(grad, *values)
    return result if position is None else result(position)  # type: ignore[no-any-return]


_native.set_hook("track_op", _track_op)
