"""Common subexpression elimination, and dead code elimination."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from oarlock._base.nested import Identity
from oarlock._graph.ir import Block, Graph, Node, Value, ValueKind
from oarlock._native import Tensor
from oarlock._passes.effects import Effects


def call_key(node: Node, key_of: Callable[[Value], Hashable]) -> Hashable:
    """Return a key that is equal for two nodes that make the same call."""

    def frozen(item: Any) -> Any:
        kind = type(item)
        if kind is Value:
            return key_of(item)
        if kind is list or kind is tuple:
            return kind, *map(frozen, item)
        if kind is slice:
            return kind, frozen(item.start), frozen(item.stop), frozen(item.step)
        if item is None or kind in (bool, int, str):
            return kind, item
        return Identity(item) if kind is Tensor else (kind, repr(item))  # 0.0 equals -0.0.

    return (
        node.op,
        node.outputs[0].place if node.outputs else None,
        bool(node.fallback),
        *map(frozen, node.arguments.values()),
    )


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
