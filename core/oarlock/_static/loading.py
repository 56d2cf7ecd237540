"""Putting a loaded program's parameters in the Scope, apart from those of other models."""

import gc
import weakref
from collections.abc import Container, Mapping

from oarlock._native import Tensor
from oarlock._static import names
from oarlock._static.program import Program
from oarlock._static.scope import Scope, global_scope

_COLLECT_AFTER = 2**26  # Bytes.
_uncollected = 0  # Bytes that have been put under names that go with their programs.


def free_dropped_programs() -> None:
    """A program is a cycle, and Python's collector knows nothing of the size of its weights."""
    global _uncollected
    if _uncollected >= _COLLECT_AFTER:
        _uncollected = 0
        gc.collect()


def put_in_scope(
    program: Program, values: Mapping[str, Tensor], made_up: Container[str], digest: str
) -> None:
    """Of the names that oarlock made up, those that are in use give way to new ones."""
    global _uncollected
    scope = global_scope()
    with names.lock:
        for name in values:
            if name not in made_up:
                scope._require_room_for_tensor(name)
        for saved, value in values.items():
            parameter = program._inputs[saved]
            parameter._is_name_made_up = saved in made_up
            if saved not in made_up:
                names.give(saved)
            elif not names.borrow(saved, parameter._twins):
                name = names.rename(saved, parameter._twins)
                if scope.find_var(saved) is None:
                    scope._aliases[saved] = scope._own(name)
                else:  # Or loading one model again and again would fill the memory.
                    weakref.finalize(parameter._twins, _remove, weakref.ref(scope), name)
                    _uncollected += value.size * value.dtype.itemsize
            entry = scope._own(parameter.name)
            entry.get_tensor()._value = value
            if saved in made_up:
                entry._digest, parameter._saved_as[digest] = digest, saved


def _remove(reference: "weakref.ref[Scope]", name: str) -> None:
    if (scope := reference()) is not None:
        del scope._variables[name]
