"""Sequences, which are lists of tensors, and optionals, which are None or their element."""

from typing import Any

import oarlock as ol
from oarlock._native import Tensor
from oarlock.onnx._operators.common import Flag, axis_of
from oarlock.onnx._operators.shapes import parts_of
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Body, ElementType, HostValue, Number, Setting, as_tensor, numbers


def _position(sequence: list[Tensor], position: int, is_for_insertion: bool = False) -> int:
    if not isinstance(sequence, list):
        raise TypeError("its input must be a sequence")
    if not -len(sequence) <= position < len(sequence) + is_for_insertion:
        raise IndexError(f"position {position} is out of range for {len(sequence)} tensors")
    return int(position + len(sequence) if position < 0 else position)


@built_in("SequenceEmpty")
def sequence_empty(*, dtype: ElementType = 1) -> list[Tensor]:
    return []


@built_in("SequenceConstruct")
def sequence_construct(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@built_in("SequenceLength")
def sequence_length(sequence: list[Tensor]) -> HostValue:
    return HostValue.holding([len(sequence)], [], ol.int64)


@built_in("SequenceAt")
def sequence_at(sequence: list[Tensor], position: Number) -> Tensor:
    return sequence[_position(sequence, position)]


@built_in("SequenceInsert")
def sequence_insert(
    sequence: list[Tensor], x: Tensor, position: Number | None = None
) -> list[Tensor]:
    at = _position(sequence, len(sequence) if position is None else position, True)
    return [*sequence[:at], x, *sequence[at:]]


@built_in("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: Number | None = None) -> list[Tensor]:
    at = _position(sequence, -1 if position is None else position)
    return [*sequence[:at], *sequence[at + 1 :]]


@built_in("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Setting | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> list[Tensor]:
    axis = axis_of(x, axis)
    if split is None and not keepdims:
        return list(ol.unstack(x, axis))
    lengths = [1] if split is None else numbers(split)
    if split is None or split.ndim == 0:
        total, each = int(x.shape[axis]), int(lengths[0])
        lengths = [min(each, total - start) for start in range(0, total, each)]
    return parts_of(x, lengths, axis)


@built_in("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: Flag = 0) -> Tensor:
    return ol.stack(sequence, axis) if new_axis else ol.concat(sequence, axis)


@built_in("SequenceMap")
def sequence_map(*inputs: Any, body: Body) -> tuple[list[Tensor], ...]:
    columns = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
    rows = [as_tensor(body(*row)) for row in zip(*columns, strict=True)]
    return tuple([row[position] for row in rows] for position in range(len(body.types)))


@built_in("Optional")
def optional(x: Any | None = None, *, type: object = None) -> Any:
    return x


@built_in("OptionalHasElement")
def optional_has_element(x: Any | None = None) -> HostValue:
    return HostValue.holding([x is not None], [], ol.bool)


@built_in("OptionalGetElement")
def optional_get_element(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x
