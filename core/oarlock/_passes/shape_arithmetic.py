"""Keeping lengths on the host, and reading each once.

Code may compute lengths as tensors, as in `reshape(x, [shape(x)[0] * 2, -1])`. On a device that
would take an upload, a kernel and a download, so this pass does it with Python's numbers instead.
"""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

from oarlock._base.dtypes import int32, int64
from oarlock._base.nested import mapped
from oarlock._graph import intrinsics, lengths
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.lengths import Dim, Open
from oarlock._passes.effects import Effects

Number = int | Value
_MOST_ENTRIES = 64
# The ops that give on lengths what Python's operators give.
_OPERATORS: dict[str, tuple[str, Callable[[Dim, Dim], Dim]]] = {
    "add": ("add", lengths.add),
    "subtract": ("sub", lengths.subtract),
    "multiply": ("mul", lengths.multiply),
    "floor_divide": ("floordiv", lengths.floor_divide),
    "remainder": ("mod", lengths.remainder),
}
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_SAME_ENTRIES = ("astype", "clone", "copy", "detach", "reshape", "expand_dims", "squeeze")


def simplify_lengths(graph: Graph) -> None:
    if any(node.op.name in ("length", "shape", "numel", "item") for node in graph.body.walk()):
        _Simplifier(Effects(graph)).block(graph.body, ChainMap())


