"""Taking the tensors out of nested arguments and results, and putting others in their place."""

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import cached_property
from operator import is_
from types import MethodType
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType
from oarlock._base.nested import Identity, WeakIdentity
from oarlock._base.places import Place
from oarlock._interchange.arrays import asarray
from oarlock._jit import containers
from oarlock._native import Tensor
from oarlock._recording.builder import Symbolic

_BY_VALUE = {type(None), type(...), bool, int, str, bytes, DType}
# The first entry of a layout that is no container's.
_KEPT, _REPEAT = "kept as it is", "a container that came before"


class _Container(NamedTuple):
    kind: type
    number: int
    items: tuple[Hashable, ...]
    attributes: tuple[tuple[str, Hashable], ...]


class Structure:
    """A nested value, taken apart.

    `layout` is a key for all about it but its tensors' forms and elements: the containers, their
    attributes, which parts are one object, and all else by value or by identity.
    """

    _leaf: Any = ()  # What counts as a tensor, beside Tensor.

    def __init__(self, values: Sequence[Any]) -> None:
        self.tensors: list[Any] = []  # Each once.
        self.objects: list[Any] = []  # What counts by identity.
        self._kept: list[Any] = []  # What a copy shares with the original, in order.
        self._positions: dict[Any, int] = {}
        self._containers: dict[Identity, tuple[int, bool]] = {}  # Number, and whether it is kept.
        self._count = self._varying = 0  # Of containers, and of parts that a copy replaces.
        self.layout = tuple([self._layout_of(value, True) for value in values])

    def position_of(self, value: Any) -> int | None:
        """Return where a part is in `tensors`, if it is."""
        return self._positions.get(value if type(value) is Tensor else Identity(value))

    def with_tensors(self, tensors: Sequence[Any], shared: Mapping[int, Any] = {}) -> list[Any]:
        """Return a copy of the values, with these in place of `tensors`.

        `shared` has the containers that are not to be copied, by number.
        """
        kept, made = iter(self._kept), dict(shared)
        return [_built(layout, tensors, kept, made) for layout in self.layout]

    def take_tensors(self) -> list[Any]:
        """Return `tensors`, and keep none of the parts that `with_tensors` replaces."""
        tensors, self.tensors, self._positions, self._containers = self.tensors, [], {}, {}
        return tensors

    def _opens(self, value: Any) -> bool:
        return containers.is_container(value)

    def _shares_plain_containers(self) -> bool:
        return True

    def _attributes_of(self, value: Any) -> dict[str, Any]:
        return containers.attributes_of(value)

    def _layout_of(self, value: Any, takes_arrays: bool) -> Hashable:
        """NumPy's arrays become tensors within lists, tuples, dicts and fields alone."""
        kind: Any = type(value)
        if kind is Tensor:
            return self._tensor(value, value)
        if kind in _BY_VALUE:
            key: Hashable = value
        elif issubclass(kind, self._leaf):
            return self._tensor(Identity(value), value)
        elif takes_arrays and _is_array(value):
            return self._tensor(Identity(value), asarray(value))
        elif self._opens(value):
            return self._container(value, takes_arrays)
        else:
            key = self._key_of(value)
        self._kept.append(value)
        return _KEPT, kind, key

    def _tensor(self, key: Hashable, tensor: Any) -> int:
        self._varying += 1
        position = self._positions.setdefault(key, len(self.tensors))
        if position == len(self.tensors):
            self.tensors.append(tensor)
        return position

    def _container(self, value: Any, takes_arrays: bool) -> Hashable:
        kind, identity = type(value), Identity(value)
        if (earlier := self._containers.get(identity)) is not None:
            number, is_kept = earlier
            if not is_kept:
                self._varying += 1
                return _REPEAT, number
            self._kept.append(value)
            return _KEPT, number
        number = self._count = self._count + 1
        if containers.is_mutable(kind):  # It may hold itself.
            self._containers[identity] = number, False
        start, varying = len(self._kept), self._varying
        if kind is list or kind is tuple:
            parts, attributes = value, {}
        else:
            parts, attributes = containers.items_of(value), self._attributes_of(value)
        fields = [x.name for x in dataclasses.fields(value)] if _has_fields(kind) else ()
        in_items = takes_arrays and issubclass(kind, (list, tuple, dict))
        items = tuple([self._layout_of(item, in_items) for item in parts])
        named = (
            (name, self._layout_of(item, takes_arrays and name in fields))
            for name, item in attributes.items()
        )
        layout = _Container(kind, number, items, tuple(named))
        is_kept = self._varying == varying and self._shares_plain_containers()
        self._containers[identity] = number, is_kept
        if is_kept:
            self._kept[start:] = [value]
        return (_KEPT, layout) if is_kept else layout

    def _key_of(self, value: Any) -> Hashable:
        kind, np = type(value), sys.modules.get("numpy")
        if kind in (float, complex, range) or kind.__module__ in ("decimal", "fractions"):
            return repr(value)  # It is exact, tells 0.0 from -0.0, and makes NaN equal itself.
        if np is not None and issubclass(kind, np.generic):
            return value.dtype, value.tobytes()
        if issubclass(kind, Place):
            return value  # type: ignore[no-any-return]
        self.objects.append(value)
        if kind is MethodType:  # It is bound anew each time that it is looked up.
            return WeakIdentity(value.__self__), WeakIdentity(value.__func__)
        return WeakIdentity(value)


