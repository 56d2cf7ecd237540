"""For shape rules written in Python. While a program is built, a negative length is unknown."""

from collections.abc import Sequence

from oarlock._native import AxisError


def may_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        a == b or a < 0 or b < 0 for a, b in zip(first, second, strict=True)
    )


def checked_axis(caller: str, axis: int, rank: int) -> int:
    """Return an axis counted from the start."""
    if not -rank <= axis < rank:
        raise AxisError(f"{caller}: axis must be from {-rank} to {rank - 1}, got {axis}")
    return axis % rank
