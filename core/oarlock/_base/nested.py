"""Walking the containers in which tensors are passed, and comparing objects by identity.

Containers are lists, tuples, slices, dicts and dataclasses, with their subclasses.
"""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, TypeVar

from oarlock import _native
from oarlock._base.dtypes import DType
from oarlock._base.places import Place

Item = TypeVar("Item")


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """Return what a container holds, by index, key or field. None for anything else."""
    kind = type(value)
    if kind is DType:  # The commonest that the runtime's walks ask about.
        return None
    if issubclass(kind, list | tuple):
        return dict(enumerate(value))
    if kind is slice:
        return {"start": value.start, "stop": value.stop, "step": value.step}
    if issubclass(kind, dict):
        return value  # type: ignore[no-any-return]
    if hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Place | Enum):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return None


def container_like(value: Any) -> Callable[[list[Any]], Any]:
    """Return a function that makes a container like this one from new parts, in their order."""
    kind = type(value)
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)
    if kind is slice:
        return lambda parts: slice(*parts)
    names = list(parts_of(value) or ())
    put = kind.__setitem__ if issubclass(kind, dict) else object.__setattr__

    def filled(template: Any, parts: list[Any]) -> Any:
        result = copy.copy(template)
        for name, part in zip(names, parts, strict=True):
            put(result, name, part)
        return result

    emptied = filled(value, [None] * len(names))  # So that the old parts are not kept alive.
    return lambda parts: filled(emptied, parts)


def leaves(value: Any, kind: Any) -> list[Any]:
    """Return the objects of type `kind` at any depth. What `__class__` claims does not count."""
    return _native.leaves(value, kind, parts_of)


def mapped(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of a value with `function(leaf)` for each of its `leaves`."""
    return _native.mapped(value, kind, function, _other_mapped)


def _other_mapped(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    if (parts := parts_of(value)) is None:
        return value
    return container_like(value)([mapped(item, kind, function) for item in parts.values()])


class Identity:
    """A dict key that stands for an object, whatever its `==` does, and keeps it alive."""

    __slots__ = ("held",)

    def __init__(self, held: Any) -> None:
        self.held = held

    def __hash__(self) -> int:
        return object.__hash__(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.held is other.held


class WeakIdentity(Identity):
    """As Identity, but it lets the object go if that allows weak references."""

    __slots__ = ("_hash", "reference")

    def __init__(self, held: Any) -> None:
        self.reference, self._hash = reference_to(held), object.__hash__(held)

    @property
    def held(self) -> Any:
        return self if (held := self.reference()) is None else held

    def __hash__(self) -> int:
        return self._hash


def reference_to(held: Any, on_death: Callable[[Any], object] | None = None) -> Callable[[], Any]:
    """Return a weak reference, or else a function that holds the object."""
    return weakref.ref(held, on_death) if type(held).__weakrefoffset__ else lambda: held


def distinct(items: Iterable[Item], key: Callable[[Item], Any] = lambda item: item) -> list[Item]:
    """Return the first of each set of items whose keys are one object."""
    first: dict[Identity, Item] = {}
    for item in items:
        first.setdefault(Identity(key(item)), item)
    return list(first.values())
