"""The read-only view of a graph that a backend's compiler gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from oarlock._base.dtypes import DType
from oarlock._base.nested import leaves, mapped


class Value:
    """What a node reads or gives. Values compare by identity."""

    __slots__ = ("_dtype", "_kind", "_name", "_read", "_shape")

    def __init__(
        self,
        name: str,
        kind: Literal["tensor", "weight", "number"],
        shape: tuple[int | str, ...],
        dtype: DType,
        read: Callable[[], Any] | None,
    ) -> None:
        self._name, self._kind, self._shape, self._dtype = name, kind, shape, dtype
        self._read = read

    @property
    def name(self) -> str:
        """An identifier that no other value of its graph has."""
        return self._name

    @property
    def kind(self) -> Literal["tensor", "weight", "number"]:
        """A "weight" is fixed for a build. A "number" stands in attributes, and has shape ()."""
        return self._kind

    @property
    def shape(self) -> tuple[int | str, ...]:
        """A string is an open length. Equal strings are equal lengths in every run."""
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def data(self) -> Any:
        """A weight's elements, as a read-only C-contiguous NumPy array, or else None.

        `supports` sees only those of constants, since other weights may yet be written to.
        """
        return None if self._read is None else self._read()

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype.name}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`outputs = op(**operands, **attributes)`, where `op` names an op or is "getitem"."""

    op: str
    operands: Mapping[str, Value | tuple[Value, ...] | None]
    attributes: Mapping[str, Any]
    outputs: tuple[Value, ...]
    _has_onnx: Callable[[], bool]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The values among its operands, and then any numbers among its attributes."""
        return tuple(leaves([*self.operands.values(), *self.attributes.values()], Value))

    @property
    def has_onnx(self) -> bool:
        """Whether `Graph.to_onnx` can write it. That needs the extra `onnx`."""
        return self._has_onnx()

    def __repr__(self) -> str:
        given = mapped({**self.operands, **self.attributes}, Value, lambda item: _Name(item.name))
        arguments = ", ".join(f"{name}={item!r}" for name, item in given.items())
        return f"{', '.join(map(repr, self.outputs))} = {self.op}({arguments})"


class _Name(str):
    __repr__ = str.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A part of a plan. Its nodes are in an order in which they can run, and write to nothing."""

    inputs: tuple[Value, ...]
    weights: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    _to_onnx: Callable[[], Any]

    def to_onnx(self) -> Any:
        """Return it as an `onnx.ModelProto`, whose inputs and outputs have their values' names.

        That needs the extra `onnx`. ValueError if a node lacks `has_onnx`.
        """
        return self._to_onnx()

    def __repr__(self) -> str:
        lines = [
            f"graph({', '.join(map(repr, self.inputs))}) {{",
            *(f"  {item!r} = weight" for item in self.weights),
            *(f"  {item!r}" for item in self.nodes),
            f"}} -> ({', '.join(item.name for item in self.outputs)})",
        ]
        return "\n".join(lines)
