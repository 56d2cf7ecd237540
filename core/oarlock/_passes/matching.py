"""Patterns: trees of ops that are written like the code that they find.

`x * call("sigmoid", x)` finds a SiLU. A pattern that stands in two places must match one value.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol

from oarlock._base.dtypes import DType
from oarlock._graph.ir import Node, Value, ValueKind
from oarlock._native import Tensor

COMMUTATIVE = ("add", "multiply")


class Source(Protocol):
    """The graph in which patterns are looked for."""

    def producer(self, value: object) -> Node | None: ...

    def number_in(self, value: object) -> float | None: ...

    def constant_in(self, value: object) -> Tensor | None: ...

    def users(self, node: Node) -> Sequence[Node | None]: ...

    def may_change(self, value: Value) -> bool: ...

    def is_exposed(self, value: Value) -> bool: ...


class Match:
    """What each pattern stands for, and the nodes that calls have matched."""

    __slots__ = ("bound", "dtype", "nodes", "source")

    def __init__(
        self, source: Source, dtype: DType, bound: dict["Pattern", Any], nodes: tuple[Node, ...]
    ) -> None:
        self.source, self.dtype, self.bound, self.nodes = source, dtype, bound, nodes

    def __getitem__(self, pattern: "Pattern") -> Any:
        """Return None for a pattern in an alternative that was not taken."""
        return self.bound.get(pattern)

    def node(self, pattern: "Pattern") -> Any:
        return self.bound[pattern].producer if pattern in self.bound else None

    def binding(self, pattern: "Pattern", value: Any, *nodes: Node) -> "Match":
        return Match(self.source, self.dtype, self.bound | {pattern: value}, self.nodes + nodes)


class Pattern:
    def matches(self, given: Any, match: Match) -> Iterator[Match]:
        """Yield each way in which it matches an argument, given what has matched so far."""
        if self not in match.bound:
            yield from self._matches(given, match)
        elif match.bound[self] is given:
            yield match

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        raise NotImplementedError

    def roots(self, present: Collection[str]) -> set[str]:
        """Return the ops at which it may end, in a graph that has only those that are present."""
        return {"any"}

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)

    def __add__(self, other: Any) -> "Pattern":
        return call("add", self, other)

    def __sub__(self, other: Any) -> "Pattern":
        return call("subtract", self, other)

    def __mul__(self, other: Any) -> "Pattern":
        return call("multiply", self, other)

    def __truediv__(self, other: Any) -> "Pattern":
        return call("divide", self, other)

    def __pow__(self, other: Any) -> "Pattern":
        return call("pow", self, other)

    def __matmul__(self, other: Any) -> "Pattern":
        return call("matmul", self, other)

    def __neg__(self) -> "Pattern":
        return call("negative", self) | self * -1


class AnyTensor(Pattern):
    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        if type(given) is Value and given.kind is ValueKind.TENSOR and given.shape is not None:
            yield match.binding(self, given)


class AnyNumber(Pattern):
    """A real number that is known while planning: a Python scalar or a 0-D constant."""

    def __init__(self, accepts: Callable[[float, DType], bool] = lambda *_: True) -> None:
        self._accepts = accepts

    def matches(self, given: Any, match: Match) -> Iterator[Match]:
        number = match.source.number_in(given)
        if number is not None and self._accepts(number, match.dtype):
            yield match.binding(self, number)


class _Omitted(Pattern):
    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        if given is None:
            yield match


def near(wanted: float) -> Pattern:
    """A number that is this one, but for the last bits of the dtype that is computed in."""

    def accepts(number: float, dtype: DType) -> bool:
        return math.isclose(number, wanted, rel_tol=2**-50 if dtype.itemsize == 8 else 2**-22)

    return AnyNumber(accepts)


class _Either(Pattern):
    def __init__(self, *alternatives: Pattern) -> None:
        self._alternatives = alternatives

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        for alternative in self._alternatives:
            for found in alternative.matches(given, match):
                yield found.binding(self, given)

    def roots(self, present: Collection[str]) -> set[str]:
        return {name for item in self._alternatives for name in item.roots(present)}


class _Call(Pattern):
    def __init__(self, names: list[str], operands: list[Pattern], when: Any) -> None:
        self._names, self._operands, self._when = names, operands, when
        self._takes_number = any(isinstance(item, AnyNumber) for item in operands)

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        node = given.producer if type(given) is Value else None
        if node is None or node.op.name not in self._names:
            return
        arguments = list(node.arguments.values())
        if self._takes_number and len([x for x in node.operands if x.shape]) == len(arguments):
            return  # The usual miss, found early.
        if match.source.producer(given) is None or not self._when(node):
            return
        match = match.binding(self, given, node)
        if type(arguments[0]) is list:  # The patterns are for the items.
            arguments = arguments[0]
            if len(arguments) != len(self._operands):
                return
        yield from _each_matches(self._operands, arguments, match)
        if node.op.name in COMMUTATIVE:
            yield from _each_matches(self._operands, arguments[::-1], match)

    def roots(self, present: Collection[str]) -> set[str]:
        names = {name for name in self._names if name in present}
        return names if names and all(item.roots(present) for item in self._operands) else set()


def _each_matches(patterns: list[Pattern], arguments: list[Any], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for found in patterns[0].matches(arguments[0], match):
        yield from _each_matches(patterns[1:], arguments[1:], found)


def call(names: str, *operands: Any, when: Callable[[Node], object] = lambda _: True) -> Pattern:
    """A call of any of these ops, whose first arguments match. A number or None must be equal."""

    def pattern(item: Any) -> Pattern:
        if item is None:
            return _Omitted()
        return item if isinstance(item, Pattern) else AnyNumber(lambda number, _: number == item)

    return _Call(names.split(), list(map(pattern, operands)), when)


def is_on_last_axis(node: Node) -> bool:
    return node.arguments["axis"] in (-1, len(node.output.shape or ()) - 1)
