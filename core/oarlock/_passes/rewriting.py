"""Applying rules, each of which replaces what a pattern matches."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

from oarlock._declare.catalog import OPS
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph import intrinsics
from oarlock._graph.inference import infer
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Operation, Value, ValueKind
from oarlock._graph.lengths import may_equal
from oarlock._native import Tensor
from oarlock._passes.effects import Effects
from oarlock._passes.matching import Match, Pattern


class Emitter:
    """Makes the nodes that take the place of one."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.nodes: list[Node] = []
        self.may_refuse = False  # Whether the last node may refuse a run, whatever its lengths.
        self.takes_all_lengths = False  # Whether it is known to take all that the old nodes take.

    def __call__(self, op: Any, **given: Any) -> Value:
        """Call an op's function, on the root's place. It raises as the op would."""
        info, parameters = OPS[op.__name__], op._signature.parameters
        arguments = {item.name: given.get(item.name, item.default) for item in parameters}
        ((shape, dtype),) = infer(info, arguments)
        return self.node(info, arguments, Value(shape, dtype, self.root.outputs[0].place))

    def node(self, op: Operation, arguments: dict[str, Any], output: Value) -> Value:
        self.nodes.append(node := Node(op, arguments, [output], self.root.location))
        if node.is_view:
            output.may_alias(node.operands[0])
        return output

    def scalar(self, number: Any, dtype: Any, place: Any = None) -> Value:
        output = Value((), dtype, place or self.root.outputs[0].place)
        return self.node(intrinsics.SCALAR, {"value": number, "dtype": dtype}, output)


class RuleKind(Enum):
    # Gives the same elements from a value that is at hand, or from a view of one.
    IDENTITY = "identity"
    # Replaces nodes of one float dtype, whose results nothing else reads, by ops that the chosen
    # backend has.
    FUSION = "fusion"
    # As a fusion, but where lengths are open its ops may refuse what the old nodes would take.
    # Those stay as the fallback.
    GUARDED_FUSION = "guarded fusion"
    # As a guarded fusion, but of nodes in any dtypes, which the rule must check.
    MIXED_FUSION = "mixed fusion"
    # As a mixed fusion, but of nodes that may be folded.
    DECLARED = "declared"
    # Replaces just the last node, by ops that read the operands of those before it. Those may be
    # folded or in any dtypes, and stay for whatever else reads them.
    BYPASS = "bypass"


class Rule(NamedTuple):
    pattern: Pattern
    # Returns the value that stands for the match, or None to leave it.
    build: Callable[[Match, Emitter], Value | None]
    kind: RuleKind


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> bool:
    """Return whether anything was replaced."""
    present = {node.op.name for node in graph.body.walk()}
    by_root: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        for name in rule.pattern.roots(present):
            by_root[name].append(rule)
    if not by_root:
        return False
    has_changed = False
    effects, renamed = Effects(graph), dict[Value, Value]()
    are_identities = rules[0].kind is RuleKind.IDENTITY
    unfolds = rules[0].kind in (RuleKind.DECLARED, RuleKind.BYPASS)
    for block in graph.body.with_inner():
        rewriter = Rewriter(block, effects, renamed, unfolds)
        # Identities cascade from the first node on. The longest fusion is found from its last.
        for node in block.nodes if are_identities else reversed(block.nodes):
            node.rename(renamed)
            if node.op.name in by_root:
                rewriter.try_rules(node, by_root[node.op.name])
        has_changed |= rewriter.finish()
    return has_changed


