"""Sequence offsets, which cut a tensor's rows into sequences. LoD stands for level of detail."""

import itertools
import operator
from collections.abc import Sequence

from oarlock._native import Tensor

Levels = Sequence[Sequence[int]]


def lod(self: Tensor) -> list[list[int]]:
    """Return the offsets of each level, outermost first. Only `assign` and `detach` keep them."""
    return [list(level) for level in self._lod or ()]


def set_lod(self: Tensor, lod: Levels) -> None:
    """Set the offsets. Each level rises from 0 to the count of the next, or of the rows."""
    levels = tuple(tuple(map(operator.index, level)) for level in lod)
    counts = [len(level) - 1 for level in levels[1:]] + list(self.shape[:1] or [None])
    for level, count in zip(levels, counts, strict=False):
        if level[:1] != (0,) or level[-1] != count or list(level) != sorted(level):
            raise ValueError(
                f"set_lod: offsets must rise from 0 to {count} for a tensor of shape {self.shape}, "
                f"got {list(level)}"
            )
    self._lod = levels or None


def recursive_sequence_lengths(self: Tensor) -> list[list[int]]:
    """Return the lengths of the sequences at each level."""
    return [[end - start for start, end in itertools.pairwise(level)] for level in lod(self)]


def set_recursive_sequence_lengths(self: Tensor, lengths: Levels) -> None:
    """As `set_lod`, from the lengths of the sequences."""
    self.set_lod([[0, *itertools.accumulate(level)] for level in lengths])


MEMBERS = {
    function.__name__: function
    for function in (lod, set_lod, recursive_sequence_lengths, set_recursive_sequence_lengths)
}