class Call(Structure):
    """The arguments of a call."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.keywords = tuple(kwargs)
        Structure.__init__(self, (*args, *kwargs.values()) if kwargs else args)

    def parts(self) -> list[Any]:
        """Return the tensors and the containers."""
        return self.tensors + [key.held for key in self._containers]

    def rebuilt(
        self, tensors: Sequence[Any], is_shared: Callable[[Any], bool]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The parts that are shared stay as they are."""
        tensors = [x if is_shared(x) else new for x, new in zip(self.tensors, tensors, strict=True)]
        shared = {n: key.held for key, (n, _) in self._containers.items() if is_shared(key.held)}
        values = self.with_tensors(tensors, shared)
        count = len(values) - len(self.keywords)
        return values[:count], dict(zip(self.keywords, values[count:], strict=True))


class TracedArguments(Structure):
    """What a traced function is given. It may fill their cached properties."""

    _leaf = Symbolic

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values)
        self._values = values

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse a change to the containers, and undo it: those with no tensor are the caller's."""
        mutable = (key.held for key in self._containers if containers.is_mutable(type(key.held)))
        contents = [(x, containers.items_of(x), containers.attributes_of(x)) for x in mutable]
        try:
            yield
        finally:
            now = TracedArguments(self._values)
            is_same = now.layout == self.layout and all(map(is_, now.tensors, self.tensors))
            for container, items, attributes in () if is_same else contents:
                containers.clear(container)
                containers.fill(container, items, attributes.items())
        if not is_same:
            raise ValueError(
                "to_static: the function changed a list, dict or other container that it was "
                "given, which later calls could not repeat; return the new one instead"
            )

    def _attributes_of(self, value: Any) -> dict[str, Any]:
        return {
            name: item
            for name, item in containers.attributes_of(value).items()
            if not isinstance(getattr(type(value), name, None), cached_property)
        }


class Results(Structure):
    """What a traced function returns. Any object that holds a traced value is a container here."""

    _leaf = Symbolic

    def __init__(self, returned: Any, is_reached: Callable[[Any], bool]) -> None:
        """What the function found, rather than made, is not copied."""
        self._is_reached = is_reached
        super().__init__([returned])
        del self._is_reached
        # Most functions return a tensor, or a list or a tuple of distinct ones.
        self._count_in_row, self._row = len(self.tensors), type(returned)
        flat = _Container(self._row, 1, tuple(range(self._count_in_row)), ())
        self._is_row = self._row in (list, tuple) and self.layout == (flat,)

    def rebuilt(self, tensors: Sequence[Any]) -> Any:
        if self._is_row:
            return self._row(tensors[: self._count_in_row])
        return tensors[0] if self.layout == (0,) else self.with_tensors(tensors)[0]

    def _opens(self, value: Any) -> bool:
        if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
            raise TypeError(
                f"to_static: the function returned a {type(value).__name__}, which would be used "
                "up by the first call; return a list instead"
            )
        kind = type(value)
        is_own = self._is_reached(kind) and containers.is_plain(kind) and not issubclass(kind, Enum)
        can_copy = containers.is_container(value) or (is_own and not containers.is_layer(value))
        return (can_copy and not self._is_reached(value)) or _holds_traced(value)

    def _shares_plain_containers(self) -> bool:
        return False


def _holds_traced(value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        kind = type(item := pending.pop())
        if issubclass(kind, Symbolic):
            return True
        can_copy = containers.is_container(item) or containers.is_plain(kind)
        if can_copy and not containers.is_layer(item) and Identity(item) not in seen:
            seen.add(Identity(item))
            pending += [*containers.items_of(item), *containers.attributes_of(item).values()]
    return False


def _has_fields(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")


def _is_array(value: object) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and issubclass(type(value), np.ndarray)


def _built(layout: Any, tensors: Sequence[Any], kept: Iterator[Any], made: dict[int, Any]) -> Any:
    if type(layout) is int:
        return tensors[layout]
    if type(layout) is tuple:
        return next(kept) if layout[0] is _KEPT else made[layout[1]]
    kind, number, parts, named = layout
    if number in made:  # It is shared, but its parts have their turns in `kept`.
        for part in (*parts, *(part for _, part in named)):
            _built(part, tensors, kept, made)
        return made[number]
    if is_mutable := kind is not tuple and containers.is_mutable(kind):
        made[number] = containers.empty(kind)
    items = [_built(part, tensors, kept, made) for part in parts]
    if not is_mutable:
        made[number] = tuple(items) if kind is tuple else containers.frozen(kind, items)
    if is_mutable or named:
        attributes = [(name, _built(part, tensors, kept, made)) for name, part in named]
        containers.fill(made[number], items, attributes)
    return made[number]
