"""The order in which a graph is improved."""

from collections.abc import Callable, Collection

from oarlock._plans import patterns
from oarlock._plans.chains import CHAINED_OPS, fuse_chain
from oarlock._plans.convolutions import fuse_convolution
from oarlock._plans.folding import fold
from oarlock._plans.graph import Graph, Step
from oarlock._plans.in_place import remove_private_writes
from oarlock._plans.rewriting import Rewriter

# Each is shown the steps with these names, the last first.
_FUSIONS: list[tuple[Collection[str], Callable[[Rewriter, Step], None]]] = [
    (["matmul"], patterns.fuse_attention),
    (["matmul", "linear"], patterns.fuse_linear),
    (["conv2d"], fuse_convolution),
    (["add"], patterns.fuse_add_layer_norm),
    (CHAINED_OPS, fuse_chain),
]


def improve(graph: Graph) -> None:
    """Requires that a run records no gradients, which need each op's own operands and result."""
    remove_private_writes(graph)
    fold(graph)
    for body in list(graph.body.with_inner()):
        rewriter = Rewriter(graph, body)
        for names, fuse in _FUSIONS:
            for step in reversed(body.steps):
                if rewriter.is_free(step, names):
                    fuse(rewriter, step)
            if rewriter.finish():
                rewriter = Rewriter(graph, body)
    fold(graph)
