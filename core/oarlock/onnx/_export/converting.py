"""Taking the nodes of a graph, in order, to the rules that write them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from oarlock._base.dtypes import DType, bfloat16, float16, float32
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import HOST
from oarlock._declare.catalog import OpInfo, decomposition_on_devices
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._graph import lengths
from oarlock._graph.ir import Block, Node, Value, ValueKind
from oarlock._graph.lengths import Dims
from oarlock._recording.following import expand
from oarlock.onnx._export import ops  # noqa: F401
from oarlock.onnx._export.calls import Call, HostNumber, as_wires, prepared, stand_in
from oarlock.onnx._export.intrinsics import COMPUTING, DROPPED
from oarlock.onnx._export.kernels import ON_COMPLEX, Unsupported
from oarlock.onnx._export.memory import Memory, Reference, written_by
from oarlock.onnx._export.ops.creation import DRAWN, zeros
from oarlock.onnx._export.ops.shape import reshape
from oarlock.onnx._export.rules import COMPLEX_RULES, RULES
from oarlock.onnx._export.wires import Wire, op, refuse, refused, reshaped, writer

Form = tuple[Dims | None, DType]
# For the nodes that concern memory or hold blocks, by name. Each binds the node's outputs itself.
HANDLERS: dict[str, Callable[["Converter", Node], None]] = {}

_MOST_DEPTH = 32  # A decomposition may call its own op.
_WIDENED = {"formula": (float16, bfloat16), "operator": (bfloat16,), "moves": ()}


class Converter:
    def __init__(self, block: Block) -> None:
        self.references: dict[Value, Reference] = {}
        self.memory = Memory()
        self.memory.expect(block.nodes)
        self._within: list[str] = []  # The ops whose decompositions are being written.
        # A loop that changes a shape outdates what was inferred from it before the change.
        self.trusts_lengths = not any(
            value.as_made
            for node in block.walk()
            for inner in node.blocks.values()
            for part in inner.nodes
            for value in part.writes
        )

    def form_of(self, value: Value) -> Form:
        """Return the shape and the dtype that a value has when it is made."""
        shape, dtype = value.as_made or (value.shape, value.dtype)
        if value.kind is ValueKind.NUMBER:
            return (), dtype
        if shape is None and value.kind is ValueKind.TENSOR:
            raise Unsupported("on a tensor of unknown rank")
        return shape if self.trusts_lengths else forgotten(shape), dtype

    def bind(self, value: Value, wire: Wire, is_borrowed: bool = False) -> None:
        """Give a value a cell of its own."""
        wire = replace(wire, is_sequence=value.kind is ValueKind.ARRAY)
        writer().note_axes(wire)
        self.references[value] = self.memory.new_cell(value, wire, is_borrowed)

    def read(self, given: Any) -> Any:
        """Return nested arguments with a Wire or a HostNumber for each Value, as it is now."""

        def current(value: Value) -> Wire | HostNumber:
            wire = self.references[value].read()
            if value.kind is not ValueKind.NUMBER:
                return wire
            is_trusted = self.trusts_lengths or value.form is None
            form = value.form if is_trusted else lengths.unknown()
            return HostNumber(replace(wire, form=form), form)

        return mapped(given, Value, current)

    def results(self, block: Block) -> list[Wire]:
        return [self.references[value].read() for value in block.results]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is made within is of no use outside, but for the wires that the block returns."""
        count = len(self.memory.cells)
        with writer().within(writer().body):
            yield
        del self.memory.cells[count:]

    def convert(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            try:
                self._convert(node)
            except Unsupported as error:
                self._refuse(node, self.refusal(node.op.name, error))

    def refusal(self, name: str, error: Unsupported) -> str:
        text = f"{name} {error}".strip()
        is_part = self._within and self._within[0] != name
        return f"{self._within[0]} (by way of {text})" if is_part else text

    def call(self, info: OpInfo, arguments: dict[str, Any], forms: Sequence[Form]) -> list[Wire]:
        """Write a call of an op, by its rule or else its decomposition."""
        dtypes = [*(x.dtype for x in leaves(as_wires(arguments), Wire)), *(x[1] for x in forms)]
        is_complex = any(dtype.kind == "complex" for dtype in dtypes)
        if all(shape and 0 in shape and lengths.are_known(shape) for shape, _ in forms):
            return [zeros(shape=lengths.as_ints(x or ()), dtype=dtype) for x, dtype in forms]
        call = prepared(info, arguments)
        try:
            results = leaves(_by_rule(info, call, arguments, forms[0][0] or (), is_complex), Wire)
        except Unsupported as error:
            decomposition = decomposition_on_devices(info, call.dtype)
            if info.name in RULES or decomposition is None or is_complex:
                decomposition = info.decomposition
            if decomposition is None:
                raise
            if info.name in NEW_OPS and info._is_elementwise:
                call = call._replace(operands=_broadcast(call.operands))
            results = self.follow(info.name, decomposition, call.operands, call.attributes, error)
        if call.is_flattened and lengths.are_known(shape := forms[0][0] or ()) and len(shape) != 1:
            results = [reshaped(results[0], lengths.as_ints(shape))]
        if info.name == "conv2d":
            writer().nonempty |= dict.fromkeys((forms[0][0] or ())[2:], writer().body)
        pairs = zip(results, forms, strict=True)
        return [replace(wire.to(dtype), shape=shape) for wire, (shape, dtype) in pairs]

    def follow(
        self,
        name: str,
        function: Callable[..., Any],
        operands: Sequence[Any],
        attributes: dict[str, Any],
        cause: Unsupported | None = None,
    ) -> list[Wire]:
        """Write the ops that a function calls. It stands for the op of this name."""

        def as_value(item: Wire | HostNumber) -> Value:
            self.bind(value := stand_in(item), as_wires(item))
            return value

        def as_number(wire: Wire) -> Value:
            form = lengths.symbol() if wire.dtype.kind == "int" else None
            return as_value(HostNumber(wire, form))

        given = mapped(operands, (Wire, HostNumber), as_value), mapped(attributes, Wire, as_number)
        expansion = expand(function, *given, HOST) if len(self._within) < _MOST_DEPTH else None
        if expansion is None:
            raise Unsupported(
                f"{cause or ''} where its decomposition needs lengths or elements".strip()
            )
        block = Block(expansion[0], results=expansion[1])
        self.memory.expect(block.nodes)
        self._within.append(name)
        self.convert(block.nodes)
        self._within.pop()
        return self.results(block)

    def compute(self, node: Node) -> None:
        """Write a call of an op whose results have memory of their own."""
        assert isinstance(node.op, OpInfo)
        forms = list(map(self.form_of, node.outputs))
        results = self.call(node.op, self.read(node.arguments), forms)
        for value, wire in zip(node.outputs, results, strict=True):
            self.bind(value, wire, is_borrowed=node.is_view and not node.arguments.get("copy"))

    def _convert(self, node: Node) -> None:
        name = node.op.name
        if name in HANDLERS:
            HANDLERS[name](self, node)
        elif isinstance(node.op, OpInfo):
            if node.fallback and node.op._is_fused:  # It may refuse a run that those take.
                self.convert(node.fallback)
            else:
                self.compute(node)
        elif name in COMPUTING:
            shape, dtype = self.form_of(node.output)
            given = as_wires(self.read(list(node.arguments.values())))
            self.bind(node.output, replace(COMPUTING[name](dtype, *given).to(dtype), shape=shape))
        elif name == "draw":
            for (
                value
            ) in node.outputs:  # The rules of the random ops look at them, and read neither.
                self.bind(value, refused(name, Wire("", value.dtype, ()), stem=DRAWN))
        elif name not in DROPPED and node.op.run is not None:
            raise Unsupported("")

    def _refuse(self, node: Node, refusal: str) -> None:
        if written_by([node]) or not node.outputs:
            refuse(refusal)
        for value in node.outputs:
            shape = () if value.kind is ValueKind.NUMBER else value.shape
            inputs = as_wires(self.read(node.operands))  # So that their refusals are told too.
            self.bind(value, refused(refusal, Wire("", value.dtype, shape), inputs))


def forgotten(shape: Dims | None) -> Dims | None:
    return shape and tuple(lengths.symbol() for _ in shape)


def _by_rule(
    info: OpInfo, call: Call, arguments: dict[str, Any], shape: Dims, is_complex: bool
) -> Wire | list[Wire]:
    if info.name == "reshape":
        given = leaves(arguments["shape"], (Wire, HostNumber))
        may_hold_zero = any(
            isinstance(item, Wire) or not lengths.is_never_negative(item.form or -1)
            for item in given
        )
        return reshape(call.operands[0], call.attributes["shape"], shape, may_hold_zero)
    if is_complex and info.name in COMPLEX_RULES:
        return COMPLEX_RULES[info.name](*call.operands, **call.attributes)  # type: ignore[no-any-return]
    if is_complex:
        raise Unsupported(ON_COMPLEX)
    if info.name not in RULES:
        raise Unsupported("")
    write, kind = RULES[info.name]
    operands = mapped(
        call.operands, Wire, lambda x: x.to(float32) if x.dtype in _WIDENED[kind] else x
    )
    return write(*operands, **call.attributes)  # type: ignore[no-any-return]


def _broadcast(operands: list[Any]) -> list[Any]:
    """A plugin's elementwise decomposition gets operands of one shape, as its kernels do."""
    first, *others = leaves(operands, Wire)
    rank = max(item.ndim for item in (first, *others))
    for item in others:
        first = op("Expand", first, op("Shape", item))
    shape = first.dims if not others else first.ranked(rank).dims
    return mapped(operands, Wire, lambda x: op("Expand", x, op("Shape", first)).shaped(shape))  # type: ignore[no-any-return]
