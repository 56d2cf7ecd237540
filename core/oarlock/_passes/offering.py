"""Asking a backend's compiler which nodes it takes."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from oarlock._base.places import HOST, kinds_without_int64
from oarlock._declare.catalog import OpInfo, decomposition_on_devices
from oarlock._dispatch import choice
from oarlock._dispatch.compilers import Compiler
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.kernel_calls import kernel_calls
from oarlock._native import PendingCall
from oarlock._passes.canonical import ENTRY, canonical, is_call
from oarlock._passes.effects import Effects
from oarlock._passes.lowering import MOST_DEPTH, expanded
from oarlock._passes.viewing import Viewer, constant_of


class Role(Enum):
    CORE = "the core runs it"
    TAKEN = "the compiler runs it"
    FREE = "it costs nothing, so the core and each part that read it have their own"
    LENGTHS = "it needs shapes alone, so the core works it out even within a part"


class Offer(NamedTuple):
    node: Node
    role: Role
    as_taken: list[Node]  # What stands for it within a part.


def supported(compiler: Compiler, viewer: Viewer, node: Node) -> list[Node] | None:
    """Return a node in canonical form, if the compiler supports all of that."""
    nodes = canonical(node)
    for item in filter(is_call, nodes or ()):
        view = viewer.node(item)
        try:
            if not compiler.supports(view):
                return None
        except Exception as error:
            error.add_note(f"in the {compiler.backend} compiler's `supports`, for {view!r}")
            raise
    return nodes


class Offering:
    """Requires a folded graph, and to be shown its nodes in order."""

    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        self._compiler, self._place, self._effects = compiler, graph.place, Effects(graph)
        self.weights = {x for x in graph.body.inputs if x.source is not None and x.is_known}
        self._viewer = Viewer(self._is_weight, constant_of)
        policy = choice.chosen_policy(choice.dispatch_state.get().choice, graph.place.kind)
        self._may_fall_back = policy == "allow"

    def offers(self, node: Node, depth: int = 0) -> list[Offer]:
        """Return the offer for a node, or those for the nodes that are to stand for it."""
        if _needs_lengths_alone(node):
            return [Offer(node, Role.LENGTHS, [node])]
        is_folded = self._is_folded(node)
        # The core folds, so that a compiler gets weights as such, unless the policy would object.
        is_kept = is_folded and (self._may_fall_back or self._stays_on_backend(node))
        if not is_kept and (found := self._taken(node) or self._decomposed(node, depth)):
            return found
        self.weights.update(node.outputs if is_folded else ())
        return [Offer(node, Role.CORE, [])]

    def _is_weight(self, value: Value) -> bool:
        is_literal = value.source is None and constant_of(value) is not None
        return value in self.weights or (is_literal and not self._effects.is_written(value))

    def _is_folded(self, node: Node) -> bool:
        if node.op is intrinsics.CONSTANT:
            return not self._effects.is_written(node.output)
        is_kept = node.memo is not None and node.output.is_known
        return is_kept and self.weights.issuperset(node.operands)

    def _stays_on_backend(self, node: Node) -> bool:
        calls = kernel_calls(node)
        return all(chosen_backend_has(x.op.__name__, x.dtype, x.place) for x in calls)

    def _can_offer(self, node: Node) -> bool:
        tensors = [x for x in (*node.operands, *node.outputs) if x.kind is not ValueKind.NUMBER]
        is_here = all(x.shape is not None and x.place == self._place for x in tensors)
        if not (is_here and node.is_pure and (is_call(node) or node.op is intrinsics.SCALAR)):
            return False
        if self._place.kind in kinds_without_int64 and "seed" in node.arguments:
            return False  # No tensor there can hold a seed.
        if node.arguments.get("copy") is False:  # It may have to give its operand's memory.
            return node.op.name == "astype" and node.output.dtype is not node.operands[0].dtype
        is_free = node.is_view or node.op is intrinsics.SCALAR
        return not (is_free and self._effects.may_change(node.output))

    def _taken(self, node: Node) -> list[Offer] | None:
        if not self._can_offer(node):
            return None
        if node.op is intrinsics.SCALAR:
            return [Offer(node, Role.FREE, [node])]
        if (nodes := supported(self._compiler, self._viewer, node)) is None:
            return None
        nodes[-1].fallback = node.fallback
        items = [Offer(item, Role.CORE, []) for item in nodes if item.op is ENTRY]
        role = Role.FREE if node.is_view else Role.TAKEN
        return [*items, Offer(node, role, [item for item in nodes if item.op is not ENTRY])]

    def _decomposed(self, node: Node, depth: int) -> list[Offer] | None:
        """As in routing, a decomposition comes after a kernel, and must stay on the backend."""
        op = node.op
        if isinstance(op, Intrinsic) or depth >= MOST_DEPTH or not self._can_offer(node):
            return None
        if self._stays_on_backend(node):
            return None
        parts = expanded(node, partial(_decomposition, op))
        offers = [offer for part in parts or () for offer in self.offers(part, depth + 1)]
        left = (offer.node for offer in offers if offer.role is Role.CORE)
        has_taken = any(offer.role is Role.TAKEN for offer in offers)
        if has_taken and (op._is_fused or all(map(self._stays_on_backend, left))):
            return offers
        for output in node.outputs:
            output.producer = node
        return None


def _needs_lengths_alone(node: Node) -> bool:
    """An assumption is among those, so that a part checks it before the nodes that rely on it."""
    if node.op is intrinsics.ASSUME:
        return [value.kind for value in node.operands] == [ValueKind.NUMBER]
    return node.op in (intrinsics.LENGTH, intrinsics.ARITHMETIC, intrinsics.CHECK)


def _decomposition(op: OpInfo, call: PendingCall) -> Callable[..., Any] | None:
    return op.decomposition if call.place is HOST else decomposition_on_devices(op, call.dtype)
