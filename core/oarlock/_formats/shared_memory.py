"""Tensors that share memory, such as tied weights, and whether the values for them agree."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from oarlock._base.dtypes import numpy_dtype
from oarlock._native import Tensor

Key = TypeVar("Key")


def _span(x: Tensor) -> tuple[int, int]:
    """Return the address of the lowest element, and that just past the highest."""
    start, size = x.data_ptr(), x.dtype.itemsize
    reaches = [(length - 1) * step * size for length, step in zip(x.shape, x.strides, strict=True)]
    return start + sum(n for n in reaches if n < 0), start + sum(n for n in reaches if n > 0) + size


def overlapping(tensors: Mapping[Key, Tensor]) -> list[list[Key]]:
    """Return the groups of two or more tensors whose spans of memory meet."""
    spans = {key: (str(x.place), *_span(x)) for key, x in tensors.items() if x.size > 0}
    groups: list[list[Key]] = []
    reached = "", 0
    for key in sorted(spans, key=spans.__getitem__):
        place, start, end = spans[key]
        if (place, start) >= reached:
            groups.append([])
        groups[-1].append(key)
        reached = max(reached, (place, end))
    return [group for group in groups if len(group) > 1]


def contradictions(writes: Mapping[str, tuple[Tensor, Tensor]]) -> Iterator[str]:
    """Each write is a target and its value. Describe those that another would undo."""
    (first, (x, value)), *others = writes.items()
    if all(_layout(y) == _layout(x) for _, (y, _) in others):
        for name, (_, other) in others:
            if not are_same(value, other):
                yield f"{first} and {name} are one tensor, but are given different values"
        return
    import numpy as np

    # Views may meet in any pattern, so the writes are rehearsed on a model of the memory.
    starts, ends = zip(*(_span(target) for target, _ in writes.values()), strict=True)
    memory, views = np.empty(max(ends) - min(starts), np.uint8), {}
    for name, (x, value) in writes.items():
        strides = [step * x.dtype.itemsize for step in x.strides]
        offset = x.data_ptr() - min(starts)
        views[name] = np.ndarray(x.shape, numpy_dtype(x.dtype), memory.data, offset, strides)
        views[name][...] = np.asarray(value)
    for name, (_, value) in writes.items():
        if not are_same(views[name], value):
            sharers = ", ".join(other for other in writes if other != name)
            yield f"{name} shares memory with {sharers}, but is given different values"


def _layout(x: Tensor) -> object:
    return x.data_ptr(), x.dtype, x.shape, x.strides


def are_same(x: Any, y: Tensor) -> bool:
    import numpy as np

    x, other = np.asarray(x), np.asarray(y)
    return bool((same := x == other).all() or (same | ((x != x) & (other != other))).all())
