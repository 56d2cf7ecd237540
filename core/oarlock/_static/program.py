"""Programs, and which one is being built."""

import itertools
from typing import Any
from weakref import WeakSet

from oarlock import _native
from oarlock._base import modes
from oarlock._graph.ir import Value
from oarlock._graph.printer import program_text
from oarlock._recording.builder import Builder, Symbolic, current_builder
from oarlock._recording.variable import Recorded


class ProgramBuilder(Builder):
    reading_advice = (
        "its program is built: fetch it with Executor.run, or branch on it with static.nn.cond"
    )

    def __init__(self, program: "Program") -> None:
        super().__init__()
        self.program = program
        self.inputs: dict[str, Any] = {}  # Its feeds and parameters, by name.
        self.parameters: list[Any] = []
        self.plans: dict[object, Any] = {}  # By place, backend and fetches.
        # The programs of which this is a copy, each with its first value that came too late.
        self._origins: dict[Builder, int] = {}
        self._copies: WeakSet[ProgramBuilder] | None = None  # They share its values.

    def changed(self) -> None:
        self.plans.clear()
        for copy in self._copies or ():
            copy.changed()

    def copy_from(self, origin: "ProgramBuilder") -> None:
        """Begin with the nodes that another has so far, and take its Variables for them."""
        if len(origin.open_blocks) > 1:
            raise RuntimeError("copy: a program cannot be copied within a branch or loop")
        limit = next(origin._numbers)
        origin._numbers, self._numbers = itertools.count(limit), itertools.count(limit)
        self._origins = origin._origins | {origin: limit}
        self._node_count = origin._node_count
        self.body.nodes += origin.body.nodes
        self.inputs |= origin.inputs
        self.parameters += origin.parameters
        for parameter in self.parameters:
            parameter._twins.add(self)
        origin._copies = origin._copies or WeakSet()
        origin._copies.add(self)

    def in_use(self) -> Builder:
        current = current_builder()
        is_copy = isinstance(current, ProgramBuilder) and self in current._origins
        return current if is_copy and current.is_recording else self

    def require_in_scope(self, caller: str, item: Symbolic) -> None:
        is_inherited = (
            item._builder in self._origins
            and isinstance(item, Recorded)
            and item._block is item._builder.body
            and item._value.number < self._origins[item._builder]
        )
        if not is_inherited:
            super().require_in_scope(caller, item)

    def is_parameter(self, value: Value) -> bool:
        return any(value.memory is item._value.memory for item in self.parameters)


class Program:
    """A recorded computation. Print it to read it."""

    def __init__(self) -> None:
        self._builder = ProgramBuilder(self)
        self._inputs = self._builder.inputs

    def all_parameters(self) -> list[Any]:
        """Return the parameters, in the order in which they were made."""
        return list(self._builder.parameters)

    def __copy__(self) -> "Program":
        """The Variables made so far serve both. What is recorded later is in one alone."""
        copy = Program()
        copy._builder.copy_from(self._builder)
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        """As `copy.copy`, since the values of parameters are in the Scope."""
        copy = self.__copy__()
        memo[id(self._builder)] = copy._builder
        return copy

    def __repr__(self) -> str:
        return program_text(self._builder.body)


def checked_variables(
    builder: Builder, caller: str, name: str, given: Any, kind: type = Recorded
) -> list[Any]:
    """Return an argument that is one Variable of this graph, or several, as a list."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, Recorded) or not isinstance(item, kind):
            raise TypeError(f"{caller}: {name} must be Variables, got {type(item).__name__}")
        builder.require_in_scope(caller, item)
    return items


class _ProgramGuard(modes.Guard):
    """As in Paddle, building is a state of the process."""

    def __init__(self, main: Program, startup: Program | None) -> None:
        self.builder, self.startup = main._builder, startup

    def _entering(self, stack: modes.Stack) -> modes.Changes:
        return {
            modes.program_guards.append: self,
            modes.static_reasons.append: self,
            _native.set_static: modes.static_reasons,
        }

    def _leaving(self, stack: modes.Stack) -> modes.Changes:
        guards = modes.program_guards
        # If it has been entered twice, `remove` would end the earlier one.
        is_repeated = guards.count(self) > 1 and guards[-1] is self
        ending: modes.Changes = {guards.pop: -1} if is_repeated else {guards.remove: self}
        return ending | {
            modes.static_reasons.remove: self,
            _native.set_static: modes.static_reasons,
        }


modes.program_guards.append(_ProgramGuard(Program(), Program()))


def _set_enabled(is_enabled: bool) -> None:
    reasons = modes.static_reasons
    try:
        if is_enabled != ("enabled" in reasons):
            (reasons.append if is_enabled else reasons.remove)("enabled")
    finally:
        _native.set_static(reasons)


def enable_static() -> None:
    """Record calls in the main program from now on, instead of running them."""
    _set_enabled(True)


def disable_static() -> None:
    """Run calls at once, which is the default."""
    _set_enabled(False)


def default_main_program() -> Program:
    """Return the program in which calls are recorded."""
    builder = current_builder()
    if not isinstance(builder, ProgramBuilder):
        builder = modes.program_guards[-1].builder
    return builder.program


def default_startup_program() -> Program:
    """Return the program in which the initial values of parameters are recorded."""
    guards: list[_ProgramGuard] = modes.program_guards[::-1]
    return next(item.startup for item in guards if item.startup is not None)


def program_guard(main_program: Program, startup_program: Program | None = None) -> modes.Guard:
    """Record calls in `main_program` within a `with` block, whatever the mode."""
    for program in (main_program, startup_program or main_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard: expected a Program, got {type(program).__name__}")
    return _ProgramGuard(main_program, startup_program or None)
