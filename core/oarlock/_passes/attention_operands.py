"""Finding what the query, the keys and the values of an attention were made from."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock._base.dtypes import float32
from oarlock._graph import lengths
from oarlock._graph.ir import Node, Value
from oarlock._ops.shape.views import permute_dims
from oarlock._passes.fusions import is_moderate
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock._passes.matching import Match, Pattern, Source
from oarlock._passes.rewriting import Emitter


class Origin(NamedTuple):
    """An operand is `permute_dims(value, axes) * factor`, perhaps widened or repeated."""

    value: Value
    axes: tuple[int, ...]
    heads: lengths.Dim  # Of the operand.
    factor: float = 1
    nodes: tuple[Node, ...] = ()  # Those that make the operand, and serve nothing else.
    saves_work: bool = False  # Whether any of those is more than a view.

    def arranged(self, emit: Emitter, order: Sequence[int]) -> Value:
        """Return the value with the operand's axes in this order."""
        axes = [self.axes[axis] for axis in order]
        return self.value if axes == sorted(axes) else emit(permute_dims, x=self.value, axes=axes)


class Operand(Pattern):
    """Any tensor of three axes or more, with its heads third from the end. It gives an Origin."""

    def __init__(self, may_be_scaled: bool, is_cached: bool) -> None:
        self._may_be_scaled, self._is_cached = may_be_scaled, is_cached

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        if type(given) is not Value or len(shape := given.shape or ()) < 3:
            return
        found = own = Origin(given, tuple(range(len(shape))), shape[-3])
        while (earlier := self._earlier(found, match.source)) is not None:
            found = earlier
        yield match.binding(self, found, *found.nodes)
        if found.nodes:  # A write may lie between those and the attention.
            yield match.binding(self, own)

    def _earlier(self, origin: Origin, source: Source) -> Origin | None:
        node = _private(origin.value, source)
        if node is None or not node.operands:
            return None
        name, x = node.op.name, node.operands[0]
        step = origin._replace(value=x, nodes=(*origin.nodes, node))
        if name in PERMUTATIONS.split():
            order = axes_of(node)
            return step._replace(axes=tuple(order[axis] for axis in origin.axes))
        step = step._replace(saves_work=True)
        if name == "reshape" and (flipped := _flipped_as_a_stack(step, node, source)) is not None:
            return flipped
        if name in ("multiply", "divide"):
            return _unscaled(step, node, source) if self._may_be_scaled else None
        if not self._is_cached:
            return None
        if name in ("astype", "clone"):
            is_half = x.dtype.kind == "float" and x.dtype.itemsize == 2
            is_exact = x.dtype is node.output.dtype or (is_half and node.output.dtype is float32)
            return step if is_exact else None
        return _unrepeated(step, node.output.shape, source) if name == "reshape" else None


def _private(value: Value, source: Source) -> Node | None:
    node = source.producer(value)
    return node if node is not None and len(source.users(node)) == 1 else None


def _unscaled(step: Origin, node: Node, source: Source) -> Origin | None:
    x, y = node.arguments.values()
    if node.op.name == "multiply" and source.number_in(x) is not None:
        x, y = y, x
    number = source.number_in(y)
    if not number or type(x) is not Value or not is_moderate(number):
        return None
    if (x.shape, x.dtype) != (node.output.shape, node.output.dtype):
        return None
    factor = number if node.op.name == "multiply" else 1 / number
    return step._replace(value=x, factor=step.factor * factor)


def _flipped_as_a_stack(step: Origin, splitting: Node, source: Source) -> Origin | None:
    """PyTorch's exporter merges the leading axes, transposes, and splits them again."""
    flip = _private(step.value, source)
    if flip is None or flip.op.name not in PERMUTATIONS.split() or axes_of(flip) != [0, 2, 1]:
        return None
    merging = _private(flip.operands[0], source)
    if merging is None or merging.op.name != "reshape":
        return None
    x, (*batch, rows, columns) = merging.operands[0], splitting.output.shape or (1, 1)
    if (merging.output.shape or ())[1:] != (columns, rows):
        return None
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    axes = tuple(order[axis] for axis in step.axes)
    step = step._replace(value=x, axes=axes, nodes=(*step.nodes, flip, merging))
    shape = (*batch, columns, rows)  # A reshape to this may have been merged with that one.
    return step if x.shape == shape else _unrepeated(step, shape, source)


def _unrepeated(step: Origin, merged: lengths.Dims | None, source: Source) -> Origin | None:
    """Undo the insertion of an axis after the heads, its broadcast, and the merging of the two."""
    nodes, axis = [], step.axes[-3]
    node = _private(step.value, source)
    if node is not None and node.op.name == "clone":
        nodes.append(node)
        node = _private(node.operands[0], source)
    if node is None or node.op.name != "broadcast_to":
        return None
    inserting = _private(node.operands[0], source)
    if inserting is None or not _inserts_axis(inserting, axis + 1):
        return None
    x, spread = inserting.operands[0], node.output.shape or ()
    shape = x.shape or ()
    before, heads, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if spread[: axis + 1] != (*before, heads) or spread[axis + 2 :] != after:
        return None
    if merged != (*before, lengths.multiply(heads, spread[axis + 1]), *after):
        return None
    return step._replace(value=x, nodes=(*step.nodes, *nodes, node, inserting))


def only_adds_axes(node: Node) -> bool:
    """Whether it keeps the elements in their order. Its shapes must be compared too."""
    if node.op.name != "getitem":
        return node.op.name in ("expand_dims", "reshape")
    key = node.arguments["key"]
    items = key if isinstance(key, tuple) else [key]
    return all(item is None or item is ... or item == slice(None) for item in items)


def _inserts_axis(node: Node, axis: int) -> bool:
    shape = node.operands[0].shape or () if only_adds_axes(node) else ()
    return len(shape) >= axis and node.output.shape == (*shape[:axis], 1, *shape[axis:])
