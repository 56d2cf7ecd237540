"""Computing once what depends on constants and weights alone."""

import math
from collections.abc import Hashable
from weakref import WeakValueDictionary

from oarlock import _native
from oarlock._dispatch.choice import choices_in_force
from oarlock._plans.graph import Graph, Slot, Step, with_leaves

# A larger result is kept only if an operand is as large.
_MOST_ELEMENTS = 1 << 22

# Plans for different shapes share their results. A memo checks its operands on every run, so a key
# needs to pin down only the call.
_memos: WeakValueDictionary[Hashable, _native.Memo] = WeakValueDictionary()


def fold(graph: Graph) -> None:
    """It may run again after steps have been replaced."""
    written, exposed = graph.written_memory(), graph.exposed_memory()
    for slot in graph.body.inputs:
        if slot.memory in written:
            slot.source = None
    for step in graph.steps():
        if step.memo is None and _is_foldable(step) and step.outputs[0].memory not in exposed:
            step.memo = step.outputs[0].source = _memos.setdefault(_key_of(step), _native.Memo())


def _is_foldable(step: Step) -> bool:
    operands = step.operands()
    if not all(slot.source is not None and slot.is_known for slot in operands):
        return False
    if not (step.op or step.is_view) or not step.outputs[0].is_known:
        return False
    sizes = [math.prod(slot.shape or ()) for slot in (*step.outputs, *operands)]
    return sizes[0] <= max(_MOST_ELEMENTS, 0, *sizes[1:])


def _key_of(step: Step) -> Hashable:
    constants = repr(with_leaves(list(step.arguments.values()), Slot, lambda _: Slot))
    sources = tuple(slot.source for slot in step.operands())
    return step.name, constants, sources, step.outputs[0].place, choices_in_force()
