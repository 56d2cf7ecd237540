"""The passes, in order."""

from collections.abc import Callable
from functools import partial

from oarlock._base.modes import eagerly
from oarlock._graph.ir import Graph
from oarlock._passes import fusions
from oarlock._passes.convolution_blocks import CONVOLUTION_BLOCK
from oarlock._passes.declared import fuse_declared
from oarlock._passes.elementwise import fuse_elementwise
from oarlock._passes.folding import fold
from oarlock._passes.grouped_attention import GROUPED_ATTENTION
from oarlock._passes.identities import IDENTITIES
from oarlock._passes.in_place import remove_private_writes
from oarlock._passes.layout import move_channels_last
from oarlock._passes.lowering import lower
from oarlock._passes.operands import upload_scalars_once
from oarlock._passes.partitioning import partition
from oarlock._passes.repeats import merge_repeats, remove_dead_nodes
from oarlock._passes.rewriting import Rule, apply_rules
from oarlock._passes.shape_arithmetic import simplify_lengths
from oarlock._passes.siblings import merge_siblings
from oarlock._passes.spelled_out import SPELLED_OUT, WEIGHTED_NORM
from oarlock._passes.weights import STORED_WEIGHTS
from oarlock._passes.whole_functions import restore_functions

# The pattern table. Each row is one walk over the graph, so an earlier row has the first pick.
PATTERNS: dict[str, list[Rule]] = {
    "spelled-out forms": SPELLED_OUT,
    "attention": [GROUPED_ATTENTION, fusions.ATTENTION],
    "stored weights": STORED_WEIGHTS,
    "products": [fusions.LINEAR, fusions.EPILOGUE],
    "norms": [fusions.ADD_LAYER_NORM, WEIGHTED_NORM],
}

# Called with the graph and the name of each pass that has run. The tests verify the graph there.
observers: list[Callable[[Graph, str], None]] = []


def optimize(graph: Graph, uses_compiler: bool = True) -> None:
    """A graph that records gradients is left as it is: they need each op's operands and result."""
    with eagerly():
        _observe(graph, "extraction")
        _run(graph, "whole functions", partial(restore_functions, uses_compiler=uses_compiler))
        if graph.is_differentiated:
            return
        _run(graph, "private writes", remove_private_writes)
        _simplify(graph)
        if uses_compiler and _run(graph, "partitioning", partition):
            _run(graph, "folding", fold)
        if _run(graph, "plugins' ops", partial(fuse_declared, simplify=_simplify)):
            _simplify(graph)
        rows = PATTERNS.items()
        changes = sum(_run(graph, name, partial(apply_rules, rules=rules)) for name, rules in rows)
        changes += _convolutions(graph)
        if _run(graph, "sibling products", merge_siblings) or changes:
            _run(graph, "repeats", merge_repeats)
            _run(graph, "dead code", remove_dead_nodes)
            _run(graph, "folding", fold)
        if _run(graph, "lowering", lower):
            _simplify(graph)
        has_changed = _run(graph, "elementwise fusion", fuse_elementwise)
        if _run(graph, "scalars", upload_scalars_once) or has_changed:
            _run(graph, "repeats", merge_repeats)
            _run(graph, "folding", fold)


def _convolutions(graph: Graph) -> bool:
    if has_moved := _run(graph, "layout", move_channels_last):
        _run(graph, "convolution blocks", partial(apply_rules, rules=[CONVOLUTION_BLOCK]))
    has_fused = _run(graph, "convolutions", partial(apply_rules, rules=[fusions.CONVOLUTION]))
    return has_moved or has_fused


def _simplify(graph: Graph) -> None:
    _run(graph, "shape arithmetic", simplify_lengths)
    _run(graph, "repeats", merge_repeats)
    if _run(graph, "identities", partial(apply_rules, rules=IDENTITIES)):
        _run(graph, "repeats", merge_repeats)
    _run(graph, "dead code", remove_dead_nodes)
    _run(graph, "folding", fold)


def _run(graph: Graph, name: str, function: Callable[[Graph], bool | None]) -> bool:
    """Return whether the pass says that it changed the graph."""
    has_changed = function(graph)
    _observe(graph, name)
    return bool(has_changed)


def _observe(graph: Graph, name: str) -> None:
    for observer in observers:
        observer(graph, name)
