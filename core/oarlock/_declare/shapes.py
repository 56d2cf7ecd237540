"""For shape rules written in Python. While a program is built, a negative length is unknown."""

from collections.abc import Sequence


def may_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        a == b or a < 0 or b < 0 for a, b in zip(first, second, strict=True)
    )
