"""A part: nodes that a backend's compiler runs as one."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from oarlock._base.places import Place
from oarlock._dispatch.choice import choices_in_force
from oarlock._dispatch.compilers import Compiler
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Node, Value
from oarlock._passes.canonical import is_call
from oarlock._passes.extraction import extract
from oarlock._passes.lowering import allow_empty_axes
from oarlock._passes.repeats import call_key

_MOST_OPS_NAMED = 4


def _needs_a_plan(*_: object) -> NoReturn:
    raise AssertionError("a plan gives each part a runner of its own")


PART = intrinsics.declare("part", "name part inputs weights", _needs_a_plan)


class Part:
    """Its graph has canonical nodes, and takes `inputs` and then `weights`."""

    def __init__(
        self,
        compiler: Compiler,
        nodes: Sequence[Node],
        inputs: Sequence[Value],
        weights: Sequence[Value],
        results: Sequence[Value],
        place: Place,
    ) -> None:
        self.compiler = compiler
        self.graph = _copy(nodes, inputs, weights, results, place)
        self.inputs = self.graph.body.inputs[: len(inputs)]
        self.weights = self.graph.body.inputs[len(inputs) :]
        self.runner: Any = None  # Shared by the plans that have this part.
        self.failure: str | None = None  # What its compiler did wrong in the last run.

    def copy_of_graph(self) -> Graph:
        body = self.graph.body
        return _copy(body.nodes, self.inputs, self.weights, body.results, self.graph.place)

    def __repr__(self) -> str:
        """Name its commonest ops."""
        counts = Counter(node.op.name for node in self.graph.body.nodes if is_call(node))
        named = counts.most_common(_MOST_OPS_NAMED)
        rest = counts.total() - sum(count for _, count in named)
        words = [name if count == 1 else f"{count} {name}" for name, count in named]
        return f"({', '.join(words)}{f' and {rest} more' * bool(rest)})"


def _copy(
    nodes: Sequence[Node],
    inputs: Sequence[Value],
    weights: Sequence[Value],
    results: Sequence[Value],
    place: Place,
) -> Graph:
    graph = extract(nodes, [*inputs, *weights], results, place, {x: x.source for x in weights})
    pairs = zip(nodes, graph.body.nodes, strict=True)
    allow_empty_axes([copy for node, copy in pairs if node.fallback])
    return graph


# A graph is planned again when kernels come or go, and for `explain`. That must cost no build.
_parts: WeakValueDictionary[Hashable, Part] = WeakValueDictionary()


def shared(part: Part) -> Part:
    """Return an equal part of some live plan, or else this one."""
    body = part.graph.body
    values = [*body.inputs, *(value for node in body.nodes for value in node.outputs)]
    numbers = {value: number for number, value in enumerate(values)}
    symbols: dict[object, str] = {}

    def form(value: Value) -> Hashable:
        lengths = value.shape or ()
        shape = [n if type(n) is int else symbols.setdefault(n, str(len(symbols))) for n in lengths]
        return value.kind, value.dtype, value.source, *shape

    calls = (call_key(node, numbers.__getitem__) for node in body.nodes)
    results = tuple(numbers[value] for value in body.results)
    key = part.compiler.backend, choices_in_force(), len(part.inputs), results
    return _parts.setdefault((key, *map(form, values), *calls), part)
