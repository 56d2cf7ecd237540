"""Gradients in a program.

They are one node, which differentiates what the run has done so far as an eager tensor would. So
they follow branches, loops and unknown lengths with no rules of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock._autograd.engine import grad
from oarlock._autograd.tape import carries_gradient
from oarlock._declare.catalog import OPS
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros_like
from oarlock._static.program import Node, Value, append, default_main_program, values_in
from oarlock._static.variable import Variable


def differentiate(
    targets: list[Tensor], inputs: list[Tensor], seeds: Any, create_graph: bool = False
) -> Any:
    found = grad(targets, inputs, seeds, True, create_graph, allow_unused=True)
    results = [
        zeros_like(x) if value is None else value for x, value in zip(inputs, found, strict=True)
    ]
    return results if len(results) > 1 else results[0]


def _passes_gradient(value: Any) -> bool:
    """A stopped value passes it again once something that needs one has been written to it."""
    is_stopped = getattr(value, "_chosen_stop", None) and not value._needs_gradient
    return carries_gradient(value.dtype) and not is_stopped


def differentiated_operands(op: str, arguments: Mapping[str, Any]) -> list[Any]:
    """Return the values to which a call of a declared op passes its gradient."""
    return list(values_in([arguments[rule.name] for rule in OPS[op]._gradient.operands]))


def _differentiated_inputs(node: Node) -> list[Value]:
    if node.name in OPS:
        return differentiated_operands(node.name, node.arguments)
    return list(node.reads())


def _influences(targets: list[Variable]) -> set[int]:
    """Return the slots of the values from which a gradient may reach the targets."""
    sources: dict[int, list[Value]] = {}
    written: dict[int, list[Value]] = {}  # By storage, since a write shows in every view.
    for block in default_main_program()._open_blocks:
        for node in (inner for outer in block.nodes for inner in outer.with_inner()):
            inputs = _differentiated_inputs(node)
            for value in (*node.outputs, *node.block_inputs):
                sources.setdefault(value._slot, []).extend(inputs)
            for value in node.writes:
                written.setdefault(value._storage()._slot, []).extend(inputs)
            # What a loop writes to its variables also reaches its outputs.
            for inner, output in zip(node.block_inputs, node.outputs, strict=False):
                sources[output._slot].append(inner)
    reached: set[int] = set()
    stack: list[Value] = list(targets)
    while stack:
        value = stack.pop()
        if value._slot not in reached and _passes_gradient(value):
            reached.add(value._slot)
            stack += sources.get(value._slot, []) + written.pop(value._storage()._slot, [])
    return reached


def gradients(targets: Any, inputs: Any, target_gradients: Any = None) -> list[Any]:
    """Return the gradient of the targets for each input, or None if it is unused or stopped.

    It starts from `target_gradients`, or else from ones.
    """
    program = default_main_program()
    targets = program._checked_values("gradients", "targets", targets, Variable)
    inputs = program._checked_values("gradients", "inputs", inputs, Variable)
    reached = _influences(targets)
    used = {x._slot: x for x in inputs if x._slot in reached and not x.stop_gradient}
    found = record_gradients(targets, list(used.values()), target_gradients) if used else []
    outputs = dict(zip(used, found, strict=True))
    return [outputs.get(x._slot) for x in inputs]


def record_gradients(targets: list[Variable], inputs: list[Variable], seeds: Any) -> list[Variable]:
    outputs = [Variable(x.shape, x.dtype) for x in inputs]
    for output in outputs:
        output._needs_gradient = True
    arguments = {"targets": targets, "inputs": inputs, "seeds": seeds}
    append(Node("gradients", differentiate, arguments, outputs))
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
