"""Writes and views, for a format whose values never change.

Each piece of memory is a Cell, whose wire a write replaces. A View reads it again after that.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from oarlock._graph.ir import Node, Value
from oarlock.onnx._export.intrinsics import DROPPED
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.wires import Wire, refuse, refused


class Cell:
    def __init__(self, wire: Wire, memory: Value, is_borrowed: bool) -> None:
        self.wire = wire
        self.memory = memory
        # Whether it may be another cell with the same `memory`, as a branch's result may.
        self.is_borrowed = is_borrowed
        self.is_contiguous = not is_borrowed  # False also where that cannot be told.
        self.owner: str | None = None  # For an input or a weight: what messages call it.
        self.doubt: str | None = None  # Why it cannot be read, if so.
        self.generation = 0  # Counts the times that it may have been given other memory.

    @property
    def cell(self) -> "Cell":
        return self

    def read(self) -> Wire:
        return self.wire if self.doubt is None else refused(self.doubt, self.wire)

    def write(self, wire: Wire) -> None:
        shape, is_sequence = self.wire.shape, self.wire.is_sequence
        self.wire = replace(wire, shape=shape, is_sequence=is_sequence)


class View:
    def __init__(
        self,
        base: "Cell | View",
        get: Callable[[Wire], Wire],
        put: Callable[[Wire, Wire], Wire] | None,
        is_contiguous: bool,
    ) -> None:
        """`put(whole, part)` is the inverse of `get(whole)`."""
        self._base, self._get, self._put = base, get, put
        self.cell: Cell = base.cell
        self.is_contiguous = is_contiguous
        self._generation = self.cell.generation
        self._whole = self.cell.wire
        self._wire = get(base.read())

    def read(self) -> Wire:
        if self._generation != self.cell.generation:
            return refused("a view of a tensor that assign may have reshaped", self._wire)
        is_current = self._whole is self.cell.wire and self.cell.doubt is None
        return self._wire if is_current else self._get(self._base.read())

    def write(self, wire: Wire) -> None:
        if self._put is None or self._generation != self.cell.generation:
            raise Unsupported("to a view that cannot be traced back")
        whole = self._base.read()
        self._base.write(self._put(whole, wire.shaped(self._wire.dims)))


Reference: TypeAlias = Cell | View


class Memory:
    """The cells in scope that some node may write to."""

    def __init__(self) -> None:
        self.cells: list[Cell] = []
        self._written: set[Value] = set()

    def expect(self, nodes: Iterable[Node]) -> None:
        """Call this before any cell is made for these nodes."""
        self._written |= written_by(nodes)

    def new_cell(self, value: Value, wire: Wire, is_borrowed: bool) -> Cell:
        cell = Cell(wire, value.memory, is_borrowed)
        if cell.memory in self._written:
            self.cells.append(cell)
        return cell

    def exposed_to(self, node: Node) -> list[Cell]:
        """Return the readable cells that a branch or a loop may change."""
        written = written_by([node])
        return [x for x in self.cells if x.memory in written and not (x.doubt or x.owner)]

    def note_write(self, cell: Cell) -> None:
        """Another cell may or may not be the same memory, so that nothing can tell its elements."""
        for other in self.cells:
            if other is cell or (
                other.memory is cell.memory and (other.is_borrowed or cell.is_borrowed)
            ):
                if other.owner is not None:
                    refuse(f"a write that may reach {other.owner}")
                elif other is not cell:
                    other.doubt = "a read of a tensor that a write to another may have changed"


def written_by(nodes: Iterable[Node]) -> set[Value]:
    every = (inner for node in nodes for inner in node.walk() if inner.op.name not in DROPPED)
    return {value.memory for node in every for value in node.writes}
