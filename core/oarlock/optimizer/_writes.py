"""Writing to a parameter and its accumulators, so that either all of them change or none."""

from functools import cache
from typing import Any, TypeAlias

from oarlock._base.places import HOST_KIND
from oarlock._dispatch.choice import fallback_backends
from oarlock._native import Tensor, run_in_place, try_in_place
from oarlock._ops.indexing.gathering import index_copy

# For one parameter: "step", the count of its updates, and its accumulators by name.
State: TypeAlias = dict[str, Any]
# An op and its arguments. Its result is the new value of the first of them.
Write: TypeAlias = tuple[Any, tuple[Any, ...]]


@cache
def _reliable_backend() -> str:
    """The host's default, whose kernels for these ops cannot fail."""
    return next(fallback_backends(HOST_KIND)).name


def write_together(state: State, writes: list[Write]) -> None:
    """Make the writes in order. All but the last, which is the parameter's, are to `state`.

    Where one could fail, `state` gets new tensors, and its old ones are left as they were.
    """
    if try_in_place(writes, _reliable_backend()):
        return
    *earlier, (last_op, last_arguments) = writes
    renewed = {arguments[0]: op(*arguments) for op, arguments in earlier}
    state.update({name: renewed.get(item, item) for name, item in state.items()})
    run_in_place(last_op, tuple(renewed.get(item, item) for item in last_arguments))


def write_rows(state: State, rows: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> None:
    """Do `whole[rows] = part` for each pair. If one fails, undo them and the step's count."""
    writes = [(index_copy, (whole, rows, 0, part)) for whole, part in pairs]
    if try_in_place(writes, _reliable_backend()):
        return
    saved = [(whole, whole._version, whole.take(rows, 0)) for whole, _ in pairs]
    try:
        for whole, part in pairs:
            whole[rows] = part
    except BaseException:
        state["step"] -= 1
        for whole, version, old in saved:
            if whole._version != version:  # One at a time, without the kernel that has failed.
                for row, values in zip(rows.tolist(), old, strict=True):
                    whole[row] = values
        raise