class _Simplifier:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        # The elements of the vectors and 0-D tensors that hold lengths or small constants.
        self._entries: dict[Value, list[Number]] = {}
        self._nodes: list[Node] = []  # Of the block that is being rewritten, so far.
        self._location = ""

    def block(self, block: Block, axes: ChainMap[Dim, tuple[Value, int]]) -> None:
        """`axes` has the first tensor in scope with each open length. Reading a length from that
        one leaves later tensors free to be fused away.
        """
        outer, self._nodes = self._nodes, []
        self._note_axes(block.inputs, axes)
        for node in block.nodes:
            self._location = node.location
            if node.op is intrinsics.LENGTH and (form := node.output.form) and form in axes:
                x, axis = axes[form]
                node.set_arguments({"x": x, "axis": axis})
            self._use_numbers(node)
            for inner in node.blocks.values():
                self.block(inner, axes.new_child())
            self._nodes.append(self._followed(node, axes))
            self._note_axes(node.outputs, axes)
        block.nodes, self._nodes = self._nodes, outer

    def _note_axes(self, values: list[Value], axes: ChainMap[Dim, tuple[Value, int]]) -> None:
        for value in values:
            for axis, length in enumerate(value.shape or ()):
                if type(length) is Open:
                    axes.setdefault(length, (value, axis))

    def _use_numbers(self, node: Node) -> None:
        """Replace tensors by their numbers in a shape, a key or the bounds of a range."""

        def number(value: Value) -> Any:
            entries = self._entries.get(value, ())
            return entries[0] if len(entries) == 1 else value

        def scalar(value: Value) -> Any:
            return number(value) if value.shape == () else value

        if not any(value in self._entries for value in node.operands):
            return
        changed = {}
        if not isinstance(node.op, Intrinsic) and "shape" in node.arguments:
            shape = node.arguments["shape"]
            is_whole = type(shape) is Value and shape in self._entries
            changed["shape"] = self._entries[shape] if is_whole else mapped(shape, Value, number)
        elif node.op in (intrinsics.GETITEM, intrinsics.SETITEM, intrinsics.RANGE):
            names = {"key", "start", "stop", "step"}.intersection(node.arguments)
            read = scalar if node.op is intrinsics.SETITEM else number  # Its key may hold vectors.
            changed = {name: mapped(node.arguments[name], Value, read) for name in names}
        node.set_arguments(node.arguments | changed)

    def _followed(self, node: Node, axes: ChainMap[Dim, tuple[Value, int]]) -> Node:
        """Note the node's entries, if it has such, and return what is to stand for it."""
        if node.op is intrinsics.ITEM and (comparison := self._compared_on_host(node)):
            return comparison
        if len(node.outputs) != 1 or (output := node.output).dtype not in (int32, int64):
            return node
        shape = output.shape
        if shape is None or len(shape) > 1 or not output.is_known:
            return node
        if self._effects.is_written(output) or (entries := self._entries_of(node, axes)) is None:
            return node
        self._entries[output] = entries
        if shape or node.op is intrinsics.CONSTANT or self._effects.is_exposed(output):
            return node
        arguments = {"value": entries[0], "dtype": output.dtype}
        return Node(intrinsics.SCALAR, arguments, [output], node.location)

    def _compared_on_host(self, item: Node) -> Node | None:
        """Turn `(x == 3).item()` into `x.item() == 3`, which needs no kernel."""
        node = item
        while node is item or node.op.name == "reshape":
            value = node.arguments["x"]
            if value.producer is None or self._effects.may_change(value):
                return None
            node = value.producer
        if node.op.name not in _COMPARISONS:
            return None
        x, y = node.arguments.values()
        if type(x) is not Value or x.shape != () or x.dtype is not int64:
            return None
        if self._effects.may_change(x) or len(bound := self._given(y) or []) != 1:
            return None
        if type(bound[0]) is not int or abs(bound[0]) >= 2**31:
            return None
        number = self._number(intrinsics.ITEM, {"x": x}, lengths.unknown())
        arguments = {"operator": _COMPARISONS[node.op.name], "operands": [number, *bound]}
        return Node(intrinsics.ARITHMETIC, arguments, item.outputs, item.location)

    def _entries_of(
        self, node: Node, axes: ChainMap[Dim, tuple[Value, int]]
    ) -> list[Number] | None:
        name, (first, *others) = node.op.name, list(node.arguments.values()) or [None]
        if node.op in (intrinsics.SHAPE, intrinsics.NUMEL) and first.shape is not None:
            found = [self._length(n, *axes.get(n, (first, i))) for i, n in enumerate(first.shape)]
            count: Any = 1
            for length in found if name == "numel" else ():
                count = self._computed("multiply", count, length)
            return found if name == "shape" else [count]
        if node.op is intrinsics.CONSTANT:
            is_small = first.size <= _MOST_ENTRIES and first.place.kind == "cpu"
            return list(first.tolist() if first.ndim else [first.item()]) if is_small else None
        if name == "concat":
            parts = list(map(self._given, first))
            return None if None in parts else [entry for part in parts for entry in part or ()]
        if name == "full":
            is_number = not node.output.shape and node.output.dtype is int64
            return self._given(others[0]) if is_number else None
        if (entries := self._given(first)) is None:
            return None
        if name in _SAME_ENTRIES:
            # Narrowing to int32 could wrap a product, but not a length that ops take as one.
            is_safe = all(map(_is_plain_length, entries)) or node.output.dtype is int64
            return entries if is_safe else None
        if name == "getitem" and first.shape and len(node.operands) == 1:
            key = others[0]
            return (
                entries[key] if type(key) is slice else [entries[key]] if type(key) is int else None
            )
        if name in _OPERATORS and (second := self._given(others[0])) is not None:
            return self._combined(name, entries, second, node.output)
        return None

    def _given(self, argument: Any) -> list[Number] | None:
        if type(argument) is not Value:
            return [argument] if type(argument) is int else None
        is_int = argument.kind is ValueKind.NUMBER and argument.form is not None
        return [argument] if is_int else self._entries.get(argument)

    def _combined(
        self, name: str, first: list[Number], second: list[Number], output: Value
    ) -> list[Number] | None:
        """None if it might overflow or divide by zero, which ops and Python do differently."""
        constants = [abs(item) for item in (*first, *second) if isinstance(item, int)]
        if output.dtype is not int64 or max(constants, default=0) >= 2**31:
            return None
        if len(constants) == len(first) + len(second):  # Folding will see to it.
            return None
        if name in ("floor_divide", "remainder") and not all(type(n) is int and n for n in second):
            return None
        count = len(second) if len(first) == 1 else len(first)
        pairs = zip((first * count)[:count], (second * count)[:count], strict=True)
        return [self._computed(name, *pair) for pair in pairs]

    def _length(self, length: Dim, x: Value, axis: int) -> Number:
        return self._number(intrinsics.LENGTH, {"x": x, "axis": axis}, length)

    def _computed(self, name: str, *operands: Any) -> Number:
        operator, function = _OPERATORS[name]
        form = function(*(n if isinstance(n, int) else n.form for n in operands))
        arguments = {"operator": operator, "operands": list(operands)}
        return self._number(intrinsics.ARITHMETIC, arguments, form)

    def _number(self, op: Intrinsic, arguments: dict[str, Any], form: Dim) -> Number:
        if isinstance(form, int):
            return form
        output = Value(None, int64, kind=ValueKind.NUMBER)
        output.form = form
        self._nodes.append(Node(op, arguments, [output], self._location))
        return output


def _is_plain_length(entry: Number) -> bool:
    if isinstance(entry, int):
        return abs(entry) < 2**31
    return entry.producer is not None and entry.producer.op is intrinsics.LENGTH
