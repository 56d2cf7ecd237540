"""From protos to Graphs, refusing what is invalid and collecting what is not implemented."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    defs,
    helper,
)

from oarlock.onnx._dtypes import DTYPES, element_name
from oarlock.onnx._import import schemas
from oarlock.onnx._import.limits import MOST_NESTING, Allowance
from oarlock.onnx._import.ordering import in_order, mark_last_uses
from oarlock.onnx._import.signatures import signature_for
from oarlock.onnx._import.structure import Call, Graph, Node
from oarlock.onnx._import.tensors import TensorReader
from oarlock.onnx._import.types import ValueType, value_type
from oarlock.onnx._registry import domain_named
from oarlock.onnx._values import HostValue

_NODE_BYTES = 40  # What a node of a function costs, beside its own size.
_CONSTANT_DTYPES = {"value_int": np.int64, "value_float": np.float32}


class Context(NamedTuple):
    opsets: Mapping[str, int]
    given: Mapping[str, AttributeProto] = {}  # The attributes of the call of a function.
    depth: int = 0

    def deeper(self, **changes: Any) -> "Context":
        if self.depth >= MOST_NESTING:
            raise ValueError(
                f"its subgraphs and functions lie more than {MOST_NESTING} deep, or call themselves"
            )
        return self._replace(depth=self.depth + 1, **changes)


def opsets_of(proto: Any) -> dict[str, int]:
    return {domain_named(item.domain): item.version for item in proto.opset_import}


class Parser:
    def __init__(
        self, reader: TensorReader, allowance: Allowance, functions: Iterable[FunctionProto] = ()
    ) -> None:
        self.unsupported: dict[str, None] = {}  # In order, and each once.
        self._reader, self._allowance = reader, allowance
        self._functions = {(domain_named(x.domain), x.name, x.overload): x for x in functions}

    def main_graph(self, proto: GraphProto, opsets: Mapping[str, int]) -> Graph:
        return _closed(self._graph(proto, Context(opsets)))

    def function(
        self,
        proto: FunctionProto,
        outputs: Sequence[str],
        given: Iterable[AttributeProto],
        outer: Context,
    ) -> Graph:
        """Return the body for a call with these outputs and attributes."""
        self._allowance.spend(proto.ByteSize() + _NODE_BYTES * (1 + len(proto.node)))
        context = outer.deeper(
            opsets={**outer.opsets, **opsets_of(proto)},
            given={item.name: item for item in (*proto.attribute_proto, *given)},
        )
        inputs = [(name, None) for name in proto.input]
        wanted = [(used and name, None) for used, name in zip(outputs, proto.output, strict=False)]
        return _closed(self._assembled(inputs, wanted, [], proto.node, context))

    def _graph(self, proto: GraphProto, context: Context) -> Graph:
        stored = [(item.name, self._tensor(item)) for item in proto.initializer]
        stored += ((item.values.name, self._tensor(item)) for item in proto.sparse_initializer)
        inputs, outputs = (list(map(self._declared, part)) for part in (proto.input, proto.output))
        return self._assembled(inputs, outputs, stored, proto.node, context)

    def _assembled(
        self,
        inputs: list[tuple[str, Any]],
        outputs: list[tuple[str, Any]],
        stored: list[tuple[str, HostValue]],
        protos: Iterable[NodeProto],
        context: Context,
    ) -> Graph:
        initializers, nodes = {name for name, _ in stored}, []
        for proto in protos:
            if (tensor := self._plain_constant(proto, context)) is not None:
                stored.append((proto.output[0], self._tensor(tensor)))
                continue
            node = self._node(proto, context)
            if (node.domain, node.op_type) == ("", "Constant"):
                stored.append((node.outputs[0], self._constant(node)))
            else:
                nodes.append(node)
        # An input may also be an initializer, which is then its default.
        given = [name for name, _ in inputs if name not in initializers]
        names, types = [name for name, _ in outputs], [declared for _, declared in outputs]
        nodes, captured = in_order(nodes, given + [name for name, _ in stored], names)
        mark_last_uses(nodes, names)
        return Graph(dict(inputs), names, types, dict(stored), initializers, nodes, captured)

    def _declared(self, proto: ValueInfoProto) -> tuple[str, ValueType | None]:
        try:
            declared = value_type(proto.type)
        except NotImplementedError as error:
            self.unsupported[str(error)] = None
            return proto.name, ValueType("tensor", TensorProto.FLOAT, None)
        self._supports(*declared.elements() if declared else ())
        return proto.name, declared

    def _supports(self, *elements: int) -> bool:
        lacking = [f"the element type {element_name(x)}" for x in elements if x not in DTYPES]
        self.unsupported |= dict.fromkeys(lacking)
        return not lacking

    def _tensor(self, proto: Any) -> HostValue:
        is_dense = isinstance(proto, TensorProto)
        parts = [proto] if is_dense else [proto.values, proto.indices]
        if not self._supports(*(part.data_type for part in parts)):
            return HostValue.of(np.zeros(0))
        array = self._reader.dense(proto) if is_dense else self._reader.sparse(proto)
        return HostValue(array, DTYPES[parts[0].data_type], parts[0].data_type)

    def _plain_constant(self, proto: NodeProto, context: Context) -> TensorProto | None:
        """Half the nodes of many exports are Constants of one form, which needs no other check."""
        if proto.op_type != "Constant" or proto.domain or proto.input or self._functions:
            return None
        is_known = schemas.OLDEST_OPSET <= context.opsets.get("", 0) <= schemas.NEWEST_OPSETS[""]
        if not (is_known and len(proto.output) == len(proto.attribute) == 1 and proto.output[0]):
            return None
        value = proto.attribute[0]
        is_plain = value.name == "value" and value.type == value.TENSOR and not value.ref_attr_name
        return value.t if is_plain else None

    def _constant(self, node: Node) -> HostValue:
        if len(node.attributes) != 1:
            raise ValueError(f"{node.label} must have one value, got {list(node.attributes)}")
        ((name, value),) = node.attributes.items()
        if name.startswith("value_string"):
            self._supports(TensorProto.STRING)
            return HostValue.of(np.zeros(0))
        dtype = _CONSTANT_DTYPES.get(name.removesuffix("s"))
        return value if dtype is None else HostValue.of(np.array(value, dtype))

    def _node(self, proto: NodeProto, context: Context) -> Node:
        domain, op_type = domain_named(proto.domain), proto.op_type
        inputs, outputs = _trimmed(proto.input), _trimmed(proto.output)
        name = proto.name or next(filter(None, outputs), "")
        node = Node(name, domain, op_type, context.opsets.get(domain, 0), inputs, outputs, {})
        function = self._functions.get((domain, op_type, proto.overload))
        if not function and not 0 < node.opset < 2**31:
            raise ValueError(f"it imports no opset of the domain {domain!r}, for {node.label}")
        attributes = self._resolved(proto.attribute, context)
        if function is not None:
            if len(inputs) > len(function.input) or len(outputs) > len(function.output):
                raise ValueError(f"{node.label} has more inputs or outputs than its function")
            node.function = self.function(function, outputs, attributes, context)
            return node
        if (schema := schemas.schema_for(domain, op_type, node.opset)) is not None:
            _require_valid(node, proto, attributes, schema)
            if schemas.has_body(schema):
                call = helper.make_node(op_type, inputs, outputs, domain=domain)
                call.attribute.extend(attributes)
                node.source = Call(call.SerializeToString(), tuple(context.opsets.items()))
        node.attributes = {item.name: self._attribute(item, context) for item in attributes}
        version = f"{domain or 'ai.onnx'} {node.opset}"
        for lack in self._lacks(node, schema):
            self.unsupported[f"{op_type} ({version}) {lack}".rstrip()] = None
        return node

    def _lacks(self, node: Node, schema: defs.OpSchema | None) -> Iterable[str]:
        signature = signature_for(node.domain, node.op_type, node.opset)
        is_ours = signature is None or signature.is_built_in
        if is_ours and schema and not schemas.is_in_range(schema, node.opset):
            first, last = schemas.OLDEST_OPSET, schemas.NEWEST_OPSETS[node.domain]
            return [f"outside the opsets {1 if node.domain else first} to {last}"]
        if signature is None:
            return [] if node.source or (schema and node.op_type == "Constant") else [""]
        if is_ours and not schema and schemas.is_defined_later(node.domain, node.op_type):
            return ["before the opset that defines it"]
        self._supports(*signature.element_types(node))
        return signature.misfits(node)

    def _resolved(self, own: Sequence[AttributeProto], context: Context) -> list[AttributeProto]:
        """Return a node's attributes, with the caller's for those that refer to them."""
        found = []
        for item in own:
            if not item.ref_attr_name:
                found.append(item)
            elif (given := context.given.get(item.ref_attr_name)) is not None:
                self._allowance.spend(given.ByteSize())
                found.append(renamed := AttributeProto())
                renamed.CopyFrom(given)
                renamed.name = item.name
        return found

    def _attribute(self, proto: AttributeProto, context: Context) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, GraphProto):
                if context.given or context.depth:
                    self._allowance.spend(_NODE_BYTES * len(value.node))
                return self._graph(value, context.deeper())
            if proto.type in (proto.TYPE_PROTO, proto.TYPE_PROTOS):
                return self._declared(ValueInfoProto(type=value))[1]
            if isinstance(value, bytes):
                return value.decode(errors="surrogateescape")
            return value if isinstance(value, int | float | None) else self._tensor(value)

        value = helper.get_attribute_value(proto)
        return list(map(converted, value)) if isinstance(value, list) else converted(value)


def _trimmed(names: Sequence[str]) -> list[str]:
    """Return the names, less those that are left out at the end."""
    found = [*names[:]]  # Slicing is the quickest way to read a repeated field.
    while found and not found[-1]:
        found.pop()
    return found


def _closed(graph: Graph) -> Graph:
    if graph.captured:
        raise ValueError(f"it reads {min(graph.captured)!r}, which nothing defines")
    return graph


def _require_valid(
    node: Node, proto: NodeProto, attributes: list[AttributeProto], schema: defs.OpSchema
) -> None:
    """As `onnx.checker` would, which cannot take a node with subgraphs or external data alone."""
    for what, count, used, least, most in (
        ("inputs", len(proto.input), node.inputs, schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), node.outputs, schema.min_output, schema.max_output),
    ):
        if count < least or len(used) > most:
            raise ValueError(f"{node.label} cannot have {count} {what}")
    declared, names = schemas.attributes_of(schema), [item.name for item in attributes]
    for item in attributes:
        if item.name not in declared or names.count(item.name) > 1:
            raise ValueError(
                f"{node.label} has the attribute {item.name!r}, which is repeated or is none of "
                f"those in opset {node.opset}"
            )
        if item.type != (wanted := declared[item.name].type).value:
            raise ValueError(f"the attribute {item.name} of {node.label} must be {wanted.name}")
    if missing := [name for name in schemas.required_attributes(schema) if name not in names]:
        raise ValueError(f"{node.label} lacks the attribute {missing[0]}")
