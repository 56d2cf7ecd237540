"""A graph as text."""

from collections.abc import Callable, Iterator
from typing import Any

from oarlock._base.nested import mapped
from oarlock._graph.intrinsics import DATA, PARAMETER
from oarlock._graph.ir import Block, Graph, Node, Value, ValueKind
from oarlock._graph.lengths import Symbol, as_text
from oarlock._native import Tensor

_MOST_ELEMENTS_SHOWN = 4


class _Verbatim(str):
    def __repr__(self) -> str:
        return self


def type_text(value: Value, length_text: Callable[[Any], str] = repr) -> str:
    if value.kind is ValueKind.NUMBER:
        return value.dtype.kind
    if value.kind is ValueKind.ARRAY:
        return f"array of {value.dtype.name}"
    shape = "..." if value.shape is None else ", ".join(map(length_text, value.shape))
    return f"{value.dtype.name}[{shape}]"


class _Printer:
    """Shows values by the labels that they were recorded with."""

    def __init__(self, note: Callable[[Node], str] = lambda _: "") -> None:
        self._note = note

    def label(self, value: Value) -> str:
        return value.label

    def length(self, length: Any) -> str:
        return repr(length)

    def typed(self, value: Value) -> str:
        return f"{self.label(value)}: {type_text(value, self.length)}"

    def labels(self, values: list[Value]) -> str:
        return ", ".join(map(self.label, values))

    def lines(self, block: Block, indent: str) -> Iterator[str]:
        for node in block.nodes:
            arguments = ", ".join(
                f"{name}={mapped(value, (Value, Tensor), self._argument)!r}"
                for name, value in node.arguments.items()
                if value is not None and node.op not in (DATA, PARAMETER)
            )
            outputs = ", ".join(map(self.typed, node.outputs)) + " = " * bool(node.outputs)
            note = self._note(node)
            yield f"{indent}{outputs}{node.op.name}({arguments}){'  # ' * bool(note)}{note}"
            for name, inner in node.blocks.items():
                yield f"{indent}  {name}({self.labels(inner.inputs)}) {{"
                yield from self.lines(inner, indent + "    ")
                yield f"{indent}  }} -> ({self.labels(inner.results)})"

    def _argument(self, item: Value | Tensor) -> _Verbatim:
        if isinstance(item, Value):
            return _Verbatim(self.label(item))
        return _Verbatim(item.tolist() if item.size <= _MOST_ELEMENTS_SHOWN else "...")


class _RenumberingPrinter(_Printer):
    """Numbers values, and the open lengths that have no name, in the order of their first use."""

    def __init__(self, note: Callable[[Node], str]) -> None:
        super().__init__(note)
        self._values: dict[Value, str] = {}
        self._symbols: dict[Symbol, str] = {}

    def label(self, value: Value) -> str:
        return value.name or self._values.setdefault(value, f"%{len(self._values) + 1}")

    def length(self, length: Any) -> str:
        names = self._symbols
        return as_text(
            length, lambda item: item.name or names.setdefault(item, f"?{len(names) + 1}")
        )


def program_text(body: Block) -> str:
    return "\n".join(["program {", *_Printer().lines(body, "  "), "}"])


def graph_text(graph: Graph, note: Callable[[Node], str] = lambda _: "") -> str:
    """Return a graph with a line for each node, which ends with its `note`."""
    printer, body = _RenumberingPrinter(note), graph.body
    inputs = [f"  {printer.typed(value)}," for value in body.inputs]
    lines = ["graph(", *inputs, ") {", *printer.lines(body, "  ")]
    return "\n".join([*lines, f"}} -> ({printer.labels(body.results)})"])
