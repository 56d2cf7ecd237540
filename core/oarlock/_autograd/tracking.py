"""Adding an op's call to the graph."""

from typing import Any, TypeAlias

from oarlock import _native
from oarlock._autograd.graph import Edge, Node, Saved, carries_gradient, source_of
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._declare.gradients import GradientRules, OperandRule
from oarlock._declare.parameters import Kind
from oarlock._dtypes import DType
from oarlock._native import Op, Tensor
from oarlock._ops.complex_numbers import conjugated
from oarlock._ops.creation import full

# The edges of each of an op's several results, by its name.
Siblings: TypeAlias = dict[str, list[Edge]]


def _track_op(op: Op, arguments: dict[str, Any], returned: Any) -> None:
    info = OPS[op.__name__]
    if not info.results:
        if edges := _edges(info, "out", arguments, {"out": returned}):
            returned._node = Node(info.name, edges)
        return
    results = returned._asdict()
    siblings = {name: _edges(info, name, arguments, results) for name in results}
    for name, result in results.items():
        result._node = _node_among(siblings, name, info.name)


def _node_among(siblings: Siblings, result: str, op: str) -> Node | None:
    """Make a result's node afresh, since nodes that kept each other would form a cycle."""
    edges = [edge._replace(arguments=(*edge.arguments, siblings)) for edge in siblings[result]]
    return Node(op, edges) if edges else None


def _edges(
    info: OpInfo, result: str, arguments: dict[str, Any], results: dict[str, Tensor]
) -> list[Edge]:
    dtype = results[result].dtype
    if not carries_gradient(dtype):
        return []
    rules = info._gradient
    edges = []
    for rule in rules.by_result[result]:
        given = arguments[rule.name]
        is_list = isinstance(given, list)
        kept = None
        for position, operand in enumerate(given if is_list else (given,)):
            if (source := source_of(operand, info.name)) is None:
                continue
            if kept is None:
                kept = [_keep(need, arguments, results) for need in rule.needs]
            is_complex = "complex" in (dtype.kind, operand.dtype.kind)
            details = (rules, rule, kept, dtype, position if is_list else None)
            edges.append(
                Edge(source, operand.shape, operand.dtype, _refuse, (" for complex numbers",))
                if is_complex and rules.for_complex is None
                else Edge(source, operand.shape, operand.dtype, _apply, details)
            )
    return edges


def _keep(need: str, arguments: dict[str, Any], results: dict[str, Tensor]) -> object:
    if need in results:
        return Saved(results[need])
    if need in arguments:
        value = arguments[need]
        return Saved(value) if isinstance(value, Tensor) else value
    name, _, fact = need.rpartition("_")
    operand = arguments[name]
    is_list = isinstance(operand, list)
    return [getattr(item, fact) for item in operand] if is_list else getattr(operand, fact)


def _refuse(node: Node, grad: Tensor, qualifier: str, *_: object) -> Tensor:
    raise NotImplementedError(f"backward: {node.name} has no gradient{qualifier}")


def _apply(
    node: Node,
    grad: Tensor,
    rules: GradientRules,
    rule: OperandRule,
    kept: list[Any],
    dtype: DType,
    position: int | None,
    siblings: Siblings | None = None,
) -> Tensor:
    if rule.formula is None:
        return _refuse(node, grad, "")
    values = []
    for need, value in zip(rule.needs, kept, strict=True):
        kind = rules.kinds.get(need, Kind.INT)
        if isinstance(value, Saved):
            value = value.restore(node, need)
            if siblings and need in siblings:
                value._node = _node_among(siblings, need, node.name)
            keeps_dtype = value.dtype is dtype or value.dtype.kind == "complex" != dtype.kind
            if kind <= Kind.TENSOR_OR_SCALAR and not keeps_dtype:
                value = value.astype(dtype)
        elif kind <= Kind.INDICES and value is not None:
            value = full((), value, None if kind is Kind.INDICES else dtype)
        if rules.for_complex == "holomorphic" and isinstance(value, Tensor):
            value = conjugated(value)
        values.append(value)
    result = rule.formula(grad, *values)
    return result if position is None else result(position)  # type: ignore[no-any-return]


_native.set_hook("track_op", _track_op)
