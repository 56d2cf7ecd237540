"""Taking the tensors out of nested arguments and results, and putting others in their place."""

import sys
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from itertools import repeat
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._base.nested import Identity, container_like, parts_of
from oarlock._base.places import Place
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._recording.builder import Symbolic

_BY_VALUE = (int, str, bytes, range, Enum, DType, Place, frozenset, type(None))


def _is_array(value: object) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(value, np.ndarray)


def is_leaf(value: object, kind: Any = Symbolic) -> bool:
    """Return whether `describe` takes it for a tensor."""
    return type(value) is Tensor or isinstance(value, kind) or _is_array(value)


def describe(value: Any, tensors: list[Any]) -> Hashable:
    """Add the tensors in a value to a list, and return a key for all else about it."""
    kind: Any = type(value)
    if kind is Tensor or issubclass(kind, Symbolic):
        tensors.append(value)
        return Tensor
    if kind is tuple or kind is list:
        return kind, *map(describe, value, repeat(tensors))
    if isinstance(value, _BY_VALUE):
        return kind, value
    if (parts := parts_of(value)) is not None:
        return kind, *[(name, describe(item, tensors)) for name, item in parts.items()]
    if _is_array(value):
        return describe(asarray(value), tensors)
    if hasattr(value, "__complex__") or hasattr(value, "__float__"):
        return kind, repr(value)  # It tells 0.0 from -0.0, and NaN equals itself.
    # A method is bound anew each time that it is looked up.
    return Identity(getattr(value, "__self__", None)), Identity(getattr(value, "__func__", value))


def builder(value: Any, kind: Any = Symbolic) -> Callable[[Iterator[Any]], Any]:
    """Return a function that makes a copy of a value with other tensors, in `describe`'s order."""
    if is_leaf(value, kind):
        return next
    if (parts := parts_of(value)) is None:
        return lambda _: value
    builders, make = [builder(item, kind) for item in parts.values()], container_like(value)
    return lambda tensors: make([build(tensors) for build in builders])
