"""The shapes and numbers within a part, for the lengths of one run.

They come from the ops' own rules, so the core refuses bad lengths before an engine sees them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from oarlock import _native
from oarlock._base.nested import mapped
from oarlock._base.places import HOST, placed_on
from oarlock._graph import intrinsics
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind
from oarlock._native import Tensor
from oarlock._passes.canonical import is_call
from oarlock._passes.repeats import call_key

# For each value: a number, a tensor that is made of one, or else a placeholder with its shape.
Sizes = Callable[[Value], Any]


def _stand_in(node: Node) -> Intrinsic:
    """Return what takes placeholders in place of the node's tensors, and has its name."""
    op = node.op
    if op is intrinsics.ARITHMETIC:
        return intrinsics.ARITHMETIC
    if isinstance(op, Intrinsic):
        return replace(op, is_view=False)
    return replace(intrinsics.CHECK, name=op.name, run=_native.placeholder_results)


class PartShapes:
    """Repeated layers make the same calls on the same open shapes, and each is made once."""

    def __init__(self, graph: Graph, plan_of: Callable[[Graph], Any]) -> None:
        self._twins: dict[Value, Value] = {}
        self._by_shape: dict[Hashable, Value] = {}
        self._fixed: dict[Value, Tensor] = {}
        self.open_positions = [i for i, x in enumerate(graph.body.inputs) if not x.is_known]
        inputs = [self._new_twin(graph.body.inputs[i]) for i in self.open_positions]
        calls: dict[Hashable, Node] = {}
        for node in graph.body.nodes:
            if not all(value.is_known for value in (*node.operands, *node.outputs)):
                self._add(node, calls)
        nodes = list(calls.values())
        results = [*inputs, *(value for node in nodes for value in node.outputs)]
        self._positions = {value: position for position, value in enumerate(results)}
        self._given = list(self._fixed.values())
        self._plan = plan_of(Graph(Block(nodes, [*inputs, *self._fixed], results), HOST))

    def sizes(self, key: Sequence[Any], inputs: Sequence[Any]) -> Sizes:
        """`key` has the shape or the number of each open input."""
        given = [
            _native.placeholder(item, inputs[i].dtype) if isinstance(item, tuple) else item
            for i, item in zip(self.open_positions, key, strict=True)
        ]
        with placed_on(HOST):
            found = self._plan.run([*given, *self._given])

        def size_of(value: Value) -> Any:
            position = self._positions.get(self._twins.get(value, value))
            return _placeholder(value) if position is None else found[position]

        return size_of

    def _add(self, node: Node, calls: dict[Hashable, Node]) -> None:
        arguments = mapped(node.arguments, Value, self._twin)
        if not isinstance(node.op, Intrinsic):
            arguments = {"": node.op.function} | arguments
        call = Node(node.op, arguments, [], node.location)
        first = calls.setdefault(call_key(call, lambda value: value), call)
        if first is call:
            call.op = _stand_in(node)
            call.outputs = [self._new_twin(value, is_call(node)) for value in node.outputs]
        else:
            self._twins |= zip(node.outputs, first.outputs, strict=True)

    def _twin(self, value: Value) -> Value:
        if value.is_known and (value.shape, value.dtype) not in self._by_shape:
            twin = self._by_shape[value.shape, value.dtype] = Value(value.shape, value.dtype, HOST)
            self._fixed[twin] = _placeholder(value)
        return self._by_shape.get((value.shape, value.dtype)) or self._twins[value]

    def _new_twin(self, value: Value, is_placeholder: bool = True) -> Value:
        twin = self._twins[value] = Value(value.shape, value.dtype, HOST, value.kind)
        if is_placeholder and value.kind is ValueKind.TENSOR:
            self._by_shape.setdefault((value.shape, value.dtype), twin)
        return twin


def _placeholder(value: Value) -> Tensor:
    return _native.placeholder(value.shape, value.dtype)  # type: ignore[arg-type]
