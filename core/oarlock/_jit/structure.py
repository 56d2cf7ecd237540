"""Taking the tensors out of nested arguments and results, and putting others in their place."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from itertools import repeat
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._base.places import Place
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._static.program import Value

_BY_VALUE = (int, str, bytes, range, Enum, DType, Place, frozenset, type(None))


def _parts(value: Any) -> dict[Any, Any] | None:
    """Return what a container holds, by index, key or field. None for anything else."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, *_BY_VALUE)):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return None


def _is_array(value: object) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(value, np.ndarray)


def describe(value: Any, tensors: list[Any]) -> Hashable:
    """Add the tensors in a value to a list, and return a key for all else about it."""
    kind: Any = type(value)
    if kind is Tensor or isinstance(value, Value):
        tensors.append(value)
        return Tensor
    if kind is tuple or kind is list:
        return kind, *map(describe, value, repeat(tensors))
    if isinstance(value, _BY_VALUE):
        return kind, value
    if (parts := _parts(value)) is not None:
        return kind, *[(name, describe(item, tensors)) for name, item in parts.items()]
    if _is_array(value):
        return describe(asarray(value), tensors)
    if hasattr(value, "__complex__") or hasattr(value, "__float__") or kind is slice:
        return kind, repr(value)  # It tells 0.0 from -0.0, and NaN equals itself.
    return _Same(value)


class _Same:
    """Stands for an object by its identity, and keeps that from being reused."""

    def __init__(self, value: Any) -> None:
        # A method is bound anew each time that it is looked up.
        self._held = getattr(value, "__self__", None), getattr(value, "__func__", value)
        self._ids = tuple(map(id, self._held))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._ids == other._ids


def builder(value: Any) -> Callable[[Iterator[Any]], Any]:
    """Return a function that makes a copy of a value with other tensors, in `describe`'s order."""
    if isinstance(value, Tensor | Value) or _is_array(value):
        return next
    if (parts := _parts(value)) is None:
        return lambda _: value
    builders = [builder(item) for item in parts.values()]
    if isinstance(value, list | tuple):
        make = getattr(value, "_make", type(value))
        return lambda tensors: make([build(tensors) for build in builders])
    names = list(parts)
    put = type(value).__setitem__ if isinstance(value, dict) else object.__setattr__
    template = copy.copy(value)
    for name in names:
        put(template, name, None)

    def build_copy(tensors: Iterator[Any]) -> Any:
        result = copy.copy(template)
        for name, build in zip(names, builders, strict=True):
            put(result, name, build(tensors))
        return result

    return build_copy
