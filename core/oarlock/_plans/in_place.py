"""Turning `x += y` into `x = x + y` where nothing can tell, so that it may be fused."""

from collections import Counter
from collections.abc import Hashable

from oarlock._declare.catalog import OPERATORS
from oarlock._plans.graph import Body, Graph, Slot, Step, with_leaves
from oarlock._plans.rewriting import op_step

_OPERATORS = {f"i{name}": name for name in ("add", "sub", "mul", "truediv")}


def remove_private_writes(graph: Graph) -> None:
    if any(step.name in _OPERATORS for step in graph.steps()):
        _rewrite(graph.body, {}, Counter())


def _rewrite(body: Body, renamed: dict[Slot, Slot], sharers: Counter[Hashable]) -> None:
    """`sharers` counts the slots that have been made so far, by memory."""

    def current(slot: Slot) -> Slot:
        return renamed.get(slot, slot)

    sharers.update(slot.memory for slot in body.inputs)
    fresh: set[Slot] = set()  # The results of kernels, in this body.
    for position, step in enumerate(body.steps):
        written = step.writes
        step.arguments = {
            name: with_leaves(value, Slot, current) for name, value in step.arguments.items()
        }
        step.writes = list(map(current, written))
        for inner in step.bodies.values():
            _rewrite(inner, renamed, sharers)
        sharers.update(slot.memory for slot in step.outputs)
        if step.op is not None and step.op.needs_kernel:
            fresh.update(step.outputs)
        if step.name in _OPERATORS and written[0] in fresh:
            (old,) = step.writes
            if sharers[old.memory] == 1 and (pure := _as_pure(step, old)):
                # Views that are taken later are views of the new value.
                (new,) = pure.outputs
                new.memory, old.memory = old.memory, new.memory
                body.steps[position], renamed[written[0]] = pure, new
    body.results = list(map(current, body.results))


def _as_pure(step: Step, target: Slot) -> Step | None:
    value = step.arguments["value"]
    if target.shape is None or target.dtype.kind != "float":
        return None
    if isinstance(value, Slot):
        if value.shape is None or len(value.shape) > len(target.shape):
            return None
        pairs = zip(value.shape[::-1], target.shape[::-1], strict=False)
        fits = all(length == 1 or length == wanted >= 0 for length, wanted in pairs)
        if not fits or value.dtype is not target.dtype:
            return None
    return op_step(OPERATORS[_OPERATORS[step.name]], step.origin, target, x=target, y=value)
