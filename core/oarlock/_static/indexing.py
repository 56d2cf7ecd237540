"""The shape of `x[key]`, where lengths and indices may be unknown."""

import operator
from collections.abc import Sequence
from typing import Any

from oarlock._static.program import values_in


def is_advanced(key: Any) -> bool:
    """Return whether a key holds a mask or integers with axes, and so selects no view."""
    return any(
        isinstance(item, bool | list | tuple | range)
        or getattr(item, "ndim", 0) > 0
        or getattr(getattr(item, "dtype", None), "name", None) == "bool"
        for item in (key if isinstance(key, tuple) else [key])
    )


def indexed_shape(shape: Sequence[int], key: Any) -> list[int]:
    items = list(key) if isinstance(key, tuple) else [key]
    for index in values_in(items):
        if getattr(index, "shape", None) != () or index.dtype.kind not in ("int", "uint"):  # type: ignore[attr-defined]
            raise IndexError(f"indexing: an index must be a 0-D integer, got {index!r}")
    ellipses = [position for position, item in enumerate(items) if item is ...]
    indexed = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1 or indexed > len(shape):
        raise IndexError(
            f"indexing: shape {shape} takes at most {len(shape)} indices and one ..., got {key}"
        )
    start = ellipses[0] if ellipses else len(items)
    items[start : start + 1] = [slice(None)] * (len(shape) - indexed)

    result = []
    lengths = iter(shape)
    for item in items:
        length = 1 if item is None else next(lengths)
        is_known = length >= 0 and next(values_in(item), None) is None
        if item is None or isinstance(item, slice):
            result.append(len(range(length)[item or slice(None)]) if is_known else -1)
        elif not hasattr(item, "__index__"):
            raise IndexError(
                "indexing: an index must be an int, a slice, None, ..., integers or a mask, "
                f"got {item!r}"
            )
        elif is_known and not -length <= operator.index(item) < length:
            raise IndexError(
                f"indexing: index {item} is out of range for an axis of length {length}"
            )
    return result
