"""A loop that collects a tensor from each pass, run at once or recorded."""

from collections.abc import Callable, Sequence
from typing import Any

import oarlock as ol
from oarlock._base.dtypes import DType
from oarlock._base.modes import current_builder, in_dynamic_mode
from oarlock._declare.shapes import is_open
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import array_write, create_array
from oarlock._recording.intrinsics import array_stack
from oarlock._static.control_flow import while_loop

Step = Callable[[Tensor, list[Any]], tuple[Sequence[Any], Sequence[Tensor]]]
Form = tuple[Sequence[int], DType]


def scan(
    goes_on: Callable[[Tensor, list[Any]], Tensor],
    step: Step,
    state: Sequence[Any],
    empty_forms: Callable[[], list[Form]],
) -> tuple[list[Any], list[Tensor]]:
    """Return the last state, and the stack of each tensor that the passes gave beside it.

    Both functions take the number of the pass and the state. `step` returns the next state and its
    tensors. If it is never called, `empty_forms` says what shapes and dtypes those would have had.
    """
    builder = None if in_dynamic_mode() else current_builder()
    outside = builder and builder.open_blocks
    arrays: list[Any] = []
    forms: list[Form] | None = None

    def new_array(dtype: DType) -> Any:
        if builder is None:
            return create_array(dtype)
        with builder.building(outside):  # The loop's own node comes after its body is recorded.
            return create_array(dtype)

    def body(number: Tensor, *values: Any) -> list[Any]:
        nonlocal forms
        following, given = step(number, list(values))
        forms = [([0 if is_open(n) else n for n in x.shape], x.dtype) for x in given]
        arrays.extend(new_array(x.dtype) for x in given[len(arrays) :])
        for x, array in zip(given, arrays, strict=True):
            array_write(x, number, array)
        return [number + 1, *following]

    _, *last = while_loop(lambda n, *x: goes_on(n, list(x)), body, [ol.zeros((), ol.int64), *state])
    if forms is None:
        return last, [array_stack([], *form) for form in empty_forms()]
    return last, [array_stack(array, *form) for array, form in zip(arrays, forms, strict=True)]


def counted(count: Any) -> Callable[[Tensor, list[Any]], Tensor]:
    return lambda number, _: number < count
