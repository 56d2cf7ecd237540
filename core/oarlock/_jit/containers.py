"""What Python's objects hold, and making their like. None of their own methods is called."""

import dataclasses
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any, TypeVar

from oarlock._base.dtypes import DType
from oarlock._base.places import Place

_Answer = TypeVar("_Answer")
_MAPPINGS = (OrderedDict, dict, MappingProxyType)
_IMMUTABLE = (tuple, frozenset, slice, MappingProxyType)
_BASES = (*_MAPPINGS, list, deque, set, *_IMMUTABLE, SimpleNamespace, object)
_IMMUTABLE_TYPE = 1 << 8  # In the `__flags__` of most compiled types.


def _per_type(function: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    return lru_cache(function)


@_per_type
def base_of(kind: type) -> Any:
    """Return the built-in type in whose way its instances keep their items."""
    return next(base for base in _BASES if issubclass(kind, base))


def is_layer(value: object) -> bool:
    return hasattr(type(value), "_always_read")


def is_container(value: object) -> bool:
    """Return whether it is nothing but what it holds, so that a copy can stand for it."""
    kind = type(value)
    if issubclass(kind, (Enum, DType, Place)) or is_layer(value):
        return False
    if base_of(kind) is not object:
        return True
    is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__")
    return (is_record or issubclass(kind, (Mapping, Sequence, Set))) and is_plain(kind)


@_per_type
def is_plain(kind: type) -> bool:
    """Return whether its instances have nothing but attributes, as when it is written in Python."""
    makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    is_compiled = any(type(maker) is BuiltinFunctionType for maker in makers)
    return not is_compiled and not kind.__flags__ & _IMMUTABLE_TYPE


def is_mutable(kind: type) -> bool:
    return not issubclass(kind, _IMMUTABLE)


def items_of(value: Any) -> list[Any]:
    """Return the items in their order. A mapping gives its keys, and then its values."""
    base = base_of(type(value))
    if base in _MAPPINGS:
        return [*base.keys(value), *base.values(value)]
    if base is slice:
        return [value.start, value.stop, value.step]
    if base is deque:
        return [*deque.__iter__(value), value.maxlen]
    return list(base.__iter__(value)) if hasattr(base, "__iter__") else []


def attributes_of(value: Any) -> dict[str, Any]:
    """Return those in its slots and its `__dict__`, a dataclass's fields first."""
    kind, found = type(value), dict[str, Any]()
    if kind.__dictoffset__:
        own = object.__getattribute__(value, "__dict__")
        found = {"__dict__": own} if own is value else dict(own)
    for name, slot in _slots_of(kind).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    if hasattr(kind, "__dataclass_fields__"):
        names = (field.name for field in dataclasses.fields(value))
        return {name: found[name] for name in names if name in found} | found
    return found


@_per_type
def _slots_of(kind: type) -> dict[str, Any]:
    members = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return {
        name: slot
        for name, slot in members
        if type(slot) is MemberDescriptorType and is_mutable(kind) and not name.startswith("__")
    }


def empty(kind: type) -> Any:
    """Return a mutable container, for `fill`."""
    return base_of(kind).__new__(kind)


def frozen(kind: Any, items: list[Any]) -> Any:
    """Return an immutable container with these `items_of`."""
    if kind is slice:
        return slice(*items)
    if kind is MappingProxyType:
        return kind(dict(_pairs(items)))
    try:
        return base_of(kind).__new__(kind, items)
    except TypeError:  # One of C's named tuples.
        return kind(items)


def fill(container: Any, items: list[Any], attributes: Iterable[tuple[str, Any]]) -> None:
    kind = type(container)
    base = base_of(kind)
    if base in (OrderedDict, dict):
        for key, item in _pairs(items):
            base.__setitem__(container, key, item)
    elif base is deque:
        deque.__init__(container, items[:-1], items[-1])
    elif base in (list, set):
        base.__init__(container, items)
    slots = _slots_of(kind)
    for name, value in attributes:
        if name in slots:
            slots[name].__set__(container, value)
        elif name == "__dict__":
            object.__setattr__(container, name, value)
        else:
            vars(container)[name] = value


def clear(container: Any) -> None:
    """Remove a mutable container's items and attributes."""
    kind = type(container)
    for name in attributes_of(container):
        if name in _slots_of(kind):
            _slots_of(kind)[name].__delete__(container)
    if kind.__dictoffset__:
        dict.clear(vars(container))
    if hasattr(base := base_of(kind), "clear"):
        base.clear(container)


def _pairs(items: list[Any]) -> Iterable[tuple[Any, Any]]:
    half = len(items) // 2
    return zip(items[:half], items[half:], strict=True)
