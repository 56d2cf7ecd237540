"""From a block of a graph to an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

import oarlock
from oarlock._base.modes import eagerly, in_given_precision
from oarlock._base.places import HOST, placed_on
from oarlock._formats.tensor_files import bytes_of
from oarlock._graph.ir import Block, Node, Value, ValueKind
from oarlock._native import Tensor
from oarlock.onnx._dtypes import ELEMENT_TYPES
from oarlock.onnx._export import aliasing, control_flow  # noqa: F401
from oarlock.onnx._export.bodies import finish
from oarlock.onnx._export.converting import Converter
from oarlock.onnx._export.kernels import IR_VERSION, OPSET
from oarlock.onnx._export.steps import Body, Port, Step
from oarlock.onnx._export.wires import Wire, Writer, refuse, refused


class Outline(NamedTuple):
    """A model whose initializers have no elements yet."""

    model: ModelProto
    tensors: dict[str, Tensor]  # By the initializers' names.


def to_model(
    block: Block,
    inputs: Mapping[Value, str],
    outputs: Sequence[str],
    weights: Mapping[Value, tuple[str, Tensor]] = {},
) -> ModelProto:
    """Return a model of a block's nodes, with these names for its results.

    Each value that the nodes read and do not compute is among `inputs`, or among `weights`, which
    become initializers. A number on the host is a 0-D tensor of bool, int64 or float64. If anything
    that the results need cannot be exported, NotImplementedError names it all.
    """
    return with_elements(outline(block, inputs, outputs, weights))


def can_export(node: Node) -> bool:
    """Return whether `to_model` takes a block of this node alone. So it must write to no input."""
    every = node.walk()
    made = {value for inner in every for value in inner.outputs}
    made.update(x for inner in every for block in inner.blocks.values() for x in block.inputs)
    read = {value: None for inner in every for value in inner.reads() if value not in made}
    inputs = {value: f"input_{position}" for position, value in enumerate(read)}
    return not _refusals(_written(Block([node], results=node.outputs), inputs, (), {}))


def outline(
    block: Block,
    inputs: Mapping[Value, str],
    outputs: Sequence[str],
    weights: Mapping[Value, tuple[str, Tensor]],
) -> Outline:
    names = [*inputs.values(), *outputs, *(name for name, _ in weights.values())]
    if len(set(names)) < len(names) or not all(names):
        wrong = next(name for name in names if not name or names.count(name) > 1)
        raise ValueError(
            f"onnx.export: inputs, outputs and weights need distinct names, got {wrong!r}"
        )
    writer = _written(block, inputs, outputs, weights)
    if refusals := _refusals(writer):
        raise NotImplementedError(f"onnx.export: ONNX has no form for {'; '.join(refusals)}")
    renamed = {port.name: name for port, name in zip(writer.body.outputs, outputs, strict=True)}
    graph = _graph(writer.body, "model", renamed)
    for name, tensor in writer.initializers.items():
        graph.initializer.add(name=name, data_type=ELEMENT_TYPES[tensor.dtype], dims=tensor.shape)
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="oarlock",
        producer_version=oarlock.__version__,
    )
    return Outline(model, writer.initializers)


def embed(initializer: TensorProto, tensor: Tensor) -> None:
    with eagerly():
        initializer.raw_data = b"".join(bytes_of(tensor))


def with_elements(given: Outline) -> ModelProto:
    for initializer in given.model.graph.initializer:
        embed(initializer, given.tensors[initializer.name])
    return given.model


def _written(
    block: Block,
    inputs: Mapping[Value, str],
    outputs: Sequence[str],
    weights: Mapping[Value, tuple[str, Tensor]],
) -> Writer:
    names = {**inputs, **{value: name for value, (name, _) in weights.items()}}
    writer, converter = Writer([*names.values(), *outputs]), Converter(block)
    writer.initializers.update(weights.values())
    with writer.writing(), eagerly(), in_given_precision(), placed_on(HOST):
        for value, name in names.items():
            shape, dtype = value.as_made or (value.shape, value.dtype)
            if shape is None and value.kind is ValueKind.TENSOR:
                refuse("a tensor of unknown rank")
                return writer
            wire = Wire(name, dtype, () if value.kind is ValueKind.NUMBER else shape)
            is_refused = dtype.kind == "complex" and value in weights
            converter.bind(value, refused("complex weights", wire) if is_refused else wire)
            cell = converter.references[value].cell
            if value not in inputs:
                cell.owner = f"the weight {name!r}"
            elif value not in block.results:  # Nothing else could show a write to the caller.
                cell.owner = f"the input {name!r}, which is not returned"
            writer.body.inputs += [cell.wire.port] if value in inputs else []
        converter.convert(block.nodes)
        results = converter.results(block)
        if any(value.dtype.kind == "complex" for value in (*inputs, *block.results)):
            refuse("complex inputs and outputs")
        finish([x.halves[0] if x.dtype.kind == "complex" else x for x in results])
    writer.body.prune(needed := set[str]())
    writer.initializers = {name: x for name, x in writer.initializers.items() if name in needed}
    return writer


def _refusals(writer: Writer) -> list[str]:
    needed = (step.refusal for step in writer.body.walk() if step.refusal)
    return list(dict.fromkeys([*needed, *writer.refusals]))


def _graph(body: Body, name: str, renamed: Mapping[str, str]) -> GraphProto:
    is_main = name == "model"
    return helper.make_graph(
        [_node(step, renamed) for step in body.steps],
        name,
        [_value_info(port, port.name, is_main) for port in body.inputs],
        [_value_info(port, renamed.get(port.name, port.name), is_main) for port in body.outputs],
    )


def _node(step: Step, renamed: Mapping[str, str]) -> NodeProto:
    def attribute(name: str, value: Any) -> Any:
        if isinstance(value, Body):
            return _graph(value, f"{step.outputs[0]}_{name}", renamed)
        return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

    inputs, outputs = ([renamed.get(x, x) for x in names] for names in (step.inputs, step.outputs))
    attributes = {name: attribute(name, value) for name, value in step.attributes.items()}
    return helper.make_node(step.operator, inputs, outputs, step.outputs[0], **attributes)


def _value_info(port: Port, name: str, has_names: bool) -> ValueInfoProto:
    element_type = ELEMENT_TYPES[port.dtype]
    if port.is_sequence:
        return helper.make_tensor_sequence_value_info(name, element_type, None)
    shape: Any = port.shape and [
        n if isinstance(n, int) else n.name if has_names else None for n in port.shape
    ]
    return helper.make_tensor_value_info(name, element_type, shape)