class Rewriter:
    """Knows who makes and who reads each value of one block, for one pass over it."""

    def __init__(
        self, block: Block, effects: Effects, renamed: dict[Value, Value], unfolds: bool = False
    ) -> None:
        self._unfolds = unfolds  # Whether folded nodes may be replaced too.
        self._block, self._effects, self._renamed = block, effects, renamed
        self._positions = {node: position for position, node in enumerate(block.nodes)}
        self._replaced: dict[Node, list[Node]] = {}

    @cached_property
    def _users(self) -> dict[Value, list[Node | None]]:
        """None is the block's end."""
        users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self._block.nodes:
            for inner in node.walk():
                for value in inner.reads():
                    users[value].append(node)
        for value in self._block.results:
            users[value].append(None)
        return users

    @cached_property
    def _writes(self) -> dict[Hashable, list[int]]:
        """The positions of the writes to each region."""
        writes: dict[Hashable, list[int]] = defaultdict(list)
        for position, node in enumerate(self._block.nodes):
            for region in () if node.is_pure else self._effects.regions_written_by(node):
                writes[region].append(position)
        return writes

    def producer(self, value: object) -> Node | None:
        """Return the node of this block that makes a value, unless it is spoken for."""
        node = value.producer if type(value) is Value else None
        if node is None or node not in self._positions or node in self._replaced:
            return None
        is_plain = node.is_pure and not node.fallback and (node.memo is None or self._unfolds)
        return node if is_plain and len(node.outputs) == 1 and _has_shapes(node) else None

    def number_in(self, value: object) -> float | None:
        if isinstance(value, Real):
            return float(value)
        if type(value) is not Value or value.shape != () or value.dtype.kind != "float":
            return None
        constant = self.constant_in(value)
        return None if constant is None else constant.item()

    def constant_in(self, value: object) -> Tensor | None:
        if type(value) is not Value or self._effects.is_written(value):
            return None
        node = value.producer
        return node.arguments["x"] if node and node.op is intrinsics.CONSTANT else None

    def users(self, node: Node) -> Sequence[Node | None]:
        return self._users[node.output]

    def may_change(self, value: Value) -> bool:
        return self._effects.may_change(value)

    def is_exposed(self, value: Value) -> bool:
        return self._effects.is_exposed(value)

    def can_wait(self, node: Node, until: Node) -> bool:
        """Whether a node gives the same result if it runs as late as another."""
        if not self._writes:
            return True
        first, last = self._positions[node], self._positions[until]
        for value in (*node.operands, *node.outputs):
            positions = self._writes.get(self._effects.region(value), ())
            if bisect_left(positions, first) != bisect_left(positions, last):
                return False
        return True

    def try_rules(self, root: Node, rules: Sequence[Rule]) -> None:
        if len(root.outputs) != 1:
            return
        for rule in rules:
            for match in rule.pattern.matches(root.output, Match(self, root.output.dtype, {}, ())):
                if self._try_rule(root, rule, match):
                    return

    def replace(self, old: Sequence[Node], emit: Emitter, is_guarded: bool = False) -> bool:
        """Put new nodes in the place of old ones, if the chosen backend has them all.

        The last new node stands for the last old one, and nothing else may read the other old ones.
        """
        root, last = old[-1], emit.nodes[-1]
        if not _may_stand_for(last.output, root.output) or not all(map(_is_offered, emit.nodes)):
            return False
        # A pattern's operand may be one of its own steps, as the residual is in `relu(y) + y`.
        if any(value.producer in old for node in emit.nodes for value in node.operands):
            return False
        last.outputs = root.outputs
        last.output.producer = last
        levels = zip(*(node.lowered_from for node in old), strict=False)
        origins = tuple(nodes[0] for nodes in levels if len(set(nodes)) == 1)
        for node in emit.nodes:
            node.lowered_from = origins
        tensors = (x for node in old for x in node.operands if x.kind is ValueKind.TENSOR)
        if emit.may_refuse or (is_guarded and not all(value.is_known for value in tensors)):
            last.fallback = old
        self._replaced |= {node: emit.nodes if node is root else [] for node in old}
        return True

    def finish(self) -> bool:
        """Change the block, and return whether anything was replaced."""
        block = self._block
        block.nodes = [new for old in block.nodes for new in self._replaced.get(old, [old])]
        block.results = [self._renamed.get(value, value) for value in block.results]
        return bool(self._replaced)

    def _try_rule(self, root: Node, rule: Rule, match: Match) -> bool:
        old = sorted(set(match.nodes), key=self._positions.__getitem__)
        is_identity = rule.kind is RuleKind.IDENTITY
        takes_any_dtypes = rule.kind in (RuleKind.MIXED_FUSION, RuleKind.DECLARED)
        fuses = not is_identity and rule.kind is not RuleKind.BYPASS
        if fuses and not self._can_fuse(old, takes_any_dtypes):
            return False
        if not all(self.can_wait(node, root) for node in old[:-1]):
            return False
        emit = Emitter(root)
        try:
            result = rule.build(match, emit)
        except ValueError:  # An op does not take these shapes.
            return False
        if result is None:
            return False
        if is_identity:
            return self._rename(root, result, emit)
        if not fuses:
            return self.replace([root], emit)
        is_guarded = rule.kind is not RuleKind.FUSION and not emit.takes_all_lengths
        return self.replace(old, emit, is_guarded)

    def _can_fuse(self, old: Sequence[Node], takes_any_dtypes: bool) -> bool:
        result = old[-1].output
        tensors = [x for node in old for x in (*node.operands, *node.outputs) if x.place]
        is_one_float = result.dtype.kind == "float" and all(
            x.dtype is result.dtype for x in tensors
        )
        return (
            (is_one_float or takes_any_dtypes)
            and all(x.place == result.place for x in tensors)
            and all(user in old for node in old[:-1] for user in self.users(node))
        )

    def _rename(self, root: Node, result: Value, emit: Emitter) -> bool:
        output, effects = root.output, self._effects
        if (result.shape, result.dtype, result.place) != (output.shape, output.dtype, output.place):
            return False
        is_same_memory = result.memory is output.memory
        if effects.is_exposed(output) or (not is_same_memory and effects.may_change(result)):
            return False
        output.may_alias(result)
        self._renamed[output], self._replaced[root] = result, emit.nodes
        self._positions |= dict.fromkeys(emit.nodes, self._positions[root])
        return True


def _has_shapes(node: Node) -> bool:
    for value in (*node.operands, *node.outputs):
        if value.shape is None and value.kind is not ValueKind.NUMBER:
            return False
    return True


def _may_stand_for(new: Value, old: Value) -> bool:
    return new.dtype is old.dtype and may_equal(new.shape or (), old.shape or ())


def _is_offered(node: Node) -> bool:
    op, output = node.op, node.output
    if isinstance(op, Intrinsic) or not op.needs_kernel:
        return True
    return output.place is not None and chosen_backend_has(op.name, output.dtype, output.place)
