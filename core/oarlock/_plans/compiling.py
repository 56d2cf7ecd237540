"""Handing a graph to the runtime, and running it there."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._declare.catalog import OPERATORS, OPS
from oarlock._plans.graph import Body, Graph, Slot, Step, call, leaves, takes_keywords, with_leaves

Slots = list[Any]
_WHOLE = -1
_ALL_SLOTS = -1


class Instruction(NamedTuple):
    """A step as the runtime reads it: see core/native/plans/step.h."""

    function: Callable[..., Any]
    values: tuple[Any, ...]
    names: tuple[str, ...] | None  # Of the last values. None for an op with one result.
    sources: list[tuple[int, int, int, bool]]
    results: list[int]
    unpacks: bool
    is_view: bool
    writes_with: _native.Op | None
    released: list[int]
    memo: _native.Memo | None
    otherwise: Callable[[Slots], None] | None


class _Runner:
    """A native plan, and where each of its steps came from."""

    def __init__(self, steps: Sequence[Step], instructions: Sequence[Instruction]) -> None:
        self._origins = [f"{step.name} was recorded at {step.origin}" for step in steps]
        self._native = _native.Plan()
        for instruction in instructions:
            self._native.add(instruction)

    def run(self, slots: Slots) -> None:
        try:
            self._native.run(slots)
        except Exception as error:
            origin = self._origins[slots[0]]
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{error.args[0]}\n  {origin}",)
            else:
                error.add_note(origin)
            raise


class Plan:
    """Several threads may run one at once."""

    def __init__(self, graph: Graph) -> None:
        body = graph.body
        # The runtime keeps slot 0 for itself.
        numbers = {slot: index for index, slot in enumerate([*body.inputs, *graph.constants], 1)}
        self._runner = _Compiler(numbers).compile(body)
        self._rest = [*graph.constants.values()]
        self._rest += [None] * (len(numbers) - len(body.inputs) - len(self._rest))
        self._results = [numbers[slot] for slot in body.results]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        slots = [None, *inputs, *self._rest]
        self._runner.run(slots)
        return [slots[number] for number in self._results]


class _Compiler:
    def __init__(self, numbers: dict[Slot, int]) -> None:
        self._numbers = numbers

    def compile(self, body: Body) -> _Runner:
        """A slot that the body fills is emptied after its last use, so its memory is used again."""
        own = {slot for step in body.steps for slot in step.outputs} - {*body.results, *body.inputs}
        instructions = []
        for step in reversed(body.steps):
            last_used = own.intersection([*step.reads(), *step.outputs])
            own -= last_used
            instructions.append(self._instruction(step, list(last_used)))
        return _Runner(body.steps, instructions[::-1])

    def _number(self, slot: Slot) -> int:
        return self._numbers.setdefault(slot, len(self._numbers) + 1)

    def _instruction(self, step: Step, released: list[Slot]) -> Instruction:
        function, arguments = step.function, step.arguments
        sources = None if step.bodies else self._sources(list(arguments.values()))
        is_flat = sources is not None
        if sources is None:
            function, arguments = self._with_slots(step), {"slots": None}
            sources = [(0, _WHOLE, _ALL_SLOTS, False)]
        fallback = self.compile(Body(step.otherwise, [], step.outputs)) if step.otherwise else None
        return Instruction(
            function=function,
            values=with_leaves(tuple(arguments.values()), Slot, lambda _: None),
            names=None if is_flat and step.op else tuple(arguments) * takes_keywords(function),
            sources=sources,
            results=list(map(self._number, step.outputs)),
            unpacks=bool(step.bodies) or len(step.outputs) > 1,
            is_view=is_flat and step.is_view and sources[0][0] == 0,
            writes_with=_writes_with(step) if is_flat else None,
            released=list(map(self._number, released)),
            memo=step.memo if is_flat else None,
            otherwise=fallback.run if fallback else None,
        )

    def _sources(self, values: list[Any]) -> list[tuple[int, int, int, bool]] | None:
        """None if a slot lies deeper than in one list."""
        sources = []
        for position, value in enumerate(values):
            for item, part in enumerate(value) if isinstance(value, list) else [(_WHOLE, value)]:
                if isinstance(part, Slot):
                    sources.append((position, item, self._number(part), part.source is not None))
                elif next(leaves(part, Slot), None) is not None:
                    return None
        return sources

    def _with_slots(self, step: Step) -> Callable[..., Any]:
        numbers = {slot: self._number(slot) for slot in step.operands()}
        bodies = {
            name: partial(
                _run_body,
                self.compile(body),
                list(map(self._number, body.inputs)),
                list(map(self._number, body.results)),
            )
            for name, body in step.bodies.items()
        }

        def run(slots: Slots) -> Any:
            def read(slot: Slot) -> Any:
                return slots[numbers[slot]]

            given = {name: with_leaves(item, Slot, read) for name, item in step.arguments.items()}
            given |= {name: partial(body, slots) for name, body in bodies.items()}
            return call(step.function, given)

        return run


def _writes_with(step: Step) -> Any:
    """Return the op that computes what an operator or `x[key] = value` writes, for a fixed key."""
    if step.function is operator.setitem:
        return None if any(leaves(step.arguments["key"], Slot)) else OPS["clone"].function
    return OPERATORS[step.name[1:]] if step.writes and not takes_keywords(step.function) else None


def _run_body(
    runner: _Runner, inputs: list[int], results: list[int], slots: Slots, *values: Any
) -> list[Any]:
    for number, value in zip(inputs, values, strict=True):
        slots[number] = value
    runner.run(slots)
    return [slots[number] for number in results]
