"""What the standard says of an operator."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from onnx import defs, helper
from onnx.shape_inference import InferenceError

from oarlock._declare.shapes import is_open
from oarlock.onnx._dtypes import ELEMENT_TYPES

OLDEST_OPSET = 7
# The operators were written against these. A later opset may give one another meaning.
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1}

_Form = tuple[int, tuple[int | None, ...]] | None  # An element type and a shape.


@lru_cache(4096)
def schema_for(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    is_defined = domain in NEWEST_OPSETS and defs.has(op_type, opset, domain)
    return defs.get_schema(op_type, opset, domain) if is_defined else None


def is_in_range(schema: defs.OpSchema, opset: int) -> bool:
    """An opset outside the range will do if the operator is known to be the same in it."""
    domain = schema.domain
    if opset > NEWEST_OPSETS[domain]:
        is_known = opset <= defs.C.schema_version_map()[domain][1]
        return is_known and schema.since_version <= NEWEST_OPSETS[domain]
    if domain or opset >= OLDEST_OPSET:
        return True
    return defs.get_schema(schema.name, OLDEST_OPSET).since_version == schema.since_version


def is_defined_later(domain: str, op_type: str) -> bool:
    """Exporters for ONNX Runtime write LayerNormalization in any opset."""
    return domain in NEWEST_OPSETS and defs.has(op_type, domain) and op_type != "LayerNormalization"


@cache
def attributes_of(schema: defs.OpSchema) -> dict[str, Any]:
    return schema.attributes


@cache
def required_attributes(schema: defs.OpSchema) -> list[str]:
    return [name for name, item in attributes_of(schema).items() if item.required]


@cache
def has_body(schema: defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body_of(schema: Any, opset: int, node: bytes, inputs: Sequence[Any]) -> bytes:
    """Return the standard's FunctionProto for a NodeProto, given the values of its inputs."""
    is_typed = schema.has_context_dependent_function
    return _body_for(schema, opset, node, tuple(map(_form_of, inputs)) if is_typed else ())


def _form_of(value: Any) -> _Form:
    if value is None:
        return None
    return ELEMENT_TYPES[value.dtype], tuple(None if is_open(n) else n for n in value.shape)


@lru_cache(256)
def _body_for(schema: Any, opset: int, node: bytes, forms: tuple[_Form, ...]) -> bytes:
    depends = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if depends
        else schema.function_opset_versions
    )
    version = max((item for item in versions if item <= opset), default=min(versions))
    if not depends:
        return schema.get_function_with_opset_version(version)  # type: ignore[no-any-return]
    types = [
        b"" if x is None else helper.make_tensor_type_proto(*x).SerializeToString() for x in forms
    ]
    try:
        return schema.get_context_dependent_function_with_opset_version(version, node, types)  # type: ignore[no-any-return]
    except (InferenceError, RuntimeError) as error:
        raise ValueError(str(error)) from None


@cache
def type_variables(schema: defs.OpSchema) -> tuple[list[str | None], str]:
    """Return the type variable of each input, None if it need match no other, and the output's."""
    inputs = [item.type_str if item.is_homogeneous else None for item in schema.inputs]
    return inputs, schema.outputs[0].type_str
