"""Fusing elementwise ops, so that their intermediate results never leave the cache."""

from typing import Any

from oarlock._ops.creation.filled import full
from oarlock._ops.fused.chain import MOST_OPERANDS, MOST_STAGES, Stage, fused_elementwise
from oarlock._plans.graph import Slot, Step
from oarlock._plans.rewriting import Rewriter

# Two stages are forms of `pow` and `gelu`, and a plugin's op may have the name of either.
CHAINED_OPS = {stage.name.lower() for stage in set(Stage) - {Stage.CUBE, Stage.GELU_TANH}} | {"pow"}


def _stage_of(step: Step) -> Stage | None:
    if step.name == "pow":
        exponent = step.arguments["y"]
        is_number = isinstance(exponent, int | float)
        return {2: Stage.SQUARE, 3: Stage.CUBE}.get(exponent) if is_number else None
    if step.name == "gelu" and step.arguments["approximate"]:
        return Stage.GELU_TANH
    return Stage[step.name.upper()]


def _operands_of(step: Step) -> list[Any]:
    values = list(step.arguments.values())
    return values[:1] if step.name in ("pow", "gelu") else values


def _inputs_of(members: dict[Step, None]) -> dict[object, Any]:
    """Return the slots and scalars that they take from outside, each under a key of its own."""
    inner = {step.outputs[0] for step in members}
    values = (value for step in members for value in _operands_of(step))
    return {_key_of(value): value for value in values if _key_of(value) not in inner}


def _key_of(value: object) -> object:
    return value if isinstance(value, Slot) else repr(value)  # 0.0 equals -0.0.


def _gather(rewriter: Rewriter, root: Step) -> list[Step]:
    """Return the root after the steps that serve it alone, in an order in which they can run."""
    members = {root: None}
    pending = _operands_of(root)
    while pending and len(members) < MOST_STAGES:
        step = rewriter.producer(pending.pop(), *CHAINED_OPS)
        if (
            step is None
            or step in members
            or _stage_of(step) is None
            # A result that is broadcast would be computed many times.
            or step.outputs[0].shape != root.outputs[0].shape
            or not all(user in members for user in rewriter.users(step))
            or not rewriter.can_wait(step, root)
        ):
            continue
        inputs = _inputs_of(members | {step: None}).values()
        if sum(isinstance(value, Slot) for value in inputs) <= MOST_OPERANDS:
            members[step] = None
            pending += _operands_of(step)
    return list(members)[::-1]


def fuse_chain(rewriter: Rewriter, root: Step) -> None:
    steps = _gather(rewriter, root) if _stage_of(root) is not None else []
    if len(steps) < 2:
        return
    inputs = _inputs_of(dict.fromkeys(steps))
    numbers = {key: number for number, key in enumerate([*inputs, *(s.outputs[0] for s in steps)])}
    (result,) = root.outputs

    def build(call: Any) -> None:
        def tensor(value: Any) -> Any:
            if isinstance(value, Slot):
                return value
            return call(full, shape=(), fill_value=value, dtype=result.dtype, device=result.place)

        call(
            fused_elementwise,
            operands=[tensor(value) for value in inputs.values()],
            stages=[int(_stage_of(step) or 0) for step in steps],
            first=[numbers[_key_of(_operands_of(step)[0])] for step in steps],
            second=[numbers[_key_of(_operands_of(step)[-1])] for step in steps],
        )

    rewriter.replace(steps, build)
