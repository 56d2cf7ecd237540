"""ONNX graphs as they are being written. They become protos once it is known what is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._graph.lengths import Dims


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph."""

    name: str
    dtype: DType
    shape: Dims | None
    is_sequence: bool = False


@dataclass(eq=False)
class Step:
    """An ONNX node. One with a `refusal` stands for what cannot be written."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    refusal: str | None = None

    @property
    def bodies(self) -> list["Body"]:
        return [item for item in self.attributes.values() if isinstance(item, Body)]


@dataclass(eq=False)
class Body:
    """The main graph, a branch or the body of a loop."""

    steps: list[Step] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.walk()

    def prune(self, needed: set[str]) -> None:
        """Drop the steps that no output needs, and add the names that the rest read to `needed`."""
        needed.update(port.name for port in self.outputs)
        kept = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(step.inputs)
                for body in step.bodies:
                    body.prune(needed)
        self.steps = kept[::-1]
