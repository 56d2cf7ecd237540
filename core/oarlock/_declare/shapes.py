"""For shape rules written in Python. While a program is built, a negative length is unknown."""

import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from oarlock._native import AxisError


def may_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        a == b or a < 0 or b < 0 for a, b in zip(first, second, strict=True)
    )


def require_shape(
    caller: str, name: str, shape: Sequence[int] | None, wanted: Sequence[int]
) -> None:
    """An operand that was left out has the shape None."""
    if shape is not None and not may_equal(shape, wanted):
        shape, wanted = (tuple(max(length, -1) for length in item) for item in (shape, wanted))
        raise ValueError(f"{caller}: {name} must have shape {wanted}, got {shape}")


def checked_axis(caller: str, axis: int, rank: int) -> int:
    """Return an axis counted from the start."""
    if not -rank <= axis < rank:
        raise AxisError(f"{caller}: axis must be from {-rank} to {rank - 1}, got {axis}")
    return axis % rank


def as_ints(given: int | Iterable[int]) -> list[int]:
    if isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0:
        return list(map(operator.index, given))
    return [operator.index(given)]  # type: ignore[arg-type]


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
        known = {length for length in lengths if length >= 0} - {1}
        if len(known) > 1:
            got = " and ".join(str(tuple(shape)) for shape in shapes)
            raise error(f"{caller}: shapes must broadcast together, got {got}")
        result.append(known.pop() if known else min(lengths))
    return tuple(reversed(result))
