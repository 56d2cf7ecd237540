"""Reading an op's parameters from the annotations of its declaration."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeAlias, Union, get_args, get_origin

from oarlock._base.dtypes import DType, DTypeLike
from oarlock._base.places import Place, PlaceLike
from oarlock._native import Tensor

# Beside these, a parameter may be a Tensor, Sequence[Tensor], bool, int, float, DTypeLike or
# PlaceLike, and any of them `| None`. A composite's may also be `object`, which is not checked.
Operand: TypeAlias = Tensor | complex  # A tensor or any Python scalar.
Condition: TypeAlias = Annotated[Tensor, "of bool"]
Indices: TypeAlias = Tensor | int | Sequence[int]
Number: TypeAlias = int | float  # Reaches the kernel as whichever it was.
Ints: TypeAlias = int | Sequence[int]
Axes: TypeAlias = Annotated[int | Sequence[int], "[] means every axis"]


class ParameterKind(IntEnum):
    """Numbered as the native enum of the same name."""

    TENSOR = 0
    TENSOR_OR_SCALAR = 1
    TENSOR_LIST = 2
    CONDITION = 3
    INDICES = 4
    BOOL = 5
    INT = 6
    FLOAT = 7
    NUMBER = 8
    INTS = 9
    AXES = 10
    DTYPE = 11
    PLACE = 12
    OBJECT = 13


def _alternatives(annotation: object) -> frozenset[object]:
    is_union = get_origin(annotation) in (Union, UnionType)
    return frozenset(get_args(annotation) if is_union else [annotation])


_KINDS = {
    _alternatives(annotation): kind
    for annotation, kind in [
        (Tensor, ParameterKind.TENSOR),
        (Operand, ParameterKind.TENSOR_OR_SCALAR),
        (Sequence[Tensor], ParameterKind.TENSOR_LIST),
        (Condition, ParameterKind.CONDITION),
        (Indices, ParameterKind.INDICES),
        (bool, ParameterKind.BOOL),
        (int, ParameterKind.INT),
        (float, ParameterKind.FLOAT),
        (Number, ParameterKind.NUMBER),
        (Ints, ParameterKind.INTS),
        (Sequence[int], ParameterKind.INTS),
        (Axes, ParameterKind.AXES),
        (DTypeLike, ParameterKind.DTYPE),
        (DType, ParameterKind.DTYPE),
        (PlaceLike, ParameterKind.PLACE),
        (Place, ParameterKind.PLACE),
        (object, ParameterKind.OBJECT),
    ]
}

# Paddle's keywords that mean the same in every op.
_COMMON_ALIASES = {"keepdims": "keepdim", "device": "place"}


class OpParameter(NamedTuple):
    name: str
    kind: ParameterKind
    takes_none: bool
    reaches_kernels: bool
    required: bool
    default: object
    labels: tuple[str, ...]

    @property
    def is_operand(self) -> bool:
        return self.kind <= ParameterKind.INDICES


class Signature(NamedTuple):
    """What the runtime needs to bind a call."""

    name: str
    parameters: tuple[OpParameter, ...]
    positional_count: int
    gathers_ints: bool
    results_type: Any  # The named tuple that it is annotated to return, or None.

    @property
    def results(self) -> tuple[str, ...]:
        """The names of its results, if it has several."""
        return getattr(self.results_type, "_fields", ())


@cache
def _kind_of(annotation: object) -> tuple[ParameterKind | None, bool]:
    alternatives = _alternatives(annotation)
    return _KINDS.get(alternatives - {NoneType}), NoneType in alternatives


def read_signature(
    function: Callable[..., Any],
    name: str,
    aliases: Mapping[str, str],
    consumed: Collection[str] = (),
    gathers_ints: bool = False,
) -> Signature:
    aliases = {**_COMMON_ALIASES, **aliases}
    signature = inspect.signature(function)
    declared = signature.parameters.values()
    parameters = []
    for item in declared:
        kind, takes_none = _kind_of(item.annotation)
        if kind is None:
            raise TypeError(
                f"{name}: {item.name} must be annotated with a type such as Tensor, int or float, "
                f"got {'none' if item.annotation is item.empty else item.annotation}"
            )
        labels = [item.name, aliases[item.name]] if item.name in aliases else [item.name]
        parameters.append(
            OpParameter(
                name=item.name,
                kind=kind,
                takes_none=takes_none,
                reaches_kernels=kind is not ParameterKind.PLACE and item.name not in consumed,
                required=item.default is item.empty,
                default=item.default,
                labels=tuple(map(sys.intern, labels)),
            )
        )
    positional_count = sum(item.kind is not item.KEYWORD_ONLY for item in declared)
    returned = signature.return_annotation
    results_type = returned if hasattr(returned, "_fields") else None
    return Signature(name, tuple(parameters), positional_count, gathers_ints, results_type)
