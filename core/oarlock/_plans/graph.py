"""The calls of a plan, in a form that passes may rewrite."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._base.places import Place
from oarlock._declare.catalog import OPS, OpInfo


@dataclass(eq=False, slots=True)
class Slot:
    """Where a run holds one value."""

    # -1 is an unknown length. None if it is no tensor, or if a run may change its shape or dtype.
    shape: tuple[int, ...] | None
    dtype: DType
    place: Place
    memory: Hashable = field(default_factory=object)  # Equal for slots that may share memory.
    # Set for a weight, or what is folded from weights: equal for the same one in other plans.
    source: Hashable = None

    @property
    def is_known(self) -> bool:
        return self.shape is not None and -1 not in self.shape


def leaves(argument: object, kind: type) -> Iterator[Any]:
    """Yield the instances of `kind` in an argument, within lists, tuples and slices too."""
    if isinstance(argument, kind):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from leaves(item, kind)
    elif isinstance(argument, slice):
        yield from leaves((argument.start, argument.stop, argument.step), kind)


def with_leaves(argument: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Return a copy of an argument with `replace(leaf)` for each of its `leaves`."""
    if isinstance(argument, kind):
        return replace(argument)
    if isinstance(argument, list | tuple):
        items = [with_leaves(item, kind, replace) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    if isinstance(argument, slice):
        return slice(*with_leaves((argument.start, argument.stop, argument.step), kind, replace))
    return argument


def takes_keywords(function: Callable[..., Any]) -> bool:
    """False for those of the `operator` module, which get a step's arguments by position."""
    return getattr(function, "__module__", None) != "_operator"


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    return function(**arguments) if takes_keywords(function) else function(*arguments.values())


@dataclass(eq=False, slots=True)
class Body:
    """The steps of a graph, a branch or a loop."""

    steps: list["Step"]
    inputs: list[Slot]
    results: list[Slot]

    def with_inner(self) -> Iterator["Body"]:
        yield self
        for step in self.steps:
            for body in step.bodies.values():
                yield from body.with_inner()


@dataclass(eq=False, slots=True)
class Step:
    """`outputs = function(**arguments)`, with each of `bodies` as one more argument, to call."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    outputs: list[Slot]
    origin: str  # The user's line.
    writes: list[Slot] = field(default_factory=list)
    bodies: dict[str, Body] = field(default_factory=dict)
    # What a fused step stands for, if lengths that only a run knows may not suit it.
    otherwise: list["Step"] = field(default_factory=list)
    memo: Any = None  # Set if it is folded.

    @property
    def op(self) -> OpInfo | None:
        """The op, if it calls a declared one that has one result."""
        info = OPS.get(self.name)
        is_plain = info is not None and info.function is self.function and not info.results
        return info if is_plain else None

    @property
    def is_view(self) -> bool:
        """Whether it gives a view of its one tensor, if the layout allows."""
        op = self.op
        gives_view = self.name == "getitem" if op is None else not op.needs_kernel
        return gives_view and len(self.operands()) == 1

    def operands(self) -> list[Slot]:
        return list(leaves(tuple(self.arguments.values()), Slot))

    def with_inner(self) -> Iterator["Step"]:
        yield self
        for body in self.bodies.values():
            for step in body.steps:
                yield from step.with_inner()

    def reads(self) -> list[Slot]:
        """Return what it reads, by way of its bodies or the steps that it stands for too."""
        slots = self.operands()
        for body in self.bodies.values():
            slots += (slot for step in body.steps for slot in step.reads())
            slots += body.results
        for step in self.otherwise:
            slots += step.operands()
        return slots


@dataclass(eq=False)
class Graph:
    body: Body  # Its inputs are what a run is given. They may share memory with each other.
    constants: dict[Slot, Any] = field(default_factory=dict)

    def steps(self) -> Iterator[Step]:
        return (step for body in self.body.with_inner() for step in body.steps)

    def written_memory(self) -> set[Hashable]:
        return {slot.memory for step in self.steps() for slot in step.writes}

    def exposed_memory(self) -> set[Hashable]:
        """Return what a run writes to or returns, which must therefore be its own."""
        return self.written_memory() | {slot.memory for slot in self.body.results}
