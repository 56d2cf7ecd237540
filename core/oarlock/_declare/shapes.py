"""For shape rules written in Python, and for composed functions.

While a graph is recorded, lengths may be open. A rule gets those as negative codes, and a code that
it passes on says that the result has that very length; UNKNOWN says nothing. A composed function
gets them as objects that ops and arithmetic can follow, but `if` cannot.
"""

import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from oarlock._base.messages import user_line
from oarlock._native import UNKNOWN, AxisError


class OpenLengthError(TypeError, ValueError):
    """Something that shapes a graph needs a value that only a run knows."""


def cannot_follow(message: str) -> OpenLengthError:
    return OpenLengthError(f"{message}\n  at {user_line()}")


def is_open(length: int) -> bool:
    return type(length) is not int or length < 0


def is_code(attribute: int) -> bool:
    """Return whether a rule's attribute stands for an open length, and is no negative number."""
    return attribute < UNKNOWN + 2**31


def is_known_as(length: int, wanted: int) -> bool:
    return not is_open(length) and length == wanted


def may_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        is_open(a) or is_open(b) or a == b for a, b in zip(first, second, strict=True)
    )


def shown(shape: Sequence[int]) -> tuple[int, ...]:
    """Return a shape with -1 for each open length."""
    return tuple(-1 if is_open(length) else length for length in shape)


def require_shape(
    caller: str, name: str, shape: Sequence[int] | None, wanted: Sequence[int]
) -> None:
    """An operand that was left out has the shape None."""
    if shape is not None and not may_equal(shape, wanted):
        raise ValueError(f"{caller}: {name} must have shape {shown(wanted)}, got {shown(shape)}")


def checked_axis(caller: str, axis: int, rank: int) -> int:
    """Return an axis counted from the start."""
    if not -rank <= axis < rank:
        raise AxisError(f"{caller}: axis must be from {-rank} to {rank - 1}, got {axis}")
    return axis % rank


def as_ints(given: int | Iterable[int]) -> list[int]:
    """An open length stays as it is."""
    is_many = isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0
    items: Any = given if is_many else [given]
    return [x if isinstance(x, int) and type(x) is not bool else operator.index(x) for x in items]


def checked_axes(caller: str, axes: int | Iterable[int], rank: int) -> list[int]:
    """Return distinct axes, each counted from the start."""
    checked = [checked_axis(caller, axis, rank) for axis in as_ints(axes)]
    if len(set(checked)) < len(checked):
        raise ValueError(f"{caller}: axes must not repeat, got {axes}")
    return checked


def broadcast_shape(
    caller: str, shapes: Sequence[Sequence[int]], error: type[Exception] = ValueError
) -> tuple[int, ...]:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = {length for length in lengths if not is_open(length)} - {1}
        if len(known) > 1:
            got = " and ".join(str(tuple(shape)) for shape in shapes)
            raise error(f"{caller}: shapes must broadcast together, got {got}")
        first, *others = [*known] or [length for length in lengths if is_open(length)] or [1]
        # Of two open lengths, either may turn out to be 1.
        result.append(first if all(is_known_as(first - n, 0) for n in others) else UNKNOWN)
    return tuple(reversed(result))
