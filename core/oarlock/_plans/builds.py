"""Building an engine for a part, and checking what it returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._base.dtypes import DType, numpy_dtype
from oarlock._base.modes import eagerly
from oarlock._base.nested import mapped
from oarlock._base.places import HOST, Place
from oarlock._dispatch.compilers import Engine
from oarlock._graph.ir import Block, Graph, Node, Value, ValueKind
from oarlock._native import Tensor
from oarlock._passes.canonical import canonical, is_call
from oarlock._passes.parts import Part
from oarlock._passes.repeats import remove_dead_nodes
from oarlock._passes.viewing import constant_of, graph_view
from oarlock._plans.part_shapes import Sizes

Form = tuple[tuple[int, ...], DType]


class Build:
    """An engine, or why there is none. With `sizes`, it is for those lengths alone."""

    def __init__(self, part: Part, weights: Sequence[Tensor], sizes: Sizes | None) -> None:
        with eagerly():
            graph, fixed, self.inputs = _engine_graph(part, weights, sizes)
        self.engine: Engine | None = None
        self.error: Exception | None = None
        try:
            engine = part.compiler.build(graph_view(graph, fixed))
            if not callable(engine):
                raise TypeError(f"it must return a function, got {engine!r}")
            self.engine = engine
        except Exception as error:
            self.error = error


def _engine_graph(
    part: Part, weights: Sequence[Tensor], sizes: Sizes | None
) -> tuple[Graph, dict[Value, Tensor], list[Value]]:
    """Return a graph of calls alone, its weights, and the values of the part that it takes."""
    copies: dict[Value, Value] = {}
    given, body = dict(zip(part.weights, weights, strict=True)), part.graph.body

    def copy_of(value: Value) -> Any:
        if sizes is not None and value.kind is ValueKind.NUMBER:
            return sizes(value)
        if value not in copies:
            shape = value.shape if sizes is None else tuple(sizes(value).shape)
            copies[value] = Value(shape, value.dtype, value.place, value.kind)
            copies[value].form = value.form
        return copies[value]

    nodes: list[Node] = []
    for node in body.nodes:
        if is_call(node):
            arguments, outputs = mapped((node.arguments, node.outputs), Value, copy_of)
            copy = Node(node.op, arguments, outputs, node.location)
            is_settled = sizes is None or all(x.is_known for x in node.operands)
            nodes += [copy] if is_settled else canonical(copy) or [copy]
        elif node.outputs and node.output.kind is ValueKind.TENSOR:
            if (tensor := constant_of(node.output)) is not None:
                given[node.output] = tensor
            elif sizes is not None:
                given[node.output] = sizes(node.output)
    results = [copy_of(value) for value in body.results if value.kind is ValueKind.TENSOR]
    graph = Graph(Block(nodes, [], results), part.graph.place)
    remove_dead_nodes(graph)
    read = {value for node in graph.body.nodes for value in node.operands}
    outer = [old for old, new in copies.items() if new in read and new.producer is None]
    inputs = [value for value in outer if value not in given]
    graph.body.inputs = [copies[value] for value in inputs]
    return graph, {copies[value]: given[value] for value in outer if value in given}, inputs


def as_input(value: Value, given: Any, place: Place) -> Any:
    """Return a tensor or a number as an engine takes it."""
    if type(given) is Tensor:
        return _native.engine_input(given, place._device)
    array = np.array(given, numpy_dtype(value.dtype))
    array.flags.writeable = False
    return array


def adopted(results: list[Any], forms: list[Form], place: Place) -> list[Tensor]:
    """Return an engine's results as fresh tensors. The list is used up."""
    if len(results) != len(forms):
        raise ValueError(f"it must return {len(forms)} results, got {len(results)}")
    tensors = []
    for position in reversed(range(len(forms))):
        results[-1] = _checked(results[-1], position, *forms[position], place)
        tensors.append(_native.pop_engine_result(results, forms[position][1]))
    return tensors[::-1]


def _checked(result: Any, position: int, shape: tuple[int, ...], dtype: DType, place: Place) -> Any:
    if place is not HOST:
        if type(result) is not Tensor or result.place != place:
            got = f"one on {result.place}" if type(result) is Tensor else type(result).__name__
            raise TypeError(f"result {position} must be a tensor on {place}, got {got}")
        has_dtype = result.dtype is dtype
    else:
        if type(result) is not np.ndarray and not isinstance(result, np.ndarray | np.generic):
            raise TypeError(f"result {position} must be a NumPy array, got {type(result).__name__}")
        has_dtype = result.dtype == numpy_dtype(dtype)
        if type(result) is not np.ndarray or not (result.flags.aligned and result.flags.forc):
            result = np.array(result, order="C")
    if not has_dtype or result.shape != shape:
        raise ValueError(
            f"result {position} must be {dtype.name} of shape {shape}, "
            f"got {result.dtype.name} of shape {tuple(result.shape)}"
        )
    return result
