"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.shape.lengths import with_shape
from oarlock._recording.intrinsics import assume
from oarlock._static.control_flow import cond
from oarlock.onnx._dtypes import DTYPES
from oarlock.onnx._lengths import decided
from oarlock.onnx._operators.common import Flag
from oarlock.onnx._operators.loops import Form, counted, scan
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import REFUSALS, Body, Number, as_tensor


@built_in("If")
def if_(condition: Number, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    """If only one branch can be recorded, or the two differ in rank, a graph assumes one of them.

    PyTorch writes a `squeeze` so, with the usual case first, and exports branches that cannot run.
    """
    if type(condition := decided(condition)) is bool:
        return tuple(then_branch() if condition else else_branch())
    recorded: list[Body] = []

    def record(branch: Body) -> list[Any]:
        results = as_tensor(branch())
        recorded.append(branch)
        return results

    try:
        return tuple(cond(condition, lambda: record(then_branch), lambda: record(else_branch)))
    except REFUSALS as error:
        is_usual = then_branch in recorded
        assume(condition == is_usual, f"the branch that this run takes was left out, since {error}")
    return tuple(then_branch() if is_usual else else_branch())


def _declared_forms(types: Sequence[Any]) -> list[Form]:
    """A loop that makes no pass has only these to go by."""
    if None in types:
        raise ValueError("it made no pass, and its body does not declare the types of its outputs")
    return [([n if type(n) is int else 0 for n in x.shape or ()], DTYPES[x.element]) for x in types]


@built_in("Loop")
def loop(
    count: Number | None = None, condition: Tensor | None = None, *initial: Any, body: Body
) -> tuple[Any, ...]:
    carried = 1 + len(initial)  # The condition comes first.
    first = ol.full((), True) if condition is None else condition

    def goes_on(number: Tensor, state: list[Any]) -> Tensor:
        is_wanted = ol.reshape(state[0], [])
        return is_wanted if count is None else is_wanted & (number < count)

    def step(number: Tensor, state: list[Any]) -> tuple[list[Any], list[Any]]:
        wish, *results = as_tensor(body(number, *state))
        return [ol.reshape(wish, first.shape), *results[: carried - 1]], results[carried - 1 :]

    state, stacks = scan(
        goes_on, step, [first, *initial], lambda: _declared_forms(body.types[carried:])
    )
    return *state[1:], *stacks


@built_in("Scan", since=9)
def scan_(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: list[Flag] | None = None,
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: list[Flag] | None = None,
) -> tuple[Tensor, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs must be from 1 to {len(inputs)}, got {num_scan_inputs}")
    carried = len(inputs) - num_scan_inputs
    scanned = [
        ol.flip(ol.moveaxis(x, axis, 0), 0) if is_reversed else ol.moveaxis(x, axis, 0)
        for x, axis, is_reversed in _each(inputs[carried:], scan_input_axes, scan_input_directions)
    ]
    count = scanned[0].shape[0]
    scanned = [with_shape("Scan", "each input", x, [count, *x.shape[1:]]) for x in scanned]

    def step(number: Tensor, state: list[Any]) -> tuple[list[Any], list[Any]]:
        results = as_tensor(body(*state, *(ol.take(x, number, 0) for x in scanned)))
        return results[:carried], results[carried:]

    state, stacks = scan(
        counted(count), step, inputs[:carried], lambda: _declared_forms(body.types[carried:])
    )
    return *state, *(
        ol.moveaxis(ol.flip(x, 0) if is_reversed else x, 0, axis)
        for x, axis, is_reversed in _each(stacks, scan_output_axes, scan_output_directions)
    )


def _each(tensors: Sequence[Tensor], *settings: Sequence[int] | None) -> Any:
    return zip(tensors, *(items or [0] * len(tensors) for items in settings), strict=True)


@built_in("Scan")
def scan_of_batches(
    sequence_lens: None = None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: list[Flag] | None = None,
) -> tuple[Tensor, ...]:
    """In opset 8 the first axis is a batch."""

    def step(number: Tensor, _: list[Any]) -> tuple[list[Any], tuple[Tensor, ...]]:
        own = (ol.take(x, number, 0) for x in inputs)
        return [], scan_(
            *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return tuple(
        scan(counted(inputs[0].shape[0]), step, [], lambda: _declared_forms(body.types))[1]
    )
