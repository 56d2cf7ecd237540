"""Making the public view of a graph that a compiler gets."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from types import MappingProxyType
from typing import Any, Literal

from oarlock import _native
from oarlock._base.dtypes import DType
from oarlock._base.nested import mapped
from oarlock._base.places import HOST, held_as
from oarlock._declare.catalog import OpInfo
from oarlock._dispatch import graph_view as public
from oarlock._dispatch.compilers import onnx_exporter
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Node, Value, ValueKind
from oarlock._graph.lengths import Dim, Symbol, as_text
from oarlock._interchange.arrays import copy_of
from oarlock._native import Tensor

_HIDDEN = ("copy", "device")  # They say where a result goes, which is the core's business.


def constant_of(value: Value) -> Tensor | None:
    """Return the elements of a value, on the host, if its node holds them."""
    node = value.producer
    if node is not None and node.op is intrinsics.CONSTANT:
        return node.arguments["x"]  # type: ignore[no-any-return]
    if node is not None and node.op is intrinsics.SCALAR and not node.operands:
        return _native.scalar(node.arguments["value"], value.dtype, HOST._device)
    return None


def dtype_of(value: Value) -> DType:
    """A graph says int64 whatever its device holds."""
    return held_as(value.dtype, value.place or HOST)


def held(tensor: Tensor, value: Value) -> Tensor:
    """Return a value's elements in the dtype that its place holds."""
    dtype = dtype_of(value)
    return tensor if tensor.dtype is dtype else copy_of("compiler", tensor, dtype, HOST)


def as_array(tensor: Tensor) -> Any:
    return _native.engine_input(tensor, HOST._device)


class Viewer:
    """`elements` gives those of a weight, or None if they are not at hand."""

    def __init__(
        self, is_weight: Callable[[Value], bool], elements: Callable[[Value], Tensor | None]
    ) -> None:
        self._is_weight, self._elements = is_weight, elements
        self._values: dict[Value, public.Value] = {}
        self._symbols: dict[Symbol, str] = {}

    def value(self, value: Value) -> public.Value:
        if value not in self._values:
            kind: Literal["tensor", "weight", "number"] = "tensor"
            read = None
            if value.kind is ValueKind.NUMBER:
                kind = "number"
            elif self._is_weight(value):
                kind, tensor = "weight", self._elements(value)
                read = None if tensor is None else cache(lambda: as_array(held(tensor, value)))
            shape = tuple(map(self._length, value.shape or ()))
            name = f"{kind[0]}{len(self._values)}"
            self._values[value] = public.Value(name, kind, shape, dtype_of(value), read)
        return self._values[value]

    def node(self, node: Node) -> public.Node:
        names: Collection[str] = node.op.operands if isinstance(node.op, OpInfo) else ("x",)
        arguments: dict[str, Any] = {
            name: tuple(item) if type(item) is list else item
            for name, item in mapped(node.arguments, Value, self.value).items()
            if name not in _HIDDEN
        }
        if arguments.get("dtype") is not None:
            arguments["dtype"] = held_as(arguments["dtype"], node.outputs[0].place)
        return public.Node(
            node.op.name,
            MappingProxyType({name: arguments.pop(name) for name in names}),
            MappingProxyType(arguments),
            tuple(map(self.value, node.outputs)),
            partial(onnx_exporter["can_export"], node),
        )

    def _length(self, length: Dim) -> int | str:
        def name_of(symbol: Symbol) -> str:
            return symbol.name or self._symbols.setdefault(symbol, f"?{len(self._symbols) + 1}")

        return length if isinstance(length, int) else as_text(length, name_of)


def graph_view(graph: Graph, weights: Mapping[Value, Tensor]) -> public.Graph:
    """The graph holds calls alone, and its inputs do not include the `weights`."""
    weights = {value: held(tensor, value) for value, tensor in weights.items()}
    for value in (*weights, *graph.body.inputs, *(x for n in graph.body.nodes for x in n.outputs)):
        value.dtype = dtype_of(value)
    viewer, body = Viewer(weights.__contains__, weights.get), graph.body
    inputs, fixed = (tuple(map(viewer.value, values)) for values in (body.inputs, weights))
    nodes, outputs = tuple(map(viewer.node, body.nodes)), tuple(map(viewer.value, body.results))

    def to_onnx() -> Any:
        names = {value: viewer.value(value).name for value in body.inputs}
        named = {value: (viewer.value(value).name, x) for value, x in weights.items()}
        try:
            return onnx_exporter["to_model"](body, names, [item.name for item in outputs], named)
        except NotImplementedError as error:
            raise ValueError(str(error)) from None

    return public.Graph(inputs, fixed, nodes, outputs, to_onnx)
