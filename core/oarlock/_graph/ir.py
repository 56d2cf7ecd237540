"""Values, nodes, blocks and graphs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from oarlock._base.dtypes import DType
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import Place
from oarlock._declare.catalog import OpInfo
from oarlock._graph.lengths import Dim, Dims, are_known


class ValueKind(Enum):
    TENSOR = "tensor"
    ARRAY = "tensor array"
    NUMBER = "number"  # A Python bool, int or float that is computed from lengths, on the host.


class Value:
    """What a node gives, or a block takes."""

    __slots__ = (
        "_alias",
        "as_made",
        "dtype",
        "elements",
        "form",
        "is_written",
        "kind",
        "name",
        "needs_gradient",
        "number",
        "place",
        "producer",
        "shape",
        "source",
        "stop_gradient",
    )

    def __init__(
        self,
        shape: Dims | None,
        dtype: DType,
        place: Place | None = None,
        kind: ValueKind = ValueKind.TENSOR,
    ) -> None:
        self.kind = kind
        self.shape = shape  # None if it is no tensor, or if nothing about it can be relied on.
        self.dtype = dtype
        self.place = place  # In a program, None follows the Executor.
        self.name: str | None = None
        self.number = 0  # Its id in printed and saved programs.
        self.producer: Node | None = None
        self.form: Dim | None = None  # What an int is, in terms of lengths.
        # What a small tensor of integers holds, such as `shape(x)`, with -1 where that is open.
        self.elements: tuple[int, ...] | None = None
        # The shape and dtype that its node gave, if an `assign` may have changed them since.
        self.as_made: tuple[Dims | None, DType] | None = None
        self.needs_gradient = False
        self.stop_gradient: bool | None = None  # Set by the user, rather than inherited.
        # Set for a weight, and what is folded from weights: equal for the same one in other plans.
        self.source: Any = None
        self.is_written = False  # Of a `memory`: whether a write has been recorded.
        self._alias: Value | None = None

    @property
    def memory(self) -> "Value":
        """The one value that stands for all that may share memory with this one."""
        value = self
        while (alias := value._alias) is not None:
            value._alias = further = alias._alias or alias
            value = further
        return value

    def may_alias(self, other: "Value") -> None:
        own, shared = self.memory, other.memory
        if own is not shared:
            own._alias = shared
            shared.is_written |= own.is_written

    def hand_memory_to(self, other: "Value") -> None:
        """Give another value its aliases. Requires that it does not stand for their `memory`."""
        other._alias, self._alias = self.memory, None

    @property
    def is_known(self) -> bool:
        """Whether it is a tensor with no open length."""
        return self.shape is not None and are_known(self.shape)

    @property
    def label(self) -> str:
        return self.name or f"%{self.number}"


class Effect(Enum):
    """What a node does beside giving its outputs and writing to its arguments."""

    NONE = "none"
    DRAWS = "draws"  # It moves the random stream on. A program skips it if nothing reads it.
    ALWAYS = "always"  # No run skips it.


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A kind of node that is no op, since it has no kernels. `intrinsics.declare` makes one."""

    name: str
    parameters: tuple[str, ...]
    # Takes the arguments and then the blocks by position. None for an input, which a run brings.
    run: Callable[..., Any] | None
    writes: str | None  # The parameter whose values it writes to.
    blocks: tuple[str, ...]
    effect: Effect
    is_view: bool  # Whether it gives a view of its first argument.
    is_pure: bool  # Whether its output depends on its arguments' elements and shapes alone.
    computes: OpInfo | None  # The op whose kernel it runs, if any.


Operation: TypeAlias = OpInfo | Intrinsic


@dataclass(eq=False, slots=True)
class Block:
    """The body of a graph, a branch or a loop."""

    nodes: list["Node"] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yield its nodes, and those of the blocks within."""
        for node in self.nodes:
            yield node
            if node.blocks:
                yield from node.walk()[1:]

    def with_inner(self) -> list["Block"]:
        return [self, *(x for node in self.walk() if node.blocks for x in node.blocks.values())]


_NO_BLOCKS: Mapping[str, Block] = {}


class Node:
    """`outputs = op(**arguments)`. Arguments hold Values and plain data, in the op's order."""

    __slots__ = (
        "arguments",
        "blocks",
        "changes_layout",
        "composes",
        "fallback",
        "in_inference",
        "location",
        "lowered_from",
        "memo",
        "op",
        "operands",
        "outputs",
    )

    def __init__(
        self,
        op: Operation,
        arguments: dict[str, Any],
        outputs: Sequence[Value],
        location: str,
        blocks: Mapping[str, Block] = _NO_BLOCKS,
    ) -> None:
        self.op = op
        self.set_arguments(arguments)
        self.outputs = list(outputs)
        self.location = location  # The user's line.
        self.blocks = blocks
        # For a hook, a formula or a part of a call with `training=True`: what is saved instead.
        self.in_inference: list[Node] | None = None
        # The nodes that give the same outputs, for a run whose lengths this one refuses.
        self.fallback: Sequence[Node] = ()
        # The calls of composed functions that it ends, from the outermost: names and arguments.
        self.composes: tuple[tuple[str, dict[str, Any]], ...] = ()
        # The nodes whose decompositions it is a part of, from the outermost.
        self.lowered_from: tuple[Node, ...] = ()
        self.changes_layout = False  # Set for a copy that a pass has made for its strides.
        self.memo: Any = None  # Set if it is folded.
        for output in outputs:
            output.producer = self

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def writes(self) -> list[Value]:
        op = self.op
        return (
            leaves(self.arguments[op.writes], Value) if type(op) is Intrinsic and op.writes else []
        )

    @property
    def is_view(self) -> bool:
        op = self.op
        return op.is_view if isinstance(op, Intrinsic) else op._is_view

    @property
    def is_pure(self) -> bool:
        """Whether calling it again with the same arguments would give equal outputs."""
        op = self.op
        return op.is_pure if isinstance(op, Intrinsic) else op.needs_kernel or bool(op.operands)

    def walk(self) -> list["Node"]:
        """Return this node, and those of its blocks."""
        if not self.blocks:
            return [self]
        return [self, *(node for block in self.blocks.values() for node in block.walk())]

    def reads(self) -> list[Value]:
        """Return its operands, its blocks' results, and what its fallback takes from outside."""
        if not self.blocks and not self.fallback:
            return self.operands
        inner = {output for node in self.fallback for output in node.outputs}
        return [
            *self.operands,
            *(result for block in self.blocks.values() for result in block.results),
            *(value for node in self.fallback for value in node.reads() if value not in inner),
        ]

    def set_arguments(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.operands: list[Value] = leaves(arguments, Value)

    def rename(self, renamed: Mapping[Value, Value]) -> None:
        """Make it and its fallback read other values. The nodes of its blocks stay as they are."""
        if renamed and not renamed.keys().isdisjoint(self.operands):
            self.set_arguments(mapped(self.arguments, Value, lambda old: renamed.get(old, old)))
        for node in self.fallback:
            node.rename(renamed)


@dataclass(eq=False)
class Graph:
    """A block whose inputs a run brings. They may share memory with each other."""

    body: Block
    place: Place  # Where most of it runs.
    # Whether a run records gradients, which need each op's own operands and result.
    is_differentiated: bool = False
