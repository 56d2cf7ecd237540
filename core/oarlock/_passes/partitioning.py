"""Handing the chosen backend's compiler the largest parts of a graph that it supports.

A block runs in phases: the core's are even, and each odd one is a part. Every node takes the
earliest phase that it can, which gives the fewest parts.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator

from oarlock._dispatch import choice
from oarlock._dispatch.compilers import Compiler
from oarlock._graph.ir import Block, Graph, Node, Value
from oarlock._passes.effects import Effects
from oarlock._passes.offering import Offer, Offering, Role
from oarlock._passes.parts import PART, Part, shared


def partition(graph: Graph) -> bool:
    """Return whether the graph now has parts."""
    backend = choice.chosen_backend(choice.dispatch_state.get().choice, graph.place.kind)
    if backend._compiler is None:
        return False
    _Partitioning(graph, backend._compiler).block(graph.body)
    parts = [node for node in graph.body.walk() if node.op is PART]
    for number, node in enumerate(parts, 1):
        node.arguments["name"] = f"part {number}"
    return bool(parts)


def _reads(node: Node) -> Iterator[Value]:
    return (value for inner in node.walk() for value in inner.reads())


class _Partitioning:
    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        self._compiler, self._place = compiler, graph.place
        self._offering, self._effects = Offering(graph, compiler), Effects(graph)

    def block(self, block: Block) -> None:
        offers = []
        for node in block.nodes:
            for inner in node.blocks.values():
                self.block(inner)
            offers += self._offering.offers(node)
        free = {offer.node.output: offer for offer in offers if offer.role is Role.FREE}
        positions = {offer.node: position for position, offer in enumerate(offers)}
        needed, backwards = set(block.results), []
        for phase, members in sorted(self._phases(offers).items(), reverse=True):
            if phase % 2:
                own = sorted(_with_free(members, free), key=lambda offer: positions[offer.node])
                outside = [offer.node for offer in members if offer.role is Role.FREE]
            else:
                own, outside = [], [offer.node for offer in members]
            for node in reversed(outside):
                if not node.is_pure or not needed.isdisjoint(node.outputs):
                    backwards.append(node)
                    needed.update(_reads(node))
            if own:
                backwards.append(part := self._part(own, needed))
                needed.update(part.operands)
        block.nodes = backwards[::-1]

    def _phases(self, offers: list[Offer]) -> dict[int, list[Offer]]:
        phases: dict[int, list[Offer]] = defaultdict(list)
        made: dict[Value, int] = {}
        written: dict[Hashable, int] = {}
        latest = latest_effect = 0
        for offer in offers:
            node, regions = offer.node, self._effects.regions_written_by(offer.node)
            reads = [x for item in (node, *offer.as_taken) for x in _reads(item)]
            after = (max(made.get(x, 0), written.get(self._effects.region(x), 0)) for x in reads)
            phase = max(after, default=0)
            has_effect = not node.is_pure and offer.role is Role.CORE
            if has_effect:  # Those keep their order, and a write follows all that came before it.
                phase = max(phase, latest if regions else latest_effect)
            if offer.role in (Role.CORE, Role.TAKEN):
                phase += phase % 2 != (offer.role is Role.TAKEN)
            latest, latest_effect = max(latest, phase), phase if has_effect else latest_effect
            made |= dict.fromkeys(node.outputs, phase)
            written |= dict.fromkeys(regions, phase)
            phases[phase].append(offer)
        return phases

    def _part(self, offers: list[Offer], needed: set[Value]) -> Node:
        nodes = [node for offer in offers for node in offer.as_taken]
        made = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys(x for node in nodes for x in node.operands if x not in made)
        weights = [value for value in read if value in self._offering.weights]
        inputs = [value for value in read if value not in self._offering.weights]
        own = (offer.node.outputs for offer in offers if offer.role is not Role.FREE)
        results = [value for value in itertools.chain(*own) if value in needed]
        part = shared(Part(self._compiler, nodes, inputs, weights, results, self._place))
        arguments = {"name": "", "part": part, "inputs": inputs, "weights": weights}
        return Node(PART, arguments, results, nodes[-1].location)


def _with_free(members: list[Offer], free: dict[Value, Offer]) -> list[Offer]:
    """Return a part's own offers, and the free ones that they read."""
    pending = [offer for offer in members if offer.role is not Role.FREE]
    found = {offer.node: offer for offer in pending}
    while pending:
        for value in (x for node in pending.pop().as_taken for x in node.operands):
            if value in free and (offer := free[value]).node not in found:
                found[offer.node] = offer
                pending.append(offer)
    return list(found.values())
