"""Turning a program into the plan that some results need."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from oarlock._base.places import Place, placed_on
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign, assign_to_fresh_memory
from oarlock._plans.compiling import Plan
from oarlock._plans.graph import Body, Graph, Slot, Step, call
from oarlock._plans.passes import improve
from oarlock._static.gradients import differentiate
from oarlock._static.inputs import set_outside_the_plan
from oarlock._static.program import Node, Program, Value, substituted
from oarlock._static.variable import Variable


def needed_nodes(
    program: Program, fetches: Sequence[Value], kept_values: Sequence[Value] = ()
) -> list[Node]:
    """A node is needed for its outputs, or for writing to memory that is read later or is kept."""
    needed = {value._slot for value in fetches}
    read = {value._storage()._slot for value in (*fetches, *kept_values)}
    kept = []
    for node in reversed(program._body.nodes):
        inner = list(node.with_inner())
        if (
            node.name == "store"
            or any(output._slot in needed for output in node.outputs)
            or any(value._storage()._slot in read for item in inner for value in item.writes)
            or any(item.name in program._effects for item in inner)
        ):
            kept.append(node)
            for value in (value for item in inner for value in item.reads()):
                needed.add(value._slot)
                read.add(value._storage()._slot)
    return kept[::-1]


def make_plan(
    nodes: list[Node],
    inputs: Sequence[Value],
    results: Sequence[Value],
    place: Place,
    lasting: Mapping[int, Hashable],
    tracks_gradients: bool = False,
) -> Plan:
    """`lasting` has the slot of each input that outlives a run. A weight's value names it."""
    lowering = _Lowering(nodes, place, lasting, tracks_gradients)
    graph = Graph(lowering.body(nodes, inputs, results))
    if not lowering.tracks_gradients:
        _share_constants(graph)
        improve(graph)
    return Plan(graph)


class _Lowering:
    def __init__(
        self, nodes: list[Node], place: Place, lasting: Mapping[int, Hashable], is_tracked: bool
    ) -> None:
        every = [inner for node in nodes for inner in node.with_inner()]
        gradients = [node for node in every if node.function is differentiate]
        self.tracks_gradients = is_tracked or bool(gradients)
        self._place = place
        self._lasting = lasting
        self._slots: dict[int, Slot] = {}
        self._last_gradient = gradients[-1] if gradients else None
        self._leaves = {x._slot for node in gradients for x in node.arguments["inputs"]}
        self._reassigned = {
            value._slot for node in every if node.name.startswith("assign") for value in node.writes
        }
        values = (value for node in every for value in (*node.outputs, *node.block_inputs))
        self._sharers = Counter(value._storage()._slot for value in values)

    def body(self, nodes: list[Node], inputs: Sequence[Value], results: Sequence[Value]) -> Body:
        steps = []
        for node in nodes:
            if node.function is not set_outside_the_plan:
                steps.append(self._step(node))
            for output in node.outputs if self.tracks_gradients else ():
                if output._slot in self._leaves or getattr(output, "_chosen_stop", None):
                    slot = self._slot(output)
                    # An input that is stopped later keeps the gradients that were recorded.
                    is_kept = node.function is set_outside_the_plan and output._slot in self._leaves
                    arguments = {"x": slot, "is_wanted": is_kept or not output._chosen_stop}
                    steps.append(Step(node.name, _tracked, arguments, [slot], node.location))
        return Body(steps, list(map(self._slot, inputs)), list(map(self._slot, results)))

    def _slot(self, value: Any) -> Slot:
        slot = self._slots.get(value._slot)
        if slot is None:
            is_fixed = isinstance(value, Variable) and value._slot not in self._reassigned
            slot = self._slots[value._slot] = Slot(
                tuple(value.shape) if is_fixed else None,
                value.dtype,
                value._place or self._place,
                value._storage()._slot,
                self._lasting.get(value._slot),
            )
        return slot

    def _step(self, node: Node) -> Step:
        outputs = list(map(self._slot, node.outputs))
        function = self._function(node)
        if outputs and outputs[0].place != self._place:
            function = partial(_call_on, outputs[0].place, function)
        return Step(
            node.name,
            function,
            {name: substituted(value, self._slot) for name, value in node.arguments.items()},
            outputs,
            node.location,
            list(map(self._slot, node.writes)),
            {
                name: self.body(block.nodes, node.block_inputs, block.results)
                for name, block in node.blocks.items()
            },
        )

    def _function(self, node: Node) -> Callable[..., Any]:
        if node.function is differentiate and node is not self._last_gradient:
            return partial(differentiate, create_graph=True)  # A later one may go through it.
        output = node.arguments.get("output")
        if (
            node.function is assign
            and isinstance(output, Variable)
            and output._slot not in self._lasting
            and self._sharers[output._storage()._slot] == 1
        ):
            return assign_to_fresh_memory
        return node.function


def _share_constants(graph: Graph) -> None:
    """A constant that no run writes to or returns needs no copy."""
    exposed = graph.exposed_memory()
    for body in graph.body.with_inner():
        for step in body.steps:
            if step.name == "constant" and (slot := step.outputs[0]).memory not in exposed:
                value = step.arguments["x"]
                if value.place == slot.place:
                    graph.constants[slot], slot.source = value, id(value)
        body.steps = [s for s in body.steps if not s.outputs or s.outputs[0] not in graph.constants]


def _tracked(x: Tensor, is_wanted: bool) -> Tensor:
    if not is_wanted or x.stop_gradient:
        x = x.detach()
        x.stop_gradient = not is_wanted
    return x


def _call_on(place: Place, function: Callable[..., Any], /, **arguments: Any) -> Any:
    with placed_on(place):
        return call(function, arguments)
