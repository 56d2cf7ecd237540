"""Programs, and which one is being built."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock._base import modes
from oarlock._graph.ir import Value
from oarlock._graph.printer import program_text
from oarlock._recording.builder import Builder, current_builder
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

    def changed(self) -> None:
        self.plans.clear()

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


# As in Paddle, building is a state of the process.
_programs = [(Program(), Program())]
_is_enabled = False


def _update_mode() -> None:
    modes.set_static(_is_enabled or len(_programs) > 1, _programs[-1][0]._builder)


_update_mode()


def enable_static() -> None:
    """Record calls in the main program from now on, instead of running them."""
    global _is_enabled
    _is_enabled = True
    _update_mode()


def disable_static() -> None:
    """Run calls at once, which is the default."""
    global _is_enabled
    _is_enabled = False
    _update_mode()


def default_main_program() -> Program:
    """Return the program in which calls are recorded."""
    builder = current_builder()
    return builder.program if isinstance(builder, ProgramBuilder) else _programs[-1][0]


def default_startup_program() -> Program:
    """Return the program in which the initial values of parameters are recorded."""
    return _programs[-1][1]


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Record calls in `main_program` within a `with` block, whatever the mode."""
    programs = (main_program, startup_program or default_startup_program())
    for program in programs:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard: expected a Program, got {type(program).__name__}")
    _programs.append(programs)
    _update_mode()
    try:
        yield
    finally:
        _programs.pop()
        _update_mode()
