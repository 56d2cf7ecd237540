"""Gradients in a program.

They are one node, which differentiates what the run has done so far as an eager tensor would. So
they follow branches, loops and unknown lengths with no rules of their own.
"""

from collections.abc import Sequence
from typing import Any

from oarlock._autograd.tape import carries_gradient
from oarlock._base.nested import mapped
from oarlock._graph.intrinsics import GRADIENTS
from oarlock._graph.ir import Intrinsic, Node, Value
from oarlock._native import Tensor
from oarlock._recording.builder import current_builder
from oarlock._recording.calls import differentiated_operands
from oarlock._recording.intrinsics import constant
from oarlock._recording.variable import Variable, captured, new_variable
from oarlock._static.program import checked_variables, default_main_program


def _passes_gradient(value: Value) -> bool:
    """A stopped value passes it again once something that needs one has been written to it."""
    is_stopped = value.stop_gradient and not value.needs_gradient
    return carries_gradient(value.dtype) and not is_stopped


def _differentiated_inputs(node: Node) -> list[Value]:
    if isinstance(node.op, Intrinsic):
        return node.reads()
    return differentiated_operands(node.op, node.arguments)


def _influences(targets: list[Value]) -> set[Value]:
    """Return the values from which a gradient may reach the targets."""
    sources: dict[Value, list[Value]] = {}
    written: dict[Value, list[Value]] = {}  # By memory, since a write shows in every view.
    for node in (node for block in current_builder().open_blocks for node in block.walk()):
        inputs = _differentiated_inputs(node)
        block_inputs = next((block.inputs for block in node.blocks.values()), [])
        for value in (*node.outputs, *block_inputs):
            sources.setdefault(value, []).extend(inputs)
        for value in node.writes:
            written.setdefault(value.memory, []).extend(inputs)
        # What a loop writes to its variables also reaches its outputs.
        for inner, output in zip(block_inputs, node.outputs, strict=False):
            sources[output].append(inner)
    reached: set[Value] = set()
    stack = list(targets)
    while stack:
        value = stack.pop()
        if value not in reached and _passes_gradient(value):
            reached.add(value)
            stack += sources.get(value, []) + written.pop(value.memory, [])
    return reached


def gradients(targets: Any, inputs: Any, target_gradients: Any = None) -> list[Any]:
    """Return the gradient of the targets for each input, or None if it is unused or stopped.

    It starts from `target_gradients`, or else from ones.
    """
    builder = current_builder()
    targets = checked_variables(builder, "gradients", "targets", targets, Variable)
    inputs = checked_variables(builder, "gradients", "inputs", inputs, Variable)
    reached = _influences([item._value for item in targets])
    used = {x._value: x for x in inputs if x._value in reached and not x.stop_gradient}
    found = record_gradients(targets, list(used.values()), target_gradients) if used else []
    outputs = dict(zip(used, found, strict=True))
    return [outputs.get(x._value) for x in inputs]


def record_gradients(targets: list[Variable], inputs: list[Variable], seeds: Any) -> list[Variable]:
    outputs = [new_variable(x._dims, x.dtype, needs_gradient=True) for x in inputs]
    for output, x in zip(outputs, inputs, strict=True):
        output._value.place = x._value.place
    seeds = mapped(captured(seeds), Tensor, lambda seed: constant("gradients", seed))
    arguments = {"targets": targets, "inputs": inputs, "seeds": seeds}
    current_builder().append(GRADIENTS, arguments, [item._value for item in outputs])
    return outputs


def append_backward(
    loss: Any, parameter_list: Sequence[Any] | None = None
) -> list[tuple[Any, Any]]:
    """Return a `(parameter, gradient)` pair for each parameter that the loss depends on."""
    parameters = (
        default_main_program().all_parameters() if parameter_list is None else parameter_list
    )
    pairs = zip(parameters, gradients(loss, parameters), strict=True)
    return [(parameter, gradient) for parameter, gradient in pairs if gradient is not None]
