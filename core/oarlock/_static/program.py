"""Programs, and which one is being built."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.modes import active_trace, runs_eagerly, trace
from oarlock._native import Tensor
from oarlock._plans.graph import leaves, with_leaves

MOST_NODES = 1_000_000
MOST_NESTING = 50  # Of branches and loops.

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Value:
    """Something that a program computes: a tensor or a tensor array."""

    # So that setting what it lacks, such as Paddle's `trainable`, is an error, as on a Tensor.
    __slots__ = (
        "__weakref__",
        "_block",
        "_is_written",
        "_place",
        "_program",
        "_shares_with",
        "_slot",
        "name",
    )

    def __init__(self, name: str | None = None) -> None:
        self._program = default_main_program()
        self._block = self._program._open_blocks[-1]
        self._slot = next(self._program._slots)
        self._shares_with = self
        self._is_written = False
        self._place: Any = None  # Only a trace knows it.
        self.name = name or f"%{self._slot}"

    def _storage(self) -> "Value":
        """Return the one value that stands for all that may share memory with this."""
        value = self
        while value._shares_with is not value:
            value._shares_with = value._shares_with._shares_with
            value = value._shares_with
        return value

    def _may_share_with(self, other: "Value") -> None:
        self._storage()._shares_with = other._storage()


def values_in(argument: object) -> Iterator[Value]:
    return leaves(argument, Value)


def substituted(argument: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a copy of an argument with `replace(value)` for each Value in it."""
    return with_leaves(argument, Value, replace)


def captured(argument: Any) -> Any:
    """In a trace, return a copy of an argument with a Variable for each Tensor in it."""
    current = active_trace()
    return argument if current is None else with_leaves(argument, Tensor, current)


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


@dataclass(eq=False)
class Block:
    """The body of a program, branch or loop."""

    nodes: list["Node"] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Node:
    """`outputs = function(**arguments)`, with each of `blocks` as one more argument, to call.

    The function of a node with several outputs, or with blocks, returns a list.
    """

    name: str
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    outputs: list[Any]
    writes: list[Value] = field(default_factory=list)
    blocks: Mapping[str, Block] = field(default_factory=dict)
    # What the blocks are called with, which are set as they run.
    block_inputs: list[Any] = field(default_factory=list)
    location: str = ""
    # For a part of a call with `training=True`: what a saved model has in its place.
    in_inference: list["Node"] | None = None

    def with_inner(self) -> Iterator["Node"]:
        yield self
        for block in self.blocks.values():
            for node in block.nodes:
                yield from node.with_inner()

    def reads(self) -> Iterator[Value]:
        """Yield what this node itself reads, which includes the results of its blocks."""
        yield from values_in(tuple(self.arguments.values()))
        for block in self.blocks.values():
            yield from block.results


class Program:
    """A recorded computation. Print it to read it."""

    # A trace has its own.
    _variable_type: Any = None
    _effects: tuple[str, ...] = ()  # The nodes that a run makes even if nothing reads them.
    _reading_advice = (
        "its program is built: fetch it with Executor.run, or branch on it with static.nn.cond"
    )
    _keeping_advice = ""

    def __init__(self) -> None:
        self._body = Block()
        self._open_blocks = [self._body]
        self._slots = itertools.count(1)  # A plan keeps slot 0 for itself.
        self._node_count = 0
        self._inputs: dict[str, Any] = {}
        self._parameters: list[Any] = []
        self._plans: dict[object, Any] = {}  # By place, backend and fetches. Emptied by any change.

    def all_parameters(self) -> list[Any]:
        """Return the parameters, in the order in which they were made."""
        return list(self._parameters)

    def __repr__(self) -> str:
        return "\n".join(["program {", *_lines(self._body, "  "), "}"])

    def _note(self, node: Node) -> None:
        """Is shown each node that is added."""

    def _checked_values(self, caller: str, name: str, given: Any, kind: type = Value) -> list[Any]:
        """Return an argument that is one value of this program, or several, as a list."""
        items = list(given) if isinstance(given, list | tuple) else [given]
        for item in items:
            if not isinstance(item, Value) or not isinstance(item, kind):
                raise TypeError(f"{caller}: {name} must be Variables, got {type(item).__name__}")
            self._check_usable(item, caller)
        return items

    def _check_usable(self, value: Value, caller: str) -> None:
        if value._program is not self:
            advice = value._program._keeping_advice
            raise ValueError(f"{caller}: {value.name} belongs to another program or trace{advice}")
        if value._block not in self._open_blocks:
            raise ValueError(
                f"{caller}: {value.name} was made inside a branch or loop; return it from there"
            )


class _Name(str):
    def __repr__(self) -> str:
        return self


def _lines(block: Block, indent: str) -> Iterator[str]:
    for node in block.nodes:
        arguments = ", ".join(
            f"{name}={' '.join(repr(substituted(value, lambda item: _Name(item.name))).split())}"
            for name, value in node.arguments.items()
            if value is not None and node.name not in ("data", "parameter")
        )
        outputs = ", ".join(item._description() for item in node.outputs)
        yield f"{indent}{outputs}{' = ' if outputs else ''}{node.name}({arguments})"
        inputs = ", ".join(item.name for item in node.block_inputs)
        for name, inner in node.blocks.items():
            yield f"{indent}  {name}({inputs}) {{"
            yield from _lines(inner, indent + "    ")
            yield f"{indent}  }} -> ({', '.join(item.name for item in inner.results)})"


def append(node: Node) -> None:
    """Add a node to the block that is being built."""
    program = default_main_program()
    if program._node_count >= MOST_NODES:
        raise ValueError(
            f"{node.name}: a program may have {MOST_NODES:,} ops at most; use while_loop, "
            "or a new Program for each computation"
        )
    for value in values_in(tuple(node.arguments.values())):
        program._check_usable(value, node.name)
    frame = sys._getframe()
    while frame.f_back is not None and is_ours(frame):
        frame = frame.f_back
    node.location = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    if not grad_mode.enabled.get() and node.name not in ("data", "parameter"):
        for output in node.outputs:
            output._needs_gradient, output._chosen_stop = False, True
    for value in node.writes:
        value._is_written = True
    program._note(node)
    program._node_count += 1
    program._open_blocks[-1].nodes.append(node)
    program._plans.clear()


@contextmanager
def building(blocks: list[Block]) -> Iterator[None]:
    """Record into the last of these blocks, with those before it in view."""
    if len(blocks) > MOST_NESTING + 1:
        raise ValueError(f"branches and loops may be nested {MOST_NESTING} deep at most")
    program = default_main_program()
    outer, program._open_blocks = program._open_blocks, blocks
    try:
        yield
    finally:
        program._open_blocks = outer


# As in Paddle, building is a state of the process.
_programs = [(Program(), Program())]
_is_enabled = False


def _update_mode() -> None:
    _native.set_static(_is_enabled or len(_programs) > 1)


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


def in_dynamic_mode() -> bool:
    """Return whether calls run at once."""
    return not (_is_enabled or len(_programs) > 1 or trace.get()) or runs_eagerly.get()


def default_main_program() -> Program:
    """Return the program in which calls are recorded."""
    return trace.get() or _programs[-1][0]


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
