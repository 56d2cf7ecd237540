"""Running a graph's nodes in order. In a trace that records them, and otherwise computes them."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from onnx import FunctionProto, NodeProto

from oarlock._base.modes import current_builder, in_dynamic_mode
from oarlock._base.places import held_as
from oarlock._native import Tensor
from oarlock.onnx._import import schemas
from oarlock.onnx._import.host import computed_on_host
from oarlock.onnx._import.limits import Allowance
from oarlock.onnx._import.parsing import Context, Parser
from oarlock.onnx._import.signatures import Signature, signature_for
from oarlock.onnx._import.structure import Call, Graph, Node
from oarlock.onnx._import.tensors import TensorReader
from oarlock.onnx._values import REFUSALS, as_tensor

Scope = ChainMap[str, Any]


class _Body:
    def __init__(self, interpreter: "Interpreter", graph: Graph, scope: Scope) -> None:
        self._run = partial(interpreter.run, graph, outer=scope)
        self._names = [name for name in graph.inputs if name not in graph.initializers]
        self.types = graph.output_types

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self._names):
            raise ValueError(f"its subgraph must take {len(inputs)} inputs, got {len(self._names)}")
        return self._run(dict(zip(self._names, inputs, strict=True)))


class Interpreter:
    def __init__(self, weight: Callable[[str], Tensor]) -> None:
        """`weight` gives the layer's weight of a name."""
        self._weight = weight

    def run(self, graph: Graph, inputs: dict[str, Any], outer: Scope | None = None) -> list[Any]:
        """Return the values of the outputs, which may be HostValues."""
        stored = graph.constants.items()
        own = {name: self._weight(x) if isinstance(x, str) else x for name, x in stored} | inputs
        scope = ChainMap(own) if outer is None else outer.new_child(own)
        builder = None if in_dynamic_mode() else current_builder()
        origin = builder and builder.origin
        try:
            for node in graph.nodes:
                if builder and not origin:
                    builder.origin = node.label
                own.update(zip(node.outputs, self._outputs(node, scope), strict=False))
                for name in node.released:
                    own.pop(name, None)
        finally:
            if builder:
                builder.origin = origin
        return [scope[name] if name else None for name in graph.outputs]

    def _outputs(self, node: Node, scope: Scope) -> Sequence[Any]:
        inputs = [scope[name] if name else None for name in node.inputs]
        try:
            if node.function is not None:
                return self._called(node.function, inputs)
            _require_one_type(node, inputs)
            signature = signature_for(node.domain, node.op_type, node.opset)
            run = partial(self._computed, node, signature, scope)
            is_standard = not node.domain and (signature is None or signature.is_built_in)
            results = (is_standard and computed_on_host(node, inputs, run)) or run(inputs)
            if any(node.outputs[len(results) :]):
                raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        except AttributeError as error:  # Of a list or None, where a tensor belongs.
            if error.obj is not None and type(error.obj) not in (list, dict):
                raise
            raise TypeError(f"{node.label}: an input is missing, or is no tensor") from error
        except REFUSALS as error:
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{node.label}: {error.args[0]}",)
            raise
        return results

    def _computed(
        self, node: Node, signature: Signature | None, scope: Scope, inputs: list[Any]
    ) -> list[Any]:
        if signature is not None:
            attributes = {name: self._attribute(x, scope) for name, x in node.attributes.items()}
            if signature.counts_outputs:
                attributes["outputs"] = len(node.outputs)
            if (result := signature(inputs, attributes)) is not NotImplemented:
                return list(result) if isinstance(result, tuple) else [result]
        assert node.source is not None
        schema = schemas.schema_for(node.domain, node.op_type, node.opset)
        body = schemas.body_of(schema, node.opset, node.source.node, inputs)
        return self._called(_standard_body(schema, body, node.source), inputs)

    def _attribute(self, value: Any, scope: Scope) -> Any:
        return _Body(self, value, scope) if type(value) is Graph else as_tensor(value)

    def _called(self, function: Graph, inputs: list[Any]) -> list[Any]:
        given = dict(zip(function.inputs, inputs, strict=False))
        return self.run(function, dict.fromkeys(function.inputs) | given)


@lru_cache(256)
def _standard_body(schema: Any, body: bytes, source: Call) -> Graph:
    call, function = NodeProto.FromString(source.node), FunctionProto.FromString(body)
    if not function.node:
        raise ValueError("the standard does not define it for these attributes and inputs")
    defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
    parser = Parser(TensorReader(None, allowance := Allowance()), allowance)
    given, context = [*defaults, *call.attribute], Context(dict(source.opsets))
    graph = parser.function(function, call.output, given, context)
    if parser.unsupported:
        raise ValueError(f"its definition needs {', '.join(parser.unsupported)}")
    return graph


def _require_one_type(node: Node, inputs: list[Any]) -> None:
    """Ops would promote what ONNX refuses. Floats may differ, as after `layer.to(dtype=)`."""
    if len(inputs) < 2 or not (schema := schemas.schema_for(node.domain, node.op_type, node.opset)):
        return
    variables, _ = schemas.type_variables(schema)
    bound: dict[str, Any] = {}
    for position, value in enumerate(inputs):
        variable = variables[min(position, len(variables) - 1)]
        if variable is not None and (dtype := getattr(value, "dtype", None)) is not None:
            first = bound.setdefault(variable, dtype)
            is_same = first is dtype or held_as(first, None) is held_as(dtype, None)
            if not is_same and not first.kind == dtype.kind == "float":
                raise TypeError(f"its inputs must have one type, got {first.name} and {dtype.name}")
