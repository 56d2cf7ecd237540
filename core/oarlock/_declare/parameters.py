"""Reading an op's parameters from the annotations of its declaration."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

from oarlock._base.dtypes import ALL, DType, DTypeLike, as_dtype
from oarlock._base.places import Place, PlaceLike
from oarlock._native import Tensor

# Beside these, a parameter may be a Tensor, Sequence[Tensor], bool, int, float, str, a Literal of
# strings, DTypeLike or PlaceLike, and any of them `| None`. A composite's may also be `object`,
# which is not checked. A Tensor or Sequence[Tensor] may be annotated with OwnDType.
Operand: TypeAlias = Tensor | complex  # A tensor or any Python scalar.
Condition: TypeAlias = Annotated[Tensor, "of bool"]
Indices: TypeAlias = Tensor | int | Sequence[int]
Number: TypeAlias = int | float  # Reaches the kernel as whichever it was.
Ints: TypeAlias = int | Sequence[int]
Axes: TypeAlias = Annotated[int | Sequence[int], "[] means every axis"]


class OwnDType:
    """Marks an operand that keeps its dtype, as in `Annotated[Tensor, OwnDType("uint8")]`.

    It takes no part in promotion or in choosing the kernel, which gets it unconverted. It must have
    one of `dtypes`, if any are given. Each tensor of a `Sequence[Tensor]` keeps its own.
    """

    def __init__(self, *dtypes: DTypeLike) -> None:
        self._named = tuple(dict.fromkeys(as_dtype(item, "OwnDType") for item in dtypes))

    def __repr__(self) -> str:
        return f"OwnDType({', '.join(repr(item.name) for item in self._named)})"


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
    STRING = 13
    OBJECT = 14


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
        (str, ParameterKind.STRING),
        (object, ParameterKind.OBJECT),
    ]
}

_ABSENT = inspect.Parameter.empty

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
    own_dtypes: tuple[DType, ...] = ()  # Those it may have, if it is an operand that keeps its own.
    choices: tuple[str, ...] = ()  # The values of a string, if it cannot be just any.

    @property
    def is_operand(self) -> bool:
        return self.kind <= ParameterKind.INDICES

    @property
    def is_promoted(self) -> bool:
        """Whether it is converted to the dtype that the op computes in."""
        return self.kind <= ParameterKind.TENSOR_LIST and not self.own_dtypes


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


class _Type(NamedTuple):
    kind: ParameterKind | None  # None if no parameter can have the annotation.
    takes_none: bool
    own_dtypes: tuple[DType, ...] = ()
    choices: tuple[str, ...] = ()


@cache
def _type_of(annotation: object) -> _Type:
    alternatives = _alternatives(annotation)
    takes_none, given = NoneType in alternatives, alternatives - {NoneType}
    if given in _KINDS or len(given) != 1:
        return _Type(_KINDS.get(given), takes_none)
    (only,) = given
    origin, arguments = get_origin(only), get_args(only)
    if origin is Literal and all(type(item) is str for item in arguments):
        return _Type(ParameterKind.STRING, takes_none, choices=arguments)
    if origin is Annotated and isinstance(arguments[-1], OwnDType) and len(arguments) == 2:
        inner = _type_of(arguments[0])
        if inner.kind in (ParameterKind.TENSOR, ParameterKind.TENSOR_LIST):
            return _Type(inner.kind, takes_none or inner.takes_none, arguments[-1]._named or ALL)
    return _Type(None, takes_none)


def read_signature(
    function: Callable[..., Any],
    name: str,
    aliases: Mapping[str, str],
    consumed: Collection[str] = (),
    gathers_ints: bool = False,
) -> Signature:
    aliases = {**_COMMON_ALIASES, **aliases}
    positional, keyword_only, defaults, annotations = _as_written(function)
    parameters = []
    for item in (*positional, *keyword_only):
        annotation = annotations.get(item, _ABSENT)
        kind, takes_none, own_dtypes, choices = _type_of(annotation)
        if kind is None:
            raise TypeError(
                f"{name}: {item} must be annotated with a type such as Tensor, int or float, "
                f"got {'none' if annotation is _ABSENT else annotation}"
            )
        parameters.append(
            OpParameter(
                name=item,
                kind=kind,
                takes_none=takes_none,
                reaches_kernels=kind is not ParameterKind.PLACE and item not in consumed,
                required=item not in defaults,
                default=defaults.get(item, _ABSENT),
                labels=tuple(map(sys.intern, [item, aliases[item]] if item in aliases else [item])),
                own_dtypes=own_dtypes,
                choices=choices,
            )
        )
    returned = annotations.get("return")
    results_type = returned if hasattr(returned, "_fields") else None
    return Signature(name, tuple(parameters), len(positional), gathers_ints, results_type)


def _as_written(
    function: Callable[..., Any],
) -> tuple[Sequence[str], Sequence[str], Mapping[str, object], Mapping[str, object]]:
    """Return the positional and the keyword-only names, the defaults and the annotations."""
    if hasattr(function, "__signature__"):  # As a plugin's op has.
        positional, _, _, last, keyword_only, named, annotations = inspect.getfullargspec(function)
    else:  # Every process declares hundreds of these, and `inspect` is several times slower.
        code, annotations = function.__code__, function.__annotations__
        names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        positional, keyword_only = names[: code.co_argcount], names[code.co_argcount :]
        last, named = function.__defaults__, function.__kwdefaults__
    defaults = dict(zip(reversed(positional), reversed(last or ()), strict=False))
    return positional, keyword_only, defaults | (named or {}), annotations
