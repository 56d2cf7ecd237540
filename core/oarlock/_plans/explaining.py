"""Saying which backend runs each node of an optimised graph."""

from collections.abc import Iterator

from oarlock._base.modes import eagerly
from oarlock._dispatch import choice
from oarlock._dispatch.explain import Candidate, Explanation, explain_call
from oarlock._dispatch.parts import parts_of_call, winner_of
from oarlock._graph.ir import Graph, Node
from oarlock._graph.kernel_calls import kernel_calls
from oarlock._graph.printer import graph_text
from oarlock._native import PendingCall
from oarlock._passes.parts import PART, Part


def explain_graph(name: str, graph: Graph) -> Explanation:
    with eagerly():
        by_node = {node: list(_calls_of(node)) for node in graph.body.walk()}
    others = tuple(item for items in by_node.values() for item in items)
    chosen = choice.chosen_backend(choice.dispatch_state.get().choice, graph.place.kind)
    return Explanation(
        name,
        chosen.name if all(item.backend is not None for item in others) else None,
        place=str(graph.place),
        others=others,
        graph=graph_text(graph, lambda node: _note(node, by_node[node])),
    )


def _calls_of(node: Node) -> Iterator[Explanation]:
    if node.op is PART:
        yield _explained_part(node.arguments["name"], node.arguments["part"])
    for call in kernel_calls(node):
        yield from _explained(call)


def _explained_part(name: str, part: Part) -> Explanation:
    """No engine is built for this, so only a run can have shown that the compiler fails."""
    backend, place = part.compiler.backend, part.graph.place
    candidates = [Candidate(backend, False, False, not part.failure, part.failure or "compiles it")]
    if part.failure:
        policy = choice.chosen_policy(choice.dispatch_state.get().choice, place.kind)
        reason = "the fallback policy is 'error'" if policy == "error" else "runs it op by op"
        fallback = next(choice.fallback_backends(place.kind)).name
        candidates.append(Candidate(fallback, False, True, policy != "error", reason))
    winner = next((item.backend for item in candidates if item.wins), None)
    dtype = part.graph.body.results[0].dtype.name
    return Explanation(f"{name} {part!r}", winner, dtype, str(place), tuple(candidates))


def _explained(call: PendingCall) -> Iterator[Explanation]:
    """Yield the call, and if it runs as a decomposition, the parts of that."""
    yield explain_call(call)
    if (winner := winner_of(call)) is not None and callable(winner.runner):
        yield from (explain_call(part) for part, _ in parts_of_call(winner.runner, call))


def _note(node: Node, calls: list[Explanation]) -> str:
    words = dict.fromkeys(
        "cannot run"
        if item.backend is None
        else item.backend + " (fallback)" * bool(item.fallbacks)
        for item in calls
    )
    decomposes = any(x.wins and x.decomposes for item in calls for x in item.candidates)
    return ", ".join([*words, *["decomposed"] * decomposes, *["folded"] * (node.memo is not None)])
