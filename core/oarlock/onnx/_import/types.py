"""The declared types of a graph's inputs and outputs."""

from dataclasses import dataclass
from typing import Literal

from onnx import TypeProto

from oarlock.onnx._dtypes import element_name


@dataclass(frozen=True)
class ValueType:
    """For a container, `element` and `shape` are those of the tensors in it."""

    kind: Literal["tensor", "seq", "optional", "map"]
    element: int
    shape: tuple[int | str | None, ...] | None  # None if not even the rank is declared.
    inner: "ValueType | None" = None
    key: int = 0  # The element type of a map's keys.

    def __str__(self) -> str:
        """As ONNX writes it: "seq(tensor(float))"."""
        if self.inner is None:
            return f"tensor({element_name(self.element)})"
        key = f"{element_name(self.key)}," if self.kind == "map" else ""
        return f"{self.kind}({key}{self.inner})"

    def elements(self) -> set[int]:
        own = {self.key} if self.kind == "map" else set()
        return {self.element} if self.inner is None else own | self.inner.elements()


def value_type(proto: TypeProto) -> ValueType | None:
    """Return None if it declares nothing."""
    kind: Literal["seq", "optional", "map"]
    match proto.WhichOneof("value"):
        case None:
            return None
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(map(_length, tensor.shape.dim)) if tensor.HasField("shape") else None
            return ValueType("tensor", tensor.elem_type, shape) if tensor.elem_type else None
        case "sequence_type":
            kind, held = "seq", proto.sequence_type.elem_type
        case "optional_type":
            kind, held = "optional", proto.optional_type.elem_type
        case "map_type":
            kind, held = "map", proto.map_type.value_type
        case other:
            raise NotImplementedError(f"values of {other.replace('_', ' ')}")
    if (inner := value_type(held)) is None:
        return None
    return ValueType(kind, inner.element, inner.shape, inner, proto.map_type.key_type)


def _length(dim: object) -> int | str | None:
    """Exporters also write an open length as -1, or name it "?"."""
    value = getattr(dim, dim.WhichOneof("value") or "dim_param")  # type: ignore[attr-defined]
    if isinstance(value, int):
        return value if value >= 0 else None
    return value if isinstance(value, str) and value not in ("", "?") else None
