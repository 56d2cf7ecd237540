"""Handing a graph to the runtime, and running it there."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._base.nested import leaves
from oarlock._dispatch.choice import dispatch_state
from oarlock._dispatch.profile import within
from oarlock._graph import intrinsics
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind
from oarlock._passes.parts import PART, Part
from oarlock._passes.repeats import key_of_arguments
from oarlock._plans.folded_runs import with_folded_runs
from oarlock._plans.lifetimes import transient_nodes
from oarlock._plans.replay import replay_boundary

Slots = list[Any]
_WHOLE = -1
_ALL_SLOTS = -1


class Source(NamedTuple):
    position: int
    item: int
    slot: int
    is_weight: bool = False
    is_number: bool = False


class Instruction(NamedTuple):
    """See core/native/plans/instruction.h."""

    function: Callable[..., Any]
    values: tuple[Any, ...]
    sources: list[Source]
    results: list[int]
    released: Sequence[int] = ()
    is_op: bool = False
    unpacks: bool = False
    is_view: bool = False
    is_transient: bool = False
    writes_with: Any = None
    device: _native.Device | None = None
    memo: _native.Memo | None = None
    fallback: Callable[[Slots], None] | None = None


class _Runner:
    """The native plan of one block, and where each of its instructions came from."""

    def __init__(self, open_inputs: list[int]) -> None:
        self._origins: list[tuple[str, str] | None] = []
        self._native = _native.Plan(open_inputs)
        self._memos: list[_native.Memo | None] = []  # Other plans find them while these live.

    def add(self, instruction: Instruction, node: Node | None) -> None:
        """`node` is None for an instruction that runs others, which name their own."""
        self._origins.append(None if node is None else (node.op.name, node.location))
        self._memos.append(instruction.memo)
        self._native.add(instruction)

    def allow_replay(self, device: _native.Device, *slots: list[int]) -> None:
        self._native.allow_replay(device, *slots)

    def run(self, slots: Slots) -> None:
        try:
            self._native.run(slots)
        except Exception as error:
            if slots[0] is None or (source := self._origins[slots[0]]) is None:
                raise
            origin = "{} was recorded at {}".format(*source)
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (f"{error.args[0]}\n  {origin}",)
            else:
                error.add_note(origin)
            raise


_Body = tuple[_Runner, list[int], list[int]]  # With the slots of a block's inputs and results.


class Plan:
    """Several threads may run one at once. The graph's place must be the current one."""

    def __init__(self, graph: Graph, names_decompositions: bool = False) -> None:
        compiler = _Compiler(graph, names_decompositions)
        # Under a profile another plan runs, which says what each kernel is a part of.
        is_lowered = any(node.lowered_from for node in graph.body.walk())
        self._profiled = None
        if is_lowered and not names_decompositions:
            self._profiled = cache(partial(Plan, graph, True))
        self._runner = compiler.compile(graph.body)
        self._results = list(map(compiler.slot_of, graph.body.results))
        if boundary := replay_boundary(graph):
            slots = [list(map(compiler.slot_of, values)) for values in boundary]
            self._runner.allow_replay(graph.place._device, *slots)
        self._rest = compiler.initial[1 + len(graph.body.inputs) :]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if self._profiled is not None and dispatch_state.get().profiles:
            return self._profiled().run(inputs)
        slots = [None, *inputs, *self._rest]
        self._runner.run(slots)
        return list(map(slots.__getitem__, self._results))


