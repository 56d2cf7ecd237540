"""Cutting a tensor into parts along an axis."""

from itertools import accumulate, pairwise
from typing import Any

from oarlock._declare.catalog import composite
from oarlock._declare.shapes import cannot_follow, is_open
from oarlock._native import Tensor
from oarlock._ops.shape.lengths import (
    along,
    as_axis,
    as_length,
    as_lengths,
    is_minus_one,
    is_several,
    replaced,
    with_shape,
)

__all__ = ["chunk", "split", "unbind"]


def _equal_parts(caller: str, name: str, x: Tensor, given: object, axis: int) -> list[Tensor]:
    count, length = as_length(caller, name, given), x.shape[axis]
    if type(count) is not int:
        raise cannot_follow(f"{caller}: the number of parts must be known before a run")
    if count < 1 or (not is_open(length) and length % count):
        raise ValueError(
            f"{caller}: {name} must be positive and divide the length of axis {axis}, "
            f"got {count} for shape {x.shape}"
        )
    size = length // count
    if is_open(length):  # A run refuses a length that leaves a remainder.
        parts = x.reshape(replaced(x.shape, axis, count, size))
        return [parts[along(axis, index)].clone() for index in range(count)]
    return [x[along(axis, slice(i * size, (i + 1) * size))].clone() for i in range(count)]


def _sized_parts(x: Tensor, sections: list[Any], axis: int) -> list[Tensor]:
    given = [size for size in sections if not is_minus_one(size)]
    if len(sections) - len(given) > 1 or any(type(size) is int and size < 0 for size in given):
        raise ValueError(f"split: sections must not be negative, but for one -1, got {sections}")
    rest, has_rest = x.shape[axis] - sum(given), len(given) < len(sections)
    if not sections or (type(rest) is int and (rest < 0 or (rest > 0 and not has_rest))):
        raise ValueError(
            f"split: sections must add up to the length of axis {axis}, "
            f"got {sections} for shape {x.shape}"
        )
    if type(rest) is not int:  # A run refuses a length that does not fit.
        total = sum(given) + abs(rest) if has_rest else sum(given)
        x = with_shape("split", "x", x, replaced(x.shape, axis, total))
    sizes = [abs(rest) if is_minus_one(size) else size for size in sections]
    parts = [x[along(axis, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]
    return [
        with_shape("split", "a part", part, replaced(x.shape, axis, size)).clone()
        for part, size in zip(parts, sizes, strict=True)
    ]


@composite()
def split(x: Tensor, /, num_or_sections: object, axis: object = 0) -> list[Tensor]:
    """Return copies of the parts of `x` along an axis: so many equal ones, or of these lengths.

    One of the lengths may be -1, for what the others leave.

    >>> [part.tolist() for part in ol.split(ol.arange(4), [1, -1])]
    [[0], [1, 2, 3]]
    """
    axis = as_axis("split", axis, x.ndim)
    if is_several(num_or_sections):
        return _sized_parts(x, as_lengths("split", "num_or_sections", num_or_sections), axis)
    return _equal_parts("split", "num_or_sections", x, num_or_sections, axis)


@composite(aliases={"x": "input", "axis": "dim"})
def chunk(x: Tensor, /, chunks: int, axis: object = 0) -> list[Tensor]:
    """Return copies of so many equal parts of `x` along an axis."""
    return _equal_parts("chunk", "chunks", x, chunks, as_axis("chunk", axis, x.ndim))


@composite(aliases={"x": "input", "axis": "dim"})
def unbind(x: Tensor, /, axis: int = 0) -> list[Tensor]:
    """As `unstack`, in a list."""
    return list(x.unstack(as_axis("unbind", axis, x.ndim)))
