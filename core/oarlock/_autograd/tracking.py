"""Recording an op's call on the tape."""

from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any, TypeAlias

from oarlock._autograd.decomposed import decomposed_edges
from oarlock._autograd.tape import Edge, Saved, TapeNode, ViewNode, carries_gradient, source_of
from oarlock._base.dtypes import DType
from oarlock._base.grad_mode import enabled
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._declare.gradients import GradientRules, OperandRule
from oarlock._declare.parameters import ParameterKind
from oarlock._native import Op, Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.elementwise.complex_numbers import conjugated

# The edges of each of an op's several results, by its name.
Siblings: TypeAlias = dict[str, list[Edge]]

# Looked up once, since this file runs for every op of a training step.
_INDICES = ParameterKind.INDICES
_new = tuple.__new__

# For ops that only rearrange a tensor: from a call and its result, the function that repeats it.
_VIEWERS: dict[str, Callable[[dict[str, Any], Tensor], Callable[[Tensor], Tensor]]] = {
    "permute_dims": lambda given, _: methodcaller("permute_dims", given["axes"]),
    "transpose": lambda given, _: methodcaller("permute_dims", given["perm"]),
    "matrix_transpose": lambda given, _: attrgetter("mT"),
    "flip": lambda given, _: methodcaller("flip", given["axis"]),
    **dict.fromkeys(
        ("reshape", "expand_dims", "squeeze"), lambda _, view: methodcaller("reshape", view.shape)
    ),
}


def track_op(op: Op, arguments: dict[str, Any], returned: Any) -> None:
    info = OPS[op.__name__]
    if info._gradient.by_decomposition:
        for position, result in enumerate(returned if info.results else [returned]):
            if edges := decomposed_edges(info, arguments, position, result.dtype):
                result._node = TapeNode(info.name, edges)
        return
    if not info.results:
        if edges := _edges(info, "out", arguments, {"out": returned}):
            if (viewer := _VIEWERS.get(info.name)) is None:
                returned._node = TapeNode(info.name, edges)
            else:
                returned._node = node = ViewNode(info.name, edges)
                node.view = viewer(arguments, returned)
        return
    results = returned._asdict()
    siblings = {name: _edges(info, name, arguments, results) for name in results}
    for name, result in results.items():
        result._node = _node_among(siblings, name, info.name)


def _node_among(siblings: Siblings, result: str, op: str) -> TapeNode | None:
    """Build a new node for one of several results; sibling references would form a cycle."""
    edges = [edge._replace(arguments=(*edge.arguments, siblings)) for edge in siblings[result]]
    return TapeNode(op, edges) if edges else None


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
        kept = None
        for position, operand in enumerate(given) if type(given) is list else ((None, given),):
            if (source := source_of(operand, info.name)) is None:
                continue
            if kept is None:
                kept = _keep(rule, arguments, results) if rule.needs else ()
            is_complex = dtype.kind == "complex" or operand.dtype.kind == "complex"
            backward, details = (
                (_refuse, (" for complex numbers",))
                if is_complex and rules.for_complex is None
                else (_apply, (rules, rule, kept, dtype, position))
            )
            # Edge's own constructor is in Python, and costs more than a small op.
            edges.append(_new(Edge, (source, operand.shape, operand.dtype, backward, details)))
    return edges


def _keep(rule: OperandRule, arguments: dict[str, Any], results: dict[str, Tensor]) -> list[Any]:
    kept: list[Any] = []
    for name, fact, _, shared in rule.needs:
        if shared:
            kept.append(_keep(shared, arguments, results))
        elif not fact:
            value = results[name] if name in results else arguments[name]
            kept.append(Saved(value) if type(value) is Tensor else value)
        elif type(operand := arguments[name]) is list:
            kept.append([getattr(item, fact) for item in operand])
        else:
            kept.append(getattr(operand, fact))
    return kept


class _Parts:
    """What the formula of a list of tensors gives: the gradient of each, by its position."""

    def __init__(self, rule: OperandRule, function: Callable[[int], Tensor]) -> None:
        self.rule, self.function = rule, function


def _refuse(node: TapeNode, grad: Tensor, qualifier: str, *_: object) -> Tensor:
    raise NotImplementedError(f"backward: {node.name} has no gradient{qualifier}")


def _apply(
    node: TapeNode,
    grad: Tensor,
    rules: GradientRules,
    rule: OperandRule,
    kept: list[Any],
    dtype: DType,
    position: int | None,
    siblings: Siblings | None = None,
) -> Any:
    if rule.formula is None:
        return _refuse(node, grad, "")
    if position is not None and (known := node.shared) is not None:
        parts = known[1]
        if known[0] is grad and type(parts) is _Parts and parts.rule is rule:
            return parts.function(position)
    values = []
    for index, value in enumerate(kept):
        name, _, kind, shared = rule.needs[index]
        if shared:
            known = node.shared
            if known is None or known[0] is not grad or type(known[1]) is _Parts:
                known = grad, _apply(node, grad, rules, shared, value, dtype, None, siblings)
                node.shared = known
            values.append(known[1])
            continue
        if type(value) is Saved:
            value = value.restore(node, name)
            if siblings and name in siblings and enabled.get():
                value._node = _node_among(siblings, name, node.name)
            if value.dtype is not dtype and name in rules.promoted:
                keeps_dtype = value.dtype.kind == "complex" != dtype.kind
                value = value if keeps_dtype else value.astype(dtype)
        elif kind <= _INDICES and value is not None:
            value = full((), value, None if kind is _INDICES else dtype)
        is_complex = type(value) is Tensor and value.dtype.kind == "complex"
        values.append(
            conjugated(value) if is_complex and rules.for_complex == "holomorphic" else value
        )
    result = rule.formula(grad, *values)
    if position is None:
        return result
    node.shared = grad, _Parts(rule, result)
    return result(position)
