"""What an ONNX file says of its inputs, outputs and operators."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

# These keep the values of their first operand.
_PASSING = set("Cast Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze".split())
_LOOKUPS = {"Gather", "GatherBlockQuantized"}


@dataclass(frozen=True)
class Declared:
    """An input or an output. For a container, `dtype` and `shape` are those of its tensors."""

    name: str
    containers: tuple[str, ...]  # Such as ("optional", "sequence"), from the outermost.
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        text = "any" if self.dtype is None else self.dtype.name
        if self.shape is not None:
            text += f"[{', '.join('?' if item is None else str(item) for item in self.shape)}]"
        return " of ".join([*self.containers, text])


@dataclass(frozen=True)
class Description:
    inputs: dict[str, Declared]
    replaceable: dict[str, Declared]  # Inputs that have a stored value.
    outputs: list[Declared]
    operators: dict[str, int]  # How many nodes each has, the commonest first.
    table_rows: dict[str, int]  # For an input that indexes tables, the rows of the shortest.
    widths: dict[tuple[str, int], int]  # By input and axis, the lengths that a weight implies.


def describe(path: Path) -> Description:
    """The importer must have accepted the file, since this checks nothing."""
    import onnx

    model = onnx.load(path, "protobuf", load_external_data=False)
    graph = model.graph
    weights = {item.name: list(item.dims) for item in graph.initializer}
    weights |= {item.values.name: list(item.dims) for item in graph.sparse_initializer}
    declared = {item.name: _declared(item) for item in graph.input}
    inputs = {name: item for name, item in declared.items() if name not in weights}
    replaceable = {name: item for name, item in declared.items() if name in weights}
    nodes = list(_nodes_in(graph))
    for node in nodes:
        if node.op_type == "Constant" and node.attribute and node.output:
            weights[node.output[0]] = list(node.attribute[0].t.dims)
    counts = collections.Counter(
        f"{node.domain}.{node.op_type}".removeprefix("ai.onnx.").removeprefix(".") for node in nodes
    )
    return Description(
        inputs,
        replaceable,
        list(map(_declared, graph.output)),
        dict(counts.most_common()),
        _table_rows(nodes, inputs, weights),
        _widths(nodes, inputs, weights),
    )


def _declared(value: Any) -> Declared:
    from onnx import helper

    held, containers = value.type, []
    while (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        containers.append(kind.removesuffix("_type"))
        held = held.map_type.value_type if kind == "map_type" else getattr(held, kind).elem_type
    tensor = held.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_length, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(value.name, tuple(containers), dtype, shape)


def _length(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    name = dim.dim_param
    return name if isinstance(name, str) and name not in ("", "?") else None


def _nodes_in(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes_in(attribute.g)


def _integer(node: Any, attribute: str, default: int) -> int:
    return next((item.i for item in node.attribute if item.name == attribute), default)


def _table_rows(
    nodes: list[Any], inputs: dict[str, Declared], weights: dict[str, list[int]]
) -> dict[str, int]:
    source = {name: name for name in inputs}
    rows: dict[str, int] = {}
    for node in nodes:
        first, second = [*node.input, "", ""][:2]
        if node.op_type in _PASSING and first in source:
            source |= dict.fromkeys(node.output, source[first])
        elif node.op_type in _LOOKUPS and second in source and (table := weights.get(first)):
            length = table[_integer(node, "axis", 0) % len(table)]
            rows[source[second]] = min(length, rows.get(source[second], length))
    return rows


def _widths(
    nodes: list[Any], inputs: dict[str, Declared], weights: dict[str, list[int]]
) -> dict[tuple[str, int], int]:
    widths = {}
    for node in nodes:
        first, second = [*node.input, "", ""][:2]
        if first not in inputs or len(weight := weights.get(second, [])) < 2:
            continue
        if node.op_type == "Conv":
            widths[first, 1] = weight[1] * _integer(node, "group", 1)
        elif node.op_type == "MatMul":
            widths[first, len(inputs[first].shape or ()) - 1] = weight[-2]
        elif node.op_type == "Gemm":
            widths[first, 1 - _integer(node, "transA", 0)] = weight[_integer(node, "transB", 0) > 0]
    return widths
