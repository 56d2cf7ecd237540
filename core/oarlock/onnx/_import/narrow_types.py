"""Following the integer types of under a byte, which a tensor's dtype does not tell from int8's."""

from collections import ChainMap

from oarlock.onnx._dtypes import NARROW
from oarlock.onnx._import import schemas
from oarlock.onnx._import.structure import Graph
from oarlock.onnx._values import HostValue


def name_narrow_types(graph: Graph, outer: ChainMap[str, int] | None = None) -> None:
    """Give an attribute that names the type to each node that takes it from a narrow input."""
    types = ChainMap() if outer is None else outer.new_child()
    types.update({name: x.element for name, x in graph.inputs.items() if x})
    types.update({name: x.stored_as for name, x in graph.constants.items() if type(x) is HostValue})
    for node in graph.nodes:
        given = [types.get(name, 0) for name in (*node.inputs, "", "", "")]
        if node.function is not None:
            name_narrow_types(
                node.function, ChainMap(dict(zip(node.function.inputs, given, strict=False)))
            )
        for inner in node.subgraphs():
            name_narrow_types(inner, types)
        if node.op_type == "GatherBlockQuantized":  # Otherwise its bytes hold several codes each.
            node.attributes["is_narrow"] = given[0] in NARROW
        if (schema := schemas.schema_for(node.domain, node.op_type, node.opset)) is None:
            continue
        if node.op_type == "CastLike" and given[1] in NARROW:
            node.op_type, node.inputs, node.attributes["to"] = "Cast", node.inputs[:1], given[1]
        if node.op_type == "QuantizeLinear" and given[2] in NARROW:
            node.attributes["output_dtype"] = given[2]
        inputs, output = schemas.type_variables(schema)
        inherited = given[0] if inputs[:1] == [output] else 0
        element = node.attributes.get("to") or node.attributes.get("output_dtype") or inherited
        types.update(dict.fromkeys(filter(None, node.outputs), element))