class _Compiler:
    def __init__(self, graph: Graph, names_decompositions: bool) -> None:
        self._names_decompositions = names_decompositions
        self.initial: Slots = [None]  # The runtime keeps slot 0 for itself.
        self._slots: dict[Value, int] = {}
        self._place = graph.place
        # The slots of the slices and tuples of numbers that the current block has made so far.
        self._keys: dict[Hashable, int] = {}
        self._transient = transient_nodes(graph)
        slots = {value: self.slot_of(value) for value in graph.body.inputs}
        # An input that no node reads may be given as None.
        nodes = (inner for node in graph.body.nodes for inner in node.walk())
        read = {value for node in nodes for value in node.reads()}
        read = {x for x in read if not x.is_known and x.kind is not ValueKind.NUMBER}
        self._open_inputs = [slot for x, slot in slots.items() if x in read]

    def slot_of(self, value: Value) -> int:
        if value not in self._slots:
            self._slots[value] = self._new_slot()
        return self._slots[value]

    def compile(self, block: Block) -> _Runner:
        """A slot that the block fills is emptied after its last use, which frees its memory."""
        nodes = []
        for node in block.nodes:
            if _is_shared_constant(node):
                self.initial[self.slot_of(node.output)] = node.arguments["x"]
            else:
                nodes.append(node)
        nodes = with_folded_runs(nodes, block.results)
        own = {value for node in nodes for value in node.outputs}.difference(block.results)
        last_uses = []
        for node in reversed(nodes):
            used = own.intersection(
                [x for inner in node.walk() for x in inner.reads()] + node.outputs
            )
            own -= used
            last_uses.append([self.slot_of(x) for x in used if x.kind is not ValueKind.NUMBER])
        runners, origins = [_Runner(self._open_inputs)], list[Node]()
        outer_keys, self._keys = self._keys, {}
        for node, released in zip(nodes, reversed(last_uses), strict=True):
            if self._names_decompositions and (node.lowered_from or _may_run_kernels(node)):
                self._nest(runners, origins, node.lowered_from)
            self._add(runners[-1], node, released)
        self._keys = outer_keys
        return runners[0]

    def _nest(self, runners: list[_Runner], origins: list[Node], wanted: Sequence[Node]) -> None:
        """After the first, `runners` has one for each of the `origins`. Make those the `wanted`."""
        while origins != list(wanted[: len(origins)]):
            del runners[-1], origins[-1]
        for origin in wanted[len(origins) :]:
            runner, place = _Runner(self._open_inputs), origin.outputs[0].place
            run = partial(_run_within, origin.op.name, place, runner)
            runners[-1].add(Instruction(run, (None,), [Source(0, _WHOLE, _ALL_SLOTS)], []), None)
            runners.append(runner)
            origins.append(origin)

    def _new_slot(self) -> int:
        self.initial.append(None)
        return len(self.initial) - 1

    def _add(self, runner: _Runner, node: Node, released: list[int]) -> None:
        op, given = node.op, list(node.arguments.values())
        function: Any = op.run if isinstance(op, Intrinsic) else op.function
        if op is intrinsics.ARITHMETIC:
            function, given = intrinsics.NUMBER_OPERATORS[given[0]], given[1]
        elif op is PART:
            function = _runner_of(node.arguments["part"])
        values, sources, built = self._bound(runner, node, given)
        if node.blocks:
            bodies = [self._body(block) for block in node.blocks.values()]
            if op is intrinsics.COND:
                function = partial(_run_branch, bodies[0], bodies[1])
            else:
                function = partial(_run_with_blocks, function, bodies)
            sources.append(Source(len(values), _WHOLE, _ALL_SLOTS))
            values.append(None)
        tensors = [source for source in sources if not source.is_number]
        computes = op.computes if isinstance(op, Intrinsic) and op.writes else None
        # A write is repeated only if its tensors are its target and its value.
        is_plain_write = computes and all(x.position in (0, len(values) - 1) for x in tensors)
        place = node.outputs[0].place if node.outputs and not node.blocks else None
        fallback = Block(list(node.fallback), [], node.outputs)
        instruction = Instruction(
            function,
            tuple(values),
            sources,
            results=list(map(self.slot_of, node.outputs)),
            released=released + built,
            is_op=not isinstance(op, Intrinsic) and not op.results,
            unpacks=bool(node.blocks) or len(node.outputs) > 1,
            is_view=_is_plain_view(node, tensors),
            is_transient=node in self._transient,
            writes_with=computes.function if computes and is_plain_write else None,
            device=None if place is None or place == self._place else place._device,
            memo=node.memo if not built else None,
            fallback=self.compile(fallback).run if fallback.nodes else None,
        )
        runner.add(instruction, node)

    def _bound(
        self, runner: _Runner, node: Node, given: Sequence[Any]
    ) -> tuple[list[Any], list[Source], list[int]]:
        """Return arguments with a gap for each Value, where those come from, and the slots of the
        containers that had to be built to hold tensors.
        """
        values: list[Any] = []
        sources, built = [], []

        def source(position: int, item: int, part: Any) -> Any:
            if type(part) is Value:
                is_weight = part.source is not None and part.is_known
                is_number = part.kind is ValueKind.NUMBER
                sources.append(Source(position, item, self.slot_of(part), is_weight, is_number))
            elif found := leaves(part, Value):
                is_number = all(value.kind is ValueKind.NUMBER for value in found)
                slot = (self._build_once if is_number else self._build)(runner, node, part)
                sources.append(Source(position, item, slot, False, is_number))
                built.extend([] if is_number else [slot])
            else:
                return part
            return None

        is_op = not isinstance(node.op, Intrinsic)
        for position, argument in enumerate(given):
            if type(argument) is list or (is_op and type(argument) is tuple):
                items = [source(position, item, part) for item, part in enumerate(argument)]
                has_gaps = bool(sources) and sources[-1].position == position
                values.append(items if has_gaps else argument)
            else:
                values.append(source(position, _WHOLE, argument))
        return values, sources, built

    def _build_once(self, runner: _Runner, node: Node, numbers: Any) -> int:
        """Each layer of a model is likely to index its cache with the same key."""
        if (key := key_of_arguments(numbers, lambda value: value)) not in self._keys:
            self._keys[key] = self._build(runner, node, numbers)
        return self._keys[key]

    def _build(self, runner: _Runner, node: Node, container: Any) -> int:
        """Add an instruction that makes a slice or a tuple of Values, and return its slot."""
        is_slice = type(container) is slice
        parts = (container.start, container.stop, container.step) if is_slice else container
        values, sources, built = self._bound(runner, node, parts)
        slot = self._new_slot()
        function = slice if is_slice else _as_list if isinstance(container, list) else _as_tuple
        runner.add(Instruction(function, tuple(values), sources, [slot], built), node)
        return slot

    def _body(self, block: Block) -> _Body:
        inputs, results = list(map(self.slot_of, block.inputs)), map(self.slot_of, block.results)
        return self.compile(block), inputs, list(results)


