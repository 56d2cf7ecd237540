"""Layers that hold others, or parameters, by position or by key."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any, Self

from oarlock.nn._layer import Layer, _Role


def _checked(owner: Layer, layer: object) -> Layer:
    if not isinstance(layer, Layer):
        raise TypeError(f"{type(owner).__name__}: expected a Layer, got {layer!r}")
    return layer


class _Row(Layer):
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._list_names()
        return self

    def __init__(self, named: Iterable[tuple[str, Layer]]) -> None:
        super().__init__()
        for name, layer in named:
            if name in self._roles:
                raise ValueError(f"{type(self).__name__}: the name {name!r} is given twice")
            self._put(name, layer)

    def append(self, sublayer: Layer) -> Self:
        return self.insert(len(self), sublayer)

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        for layer in list(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        if self.__is_numbered and index == len(self.__names):
            self._put(str(len(self.__names)), sublayer)
            return self
        named = list(self._members(_Role.SUBLAYER))
        named.insert(index, ("0", _checked(self, sublayer)))
        self._renumber(named)
        return self

    def __len__(self) -> int:
        return len(self.__names)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(map(vars(self).__getitem__, self.__names)))

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return self._holding([vars(self)[name] for name in self.__names[key]])
        return vars(self)[self._name_at(key)]

    def __setitem__(self, key: int | str, sublayer: Layer) -> None:
        self._put(self._name_at(key), sublayer)

    def __delitem__(self, key: int | str) -> None:
        delattr(self, self._name_at(key))
        self._renumber(list(self._members(_Role.SUBLAYER)))

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if self.__names[-1:] == [name]:
            self.__names.pop()
        else:
            self._list_names()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._list_names()

    def _register(self, name: str, value: Any, role: _Role) -> None:
        is_new, held_layer = name not in vars(self).get("_roles", ()), self._has_layer(name)
        super()._register(name, value, role)
        if is_new and self._has_layer(name):
            self._add_name(name)
        elif held_layer != self._has_layer(name):
            self._list_names()

    def _has_layer(self, name: str) -> bool:
        return isinstance(vars(self).get(name), Layer)

    def _list_names(self) -> None:
        """Kept in step with the sublayers, so that indexing and appending take constant time."""
        self.__names: list[str] = []
        self.__is_numbered = True  # Whether each numeric name is its layer's position.
        for name in filter(self._has_layer, vars(self).get("_roles", ())):
            self._add_name(name)

    def _add_name(self, name: str) -> None:
        self.__is_numbered &= not name.isdigit() or name == str(len(self.__names))
        self.__names.append(name)

    def _holding(self, layers: list[Layer]) -> Layer:
        raise NotImplementedError

    def _put(self, name: str, layer: Layer) -> None:
        self.add_sublayer(name, _checked(self, layer))

    def _renumber(self, named: list[tuple[str, Layer]]) -> None:
        """Replace the sublayers. Numeric names are renumbered by position."""
        for name in self.__names[::-1]:
            delattr(self, name)
        self._list_names()
        for position, (name, layer) in enumerate(named):
            self._put(str(position) if name.isdigit() else name, layer)

    def _name_at(self, key: int | str) -> str:
        names = self.__names
        if isinstance(key, str):
            if not self._has_layer(key):
                raise KeyError(f"{type(self).__name__} holds {names}, but no {key!r}")
            return key
        if not -len(names) <= operator.index(key) < len(names):
            raise IndexError(f"{type(self).__name__} holds {len(names)} layers, got index {key}")
        return names[key]


def _is_named(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


class Sequential(_Row):
    """Calls layers in turn. Each is given alone or as a `(name, layer)` pair, or all in a dict.

    >>> nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))(ol.ones([3, 4])).shape
    (3, 2)
    """

    def __init__(self, *layers: Layer | Sequence[Any] | Mapping[str, Layer]) -> None:
        items: Any = (
            layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers
        )
        super().__init__(
            item if _is_named(item) else (str(position), item)
            for position, item in enumerate(items)
        )

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input

    def _holding(self, layers: list[Layer]) -> Layer:
        return Sequential(*layers)


class LayerList(_Row):
    """A list whose layers are registered, as those of a plain list are not."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__((str(position), item) for position, item in enumerate(sublayers or ()))

    def _holding(self, layers: list[Layer]) -> Layer:
        return LayerList(layers)


class LayerDict(Layer):
    """A dict whose layers are registered under their keys, in the order of insertion."""

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self._by_key: dict[str, Layer] = {}  # Not attributes, since "train" or "keys" may be a key.
        self.update({} if sublayers is None else sublayers)

    def update(self, sublayers: Any) -> None:
        """Add the layers of a dict, a LayerDict, or `(key, layer)` pairs."""
        for key, layer in dict(sublayers).items():
            self[key] = layer

    def keys(self) -> KeysView[str]:
        return self._by_key.keys()

    def values(self) -> ValuesView[Any]:
        return self._by_key.values()

    def items(self) -> ItemsView[str, Any]:
        return self._by_key.items()

    def pop(self, key: str) -> Any:
        return self._by_key.pop(key)

    def clear(self) -> None:
        self._by_key.clear()

    def __len__(self) -> int:
        return len(self._by_key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key)

    def __contains__(self, key: object) -> bool:
        return key in self._by_key

    def __getitem__(self, key: str) -> Any:
        return self._by_key[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        if not isinstance(key, str) or not key or "." in key:
            raise ValueError(f"{type(self).__name__}: {key!r} cannot name a sublayer")
        self._by_key[key] = _checked(self, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._by_key[key]

    def __getattr__(self, name: str) -> Any:
        return self[name] if self._has_key(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        (self.__setitem__ if self._has_key(name) else super().__setattr__)(name, value)

    def __delattr__(self, name: str) -> None:
        (self.__delitem__ if self._has_key(name) else super().__delattr__)(name)

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin._by_key = dict(self._by_key)
        return twin

    def _has_key(self, name: str) -> bool:
        """Return whether the attribute of this name is an item."""
        return name in vars(self).get("_by_key", ()) and not hasattr(type(self), name)

    def _always_read(self) -> list[str]:
        return [*super()._always_read(), "_by_key"]

    def _register(self, name: str, value: Any, role: _Role) -> None:
        if role is _Role.SUBLAYER and "_by_key" in vars(self):
            self[name] = value
        else:
            super()._register(name, value, role)

    def _members(self, *roles: _Role) -> Iterator[tuple[str, Any]]:
        yield from super()._members(*roles)
        yield from self._by_key.items() if _Role.SUBLAYER in roles else ()


class ParameterList(Layer):
    """A list whose tensors are registered as parameters, under their positions."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for position, parameter in enumerate(() if parameters is None else parameters):
            self._put(str(position), parameter)

    def append(self, parameter: Any) -> Self:
        self._put(str(len(self)), parameter)
        return self

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __getitem__(self, index: int) -> Any:
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, parameter: Any) -> None:
        self._put(self._name_at(index), parameter)

    def _names(self) -> list[str]:
        return [name for name, _ in self._members(_Role.PARAMETER)]

    def _name_at(self, index: int) -> str:
        names = self._names()
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"ParameterList holds {len(names)} parameters, got index {index}")
        return names[index]

    def _put(self, name: str, parameter: Any) -> None:
        if parameter is None:
            raise TypeError("ParameterList: expected a parameter, got None")
        self.add_parameter(name, parameter)
