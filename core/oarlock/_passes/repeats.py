"""Common subexpression elimination, and dead code elimination."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from oarlock._base.nested import Identity
from oarlock._graph.ir import Block, Graph, Node, Value, ValueKind
from oarlock._native import Tensor, frozen
from oarlock._passes.effects import Effects


def call_key(node: Node, key_of: Callable[[Value], Hashable]) -> Hashable:
    """Return a key that is equal for two nodes that make the same call."""
    arguments = key_of_arguments((*node.arguments.values(),), key_of)
    return node.op, node.outputs[0].place if node.outputs else None, bool(node.fallback), arguments


def key_of_arguments(arguments: Any, key_of: Callable[[Value], Hashable]) -> Hashable:
    return frozen(arguments, Value, key_of, _key_of_other)


def _key_of_other(item: Any) -> object:
    return Identity(item) if type(item) is Tensor else (type(item), repr(item))  # 0.0 equals -0.0.


def merge_repeats(graph: Graph) -> None:
    _Merger(graph).block(graph.body, {})


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self._effects = Effects(graph)
        self._writes: Counter[Hashable] = Counter()  # So far, by region.
        self._renamed: dict[Value, Value] = {}

    def block(self, block: Block, earlier: dict[Hashable, Node]) -> None:
        """`earlier` has the calls that are in scope."""
        kept, outer_count = [], len(earlier)
        for node in block.nodes:
            node.rename(self._renamed)
            if node.is_pure and node.outputs and not any(map(self._is_unique, node.outputs)):
                first = earlier.setdefault(call_key(node, self._state_of), node)
                if first is not node:
                    for repeat, original in zip(node.outputs, first.outputs, strict=True):
                        repeat.may_alias(original)
                        self._renamed[repeat] = original
                    continue
            elif not node.is_pure:
                written = self._effects.regions_written_by(node)
                self._writes.update(written)  # Also before a loop, which comes round again.
                for inner in node.blocks.values():
                    self.block(inner, earlier)
                self._writes.update(written)
            kept.append(node)
        while len(earlier) > outer_count:
            earlier.popitem()
        block.nodes = kept
        block.results = [self._renamed.get(value, value) for value in block.results]

    def _is_unique(self, value: Value) -> bool:
        return value.kind is not ValueKind.NUMBER and self._effects.is_exposed(value)

    def _state_of(self, value: Value) -> Hashable:
        return value, self._writes.get(self._effects.region(value)) if self._writes else None


def remove_dead_nodes(graph: Graph) -> None:
    _remove_dead(graph.body, set())


def _remove_dead(block: Block, used: set[Value]) -> None:
    used.update(block.results)
    kept = []
    for node in reversed(block.nodes):
        if not node.is_pure or not used.isdisjoint(node.outputs):
            kept.append(node)
            for inner in node.blocks.values():
                _remove_dead(inner, used)
            used.update(node.reads())
    block.nodes = kept[::-1]