def _runner_of(part: Part) -> Callable[..., Any]:
    if part.runner is None:
        from oarlock._plans.part_runner import PartRunner  # It needs NumPy.

        part.runner = PartRunner(part, Plan)
    return part.runner  # type: ignore[no-any-return]


def _may_run_kernels(node: Node) -> bool:
    return not (isinstance(node.op, Intrinsic) and node.op.is_pure)


def _run_within(name: str, place: Any, runner: _Runner, slots: Slots) -> None:
    with within(name, place):
        runner.run(slots)


def _is_shared_constant(node: Node) -> bool:
    """A constant that no run writes to or returns needs no copy."""
    is_constant = node.op is intrinsics.CONSTANT and node.memo is not None
    return is_constant and node.arguments["x"].place == node.output.place


def _is_plain_view(node: Node, tensors: list[Source]) -> bool:
    """`detach` is left out, since it also passes on sequence offsets."""
    has_one_tensor = len(tensors) == 1 and tensors[0].position == 0
    return node.is_view and has_one_tensor and node.op is not intrinsics.DETACH


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _as_list(*items: Any) -> list[Any]:
    return list(items)


def _run_branch(if_true: _Body, if_false: _Body, pred: Any, slots: Slots) -> Any:
    """As `_run_with_blocks` for a `cond`, in fewer calls."""
    runner, _, results = if_true if pred is True or intrinsics.is_true("cond", pred) else if_false
    runner.run(slots)
    return list(map(slots.__getitem__, results))


def _run_with_blocks(function: Callable[..., Any], bodies: list[_Body], *given: Any) -> Any:
    *arguments, slots = given
    return function(*arguments, *[partial(_run_body, *body, slots) for body in bodies])


def _run_body(
    runner: _Runner, inputs: list[int], results: list[int], slots: Slots, *values: Any
) -> list[Any]:
    for number, value in zip(inputs, values, strict=True):
        slots[number] = value
    runner.run(slots)
    return [slots[number] for number in results]
