"""How far two engines' outputs for one model are apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_cli._models.description import Array
from oarlock_cli._terminal import format_shape

Outputs = Sequence[tuple[str, Array]]

# Relative to an output's largest value, by the bytes of an element.
_TOLERANCES = {2: 2e-2}
_TOLERANCE = 1e-3


class Difference(NamedTuple):
    """`size` is None where the outputs have no elements to pair."""

    agrees: bool
    size: float | None
    words: str


def difference(ours: Outputs, theirs: Outputs) -> Difference:
    """Return that of the output which is furthest off."""
    if len(ours) != len(theirs):
        return Difference(False, None, f"{len(theirs)} outputs, not {len(ours)}")
    found = [_of_arrays(name, a, b) for (name, a), (_, b) in zip(ours, theirs, strict=True)]
    return max(
        found,
        key=lambda item: (not item.agrees, item.size is None, item.size or 0),
        default=Difference(True, 0.0, "no outputs"),
    )


def _of_arrays(name: str, ours: Array, theirs: Array) -> Difference:
    if ours.shape != theirs.shape:
        shapes = format_shape(theirs.shape), format_shape(ours.shape)
        return Difference(False, None, "{!r} has shape {}, not {}".format(name, *shapes))
    if "float" not in ours.dtype.name and ours.dtype.kind != "c":
        count = int(np.count_nonzero(ours != theirs))
        words = f"{count} of the {ours.size} values of {name!r} differ"
        return Difference(not count, count / max(ours.size, 1), words)
    tolerance = _TOLERANCES.get(ours.dtype.itemsize, _TOLERANCE)
    wide = np.complex128 if ours.dtype.kind == "c" else np.float64
    ours, theirs = ours.astype(wide), theirs.astype(wide)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Difference(False, None, f"{name!r} is NaN or infinite in other places")
    ours, theirs = ours[finite], theirs[finite]
    largest = max(np.abs(item).max(initial=0) for item in (ours, theirs)) or 1
    size = float(np.abs(ours / largest - theirs / largest).max(initial=0))
    return Difference(
        size <= tolerance, size, f"{name!r} differs by {size:.2g} of its largest value"
    )
