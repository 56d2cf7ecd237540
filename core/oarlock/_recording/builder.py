"""Builder: appends nodes to a graph, and knows which values are in scope."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import _native
from oarlock._base import grad_mode, modes
from oarlock._base.dtypes import DType
from oarlock._base.messages import user_line
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import Place, as_place
from oarlock._graph.ir import Block, Intrinsic, Node, Operation, Value, ValueKind
from oarlock._graph.lengths import Dims

MOST_NODES = 1_000_000
MOST_NESTING = 50  # Of branches and loops.


class Symbolic:
    """What the user's code holds in place of a Value: a Variable, a tensor array or a length."""

    __slots__ = ()
    _builder: "Builder"
    _block: Block  # Outside it, it cannot be used.

    @property
    def _label(self) -> str:
        """What messages call it."""
        raise NotImplementedError

    def _as_value(self) -> Value:
        raise NotImplementedError

    def _require_trace(self) -> None:
        """Refuse a value of a trace that this thread is not recording."""
        if self._builder.is_trace and modes.trace.get() is not self._builder:
            raise self._builder.stray_error(self)


class Builder:
    """The subclasses are for a program, a trace and a decomposition."""

    # Whether it follows code that was written for eager tensors. Then each Tensor that the code
    # touches is captured, and Variables pass for Tensors.
    is_trace = False
    reading_advice = "it is recorded"  # Ends the error for reading a Variable's elements.
    origin: str | None = None  # If set, what errors name in place of the user's line.
    has_gradients = True  # Not if it traces a call that is made under `no_grad`.

    def __init__(self) -> None:
        self.body = Block()
        self.open_blocks = [self.body]
        self._numbers = itertools.count(1)
        self._node_count = 0

    @property
    def block(self) -> Block:
        return self.open_blocks[-1]

    @property
    def is_recording(self) -> bool:
        return modes.current_builder() is self and not modes.in_dynamic_mode()

    def in_use(self) -> "Builder":
        """Return the copy of this builder that is recording, if there is one, or else itself."""
        return self

    def location(self) -> str:
        return self.origin or user_line()

    def default_place(self) -> Place | None:
        """Return where a node with no operands puts its outputs."""
        return None

    def is_parameter(self, value: Value) -> bool:
        """Return whether a value may share the memory of one of a program's parameters."""
        return False

    def watch(self, layer: object) -> None:
        """Called for each Layer that is used while this thread records here."""

    def note(self, variable: Symbolic) -> None:
        """Called for each Variable that passes for a Tensor."""

    def stray_error(self, item: Symbolic) -> Exception:
        """Return the error for a use of one of its values elsewhere."""
        return ValueError(f"{item._label} belongs to another program or trace")

    def changed(self) -> None:
        """Called after each change to the graph."""

    def value(self, shape: Dims | None, dtype: DType, kind: ValueKind = ValueKind.TENSOR) -> Value:
        value = Value(shape, dtype, kind=kind)
        value.number = next(self._numbers)
        return value

    def append(
        self,
        op: Operation,
        arguments: dict[str, Any],
        outputs: Sequence[Value] = (),
        blocks: Mapping[str, Block] = {},
        into: Block | None = None,
    ) -> Node:
        """Add a node to the end of the innermost open block, or else of `into`."""
        node = Node(op, self.values_for(op.name, arguments), outputs, self.location(), blocks)
        return self.add(node, into)

    def add(self, node: Node, into: Block | None = None) -> Node:
        """As `append`, for a node whose arguments have been through `values_for`."""
        op = node.op
        if self._node_count >= MOST_NODES:
            raise ValueError(
                f"{op.name}: a program may have {MOST_NODES:,} ops at most; use while_loop, "
                "or a new Program for each computation"
            )
        is_input = isinstance(op, Intrinsic) and op.run is None
        for output in node.outputs:
            if output.kind is not ValueKind.NUMBER:
                output.place = output.place or self._place_of(node)
                if not is_input and not grad_mode.enabled.get():
                    output.needs_gradient, output.stop_gradient = False, True
                output.needs_gradient &= self.has_gradients
        for value in node.writes:
            value.memory.is_written = True
        self._node_count += 1
        (into or self.block).nodes.append(node)
        self.changed()
        return node

    def values_for(self, caller: str, given: Any) -> Any:
        """Return a copy of nested arguments, with the Value of each that is Symbolic."""

        def value_of(item: Symbolic) -> Value:
            self.require_in_scope(caller, item)
            return item._as_value()

        return mapped(given, Symbolic, value_of)

    def require_in_scope(self, caller: str, item: Symbolic) -> None:
        if item._builder is not self:
            error = item._builder.stray_error(item)
            raise type(error)(f"{caller}: {error}")
        if item._block not in self.open_blocks:
            raise ValueError(
                f"{caller}: {item._label} was made inside a branch or loop; return it from there"
            )

    def building(self, blocks: list[Block]) -> modes.Guard:
        """Record into the last of these blocks, with those before it in scope."""
        if len(blocks) > MOST_NESTING + 1:
            raise ValueError(f"branches and loops may be nested {MOST_NESTING} deep at most")
        return modes.AttributeGuard(self, "open_blocks", blocks)

    def recording(self) -> modes.Guard:
        """Record this thread's calls here, and leave other threads as they are.

        Gradients are on meanwhile, so that only the recorded code's own `no_grad` counts.
        """
        return _Recording(self)

    def _place_of(self, node: Node) -> Place | None:
        """Return the place that the outputs would have eagerly."""
        if (device := node.arguments.get("device")) is not None:
            return as_place(device)
        operands = node.operands
        if "shape" in node.arguments and not isinstance(node.op, Intrinsic):
            operands = leaves([node.arguments[name] for name in node.op.operands], Value)
        for value in operands:
            if value.kind is not ValueKind.NUMBER:
                return value.place
        return self.default_place()


class _Recording(modes.ContextGuard[None]):
    def __init__(self, builder: Builder) -> None:
        self._values = {modes.trace: builder, modes.runs_eagerly: False, grad_mode.enabled: True}

    def _entering(self, stack: modes.Stack) -> modes.Changes:
        return super()._entering(stack) | {_native.count_open_traces: 1}

    def _leaving(self, stack: modes.Stack) -> modes.Changes:
        return super()._leaving(stack) | {_native.count_open_traces: -1}


def current_builder() -> Builder:
    return modes.current_builder()  # type: ignore[no-any-return]
