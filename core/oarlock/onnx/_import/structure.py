"""A model's graph, once it is parsed and checked. It holds nothing of the ModelProto."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.onnx._import.types import ValueType
from oarlock.onnx._values import HostValue


class Call(NamedTuple):
    node: bytes  # A NodeProto.
    opsets: tuple[tuple[str, int], ...]


@dataclass(eq=False, slots=True)
class Node:
    name: str
    domain: str
    op_type: str
    opset: int
    inputs: list[str]  # "" for one that is left out.
    outputs: list[str]
    attributes: dict[str, Any]
    function: "Graph | None" = None  # The body of a function that the model defines.
    source: Call | None = None  # If the standard has a function body for it.
    released: list[str] = field(default_factory=list)  # The values that no later node reads.

    @property
    def label(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if type(value) is Graph]


@dataclass(eq=False)
class Graph:
    inputs: dict[str, ValueType | None]
    outputs: list[str]
    output_types: list[ValueType | None]
    # Its initializers and Constant nodes. A string is the name of a weight of the layer.
    constants: dict[str, HostValue | str]
    initializers: set[str]
    nodes: list[Node]  # Each after those that it reads.
    captured: set[str]  # What it reads of the graphs around it.

    def with_inner(self) -> Iterator["Graph"]:
        yield self
        for node in self.nodes:
            for inner in [node.function] if node.function else node.subgraphs():
                yield from inner.with_inner()
