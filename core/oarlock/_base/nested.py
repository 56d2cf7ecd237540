"""Walking the containers in which tensors are passed, and comparing objects by identity."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


class Identity:
    """A dict key that stands for an object, whatever its `==` does, and keeps it alive."""

    __slots__ = ("held",)

    def __init__(self, held: object) -> None:
        self.held = held

    def __hash__(self) -> int:
        return object.__hash__(self.held)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and self.held is other.held


def distinct(items: Iterable[Item], key: Callable[[Item], Any] = lambda item: item) -> list[Item]:
    """Return the first of each set of items whose keys are one object."""
    first: dict[Identity, Item] = {}
    for item in items:
        first.setdefault(Identity(key(item)), item)
    return list(first.values())
