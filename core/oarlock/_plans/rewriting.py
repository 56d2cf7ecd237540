"""Finding steps that follow one another, and putting others in their place."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from oarlock import _native
from oarlock._base.modes import eagerly
from oarlock._declare.shapes import may_equal
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._plans.graph import Body, Graph, Slot, Step, with_leaves

_OUTSIDE = "any input of the graph"


def op_step(op: Any, origin: str, beside: Slot, **given: Any) -> Step:
    """Return a call of an op on the place of `beside`. It raises as the op would."""
    arguments = {item.name: given.get(item.name, item.default) for item in op._signature.parameters}
    with eagerly():
        ((shape, dtype),) = _native.infer(
            op, with_leaves(tuple(arguments.values()), Slot, _placeholder)
        )
    output = Slot(tuple(max(length, -1) for length in shape), dtype, beside.place)
    return Step(op.__name__, op, arguments, [output], origin)


def _placeholder(slot: Slot) -> Any:
    lengths = [_native.UNKNOWN if length < 0 else length for length in slot.shape or ()]
    return _native.placeholder(lengths, slot.dtype)


class Rewriter:
    """Knows who makes and who reads each slot of one body, for one pass over it."""

    def __init__(self, graph: Graph, body: Body) -> None:
        self._body = body
        self._outside = {slot.memory for slot in graph.body.inputs}
        self._positions = {step: position for position, step in enumerate(body.steps)}
        self._producers = {slot: step for step in body.steps for slot in step.outputs}
        self._users: dict[Slot, list[Step | None]] = defaultdict(list)  # None is the body's end.
        self._writes: dict[Hashable, list[int]] = defaultdict(list)
        self._replaced: dict[Step, list[Step]] = {}
        for position, step in enumerate(body.steps):
            for slot in step.reads():
                self._users[slot].append(step)
            for slot in (slot for inner in step.with_inner() for slot in inner.writes):
                self._writes[self._memory_of(slot)].append(position)
        for slot in body.results:
            self._users[slot].append(None)

    def producer(self, value: object, *names: str) -> Step | None:
        """Return the step that makes a value, if it is one of these ops and may be fused."""
        step = self._producers.get(value) if isinstance(value, Slot) else None
        return step if step is not None and self.is_free(step, names) else None

    def users(self, step: Step) -> Sequence[Step | None]:
        return self._users[step.outputs[0]]

    def sole_user(self, step: Step, *names: str) -> Step | None:
        """Return the one step that reads this one's result, if it is one of these ops."""
        users = self.users(step)
        user = users[0] if len(users) == 1 else None
        return user if user is not None and self.is_free(user, names) else None

    def is_free(self, step: Step, names: Collection[str]) -> bool:
        """Whether it is one of these ops, untouched so far, in one float dtype and place."""
        if step.name not in names or step.op is None or step in self._replaced:
            return False
        if step.otherwise or step.memo is not None:
            return False
        (output,) = step.outputs
        return output.dtype.kind == "float" and all(
            slot.shape is not None and slot.dtype is output.dtype and slot.place == output.place
            for slot in (output, *step.operands())
        )

    def can_wait(self, step: Step, until: Step) -> bool:
        """Whether a step gives the same result if it runs as late as another."""
        first, last = self._positions[step], self._positions[until]
        for slot in (*step.operands(), *step.outputs):
            positions = self._writes.get(self._memory_of(slot), ())
            if bisect_left(positions, first) != bisect_left(positions, last):
                return False
        return True

    def replace(self, old: Sequence[Step], build: Callable[[Callable[..., Slot]], object]) -> bool:
        """Put what `build(call)` makes with `call(op, **arguments)` in the place of `old`.

        The last call stands for the last old step, and nothing else may read the other old ones.
        It does nothing unless the ops take their arguments and the chosen backend has them all.
        """
        root = old[-1]
        (result,) = root.outputs
        new: list[Step] = []

        def call(op: Any, **arguments: Any) -> Slot:
            new.append(op_step(op, root.origin, result, **arguments))
            return new[-1].outputs[0]

        if not all(self.can_wait(step, root) for step in old[:-1]):
            return False
        try:
            build(call)
        except ValueError:
            return False
        made = new[-1].outputs[0]
        if not may_equal(made.shape or (), result.shape or ()) or not all(map(_is_offered, new)):
            return False
        new[-1].outputs = [result]
        if not all(slot.is_known for step in old for slot in step.operands()):
            new[-1].otherwise = list(old)
        self._replaced |= {step: new if step is root else [] for step in old}
        return True

    def finish(self) -> bool:
        """Change the body, and return whether anything was replaced."""
        steps = self._body.steps
        self._body.steps = [new for old in steps for new in self._replaced.get(old, [old])]
        return bool(self._replaced)

    def _memory_of(self, slot: Slot) -> Hashable:
        return _OUTSIDE if slot.memory in self._outside else slot.memory


def _is_offered(step: Step) -> bool:
    (output,) = step.outputs
    return step.is_view or chosen_backend_has(step.name, output.dtype, output.place)


def other_operand(step: Step, source: Step) -> Any:
    """Return the operand of a binary op that `source` did not make."""
    x, y = step.arguments.values()
    return y if x is source.outputs[0] else x
