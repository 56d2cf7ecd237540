"""Turning a program into the steps that some fetches need."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock import _native
from oarlock._declare.catalog import OPS
from oarlock._ops.assignment import assign, assign_to_fresh_memory
from oarlock._static.gradients import differentiate
from oarlock._static.inputs import set_outside_the_plan, store
from oarlock._static.program import Block, Node, Program, Value, substituted, values_in
from oarlock._static.variable import Variable

Slots = list[Any]


def needed_nodes(program: Program, fetches: Sequence[Value], keeps_parameters: bool) -> list[Node]:
    """A node is needed for its outputs, or for writing to memory that is read later or is kept."""
    needed = {value._slot for value in fetches}
    kept_values = program._parameters if keeps_parameters else []
    read = {value._storage()._slot for value in (*fetches, *kept_values)}
    kept = []
    for node in reversed(program._body.nodes):
        inner = list(node.with_inner())
        if (
            node.function is store
            or any(output._slot in needed for output in node.outputs)
            or any(value._storage()._slot in read for item in inner for value in item.writes)
        ):
            kept.append(node)
            for value in (value for item in inner for value in item.reads()):
                needed.add(value._slot)
                read.add(value._storage()._slot)
    return kept[::-1]


class Steps:
    """A native plan for a list of nodes, and the node behind each of its steps."""

    def __init__(self) -> None:
        self.native = _native.Plan()
        self.nodes: list[Node] = []

    def run(self, slots: Slots) -> None:
        try:
            self.native.run(slots)
        except Exception as error:
            node = self.nodes[slots[0]]
            origin = f"{node.name} was recorded at {node.location}"
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{error.args[0]}\n  {origin}",)
            else:
                error.add_note(origin)
            raise


class Plan:
    def __init__(self, program: Program, fetches: Sequence[Value]) -> None:
        nodes = needed_nodes(program, fetches, keeps_parameters=True)
        every = [inner for node in nodes for inner in node.with_inner()]
        gradients = [node for node in every if node.function is differentiate]
        self._last_gradient = gradients[-1] if gradients else None
        self._leaves = {x._slot for node in gradients for x in node.arguments["inputs"]}
        self._written = {value._storage()._slot for node in every for value in node.writes}
        values = [value for node in every for value in (*node.outputs, *node.block_inputs)]
        sharers = Counter(value._storage()._slot for value in (*values, *program._parameters))
        self._unshared = {value._slot for value in values if sharers[value._storage()._slot] == 1}
        self.inputs = [node for node in nodes if node.function is set_outside_the_plan]
        self.slot_count = next(program._slots)

        last_use = {
            value._slot: node
            for node in nodes
            for inner in node.with_inner()
            for value in (*inner.reads(), *inner.outputs, *inner.block_inputs)
        }
        for value in fetches:
            last_use.pop(value._slot, None)
        released: dict[Node, list[int]] = {}
        for slot, node in last_use.items():
            released.setdefault(node, []).append(slot)
        self.steps = self._compile(nodes, released)

    def writes_to(self, value: Value) -> bool:
        return value._storage()._slot in self._written

    def _compile(self, nodes: list[Node], released: dict[Node, list[int]]) -> Steps:
        steps = Steps()
        for node in nodes:
            if node.function is not set_outside_the_plan:
                self._add_call(steps, node)
                steps.nodes.append(node)
            for output in node.outputs if self._last_gradient else ():
                if output._slot in self._leaves or getattr(output, "_chosen_stop", None):
                    steps.native.add_function(
                        partial(_set_tracking, output._slot, not output._chosen_stop)
                    )
                    steps.nodes.append(node)
            for slot in released.get(node, ()) if steps.nodes else ():
                steps.native.release_after_last(slot)
        return steps

    def _add_call(self, steps: Steps, node: Node) -> None:
        values = list(node.arguments.values())
        is_flat = all(
            isinstance(item, Value) or next(values_in(item), None) is None for item in values
        )
        if node.name in OPS and is_flat and len(node.outputs) == 1:
            sources = [item._slot if isinstance(item, Value) else -1 for item in values]
            constants = tuple(None if isinstance(item, Value) else item for item in values)
            steps.native.add_op(node.function, constants, sources, node.outputs[0]._slot)
            return
        function = node.function
        if function is differentiate and node is not self._last_gradient:
            function = partial(differentiate, create_graph=True)  # A later one may go through it.
        output = node.arguments.get("output")
        if function is assign and isinstance(output, Variable) and output._slot in self._unshared:
            function = assign_to_fresh_memory
        blocks = {
            name: partial(_run_block, self._compile(block.nodes, {}), block, node.block_inputs)
            for name, block in node.blocks.items()
        }
        steps.native.add_function(partial(_run_node, node, function, blocks))


def _set_tracking(slot: int, is_wanted: bool, slots: Slots) -> None:
    if not is_wanted or slots[slot].stop_gradient:
        slots[slot] = slots[slot].detach()
        slots[slot].stop_gradient = not is_wanted


def _run_block(steps: Steps, block: Block, inputs: list[Value], slots: Slots, *values: Any) -> Any:
    for variable, value in zip(inputs, values, strict=True):
        slots[variable._slot] = value
    steps.run(slots)
    return [slots[result._slot] for result in block.results]


def _run_node(
    node: Node, function: Callable[..., Any], blocks: dict[str, Any], slots: Slots
) -> None:
    def read(value: Value) -> Any:
        return slots[value._slot]

    result = function(
        **{name: substituted(argument, read) for name, argument in node.arguments.items()},
        **{name: partial(block, slots) for name, block in blocks.items()},
    )
    results = result if blocks or len(node.outputs) > 1 else [result]
    for output, value in zip(node.outputs, results, strict=False):
        slots[output._slot] = value
