"""Container layers: Sequential and LayerList."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from oarlock.nn._layer import Layer, _Role


class _Row(Layer):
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
        named = list(self._members(_Role.SUBLAYER))
        named.insert(index, ("0", self._checked(sublayer)))
        self._renumber(named)
        return self

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def __iter__(self) -> Iterator[Any]:
        members = vars(self)
        layers = [members[name] for name, role in self._roles.items() if role is _Role.SUBLAYER]
        return (layer for layer in layers if layer is not None)

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return self._holding(list(self)[key])
        return vars(self)[self._name_at(key)]

    def __setitem__(self, key: int | str, sublayer: Layer) -> None:
        self._put(self._name_at(key), sublayer)

    def __delitem__(self, key: int | str) -> None:
        delattr(self, self._name_at(key))
        self._renumber(list(self._members(_Role.SUBLAYER)))

    def _holding(self, layers: list[Layer]) -> Layer:
        raise NotImplementedError

    def _checked(self, layer: object) -> Layer:
        if not isinstance(layer, Layer):
            raise TypeError(f"{type(self).__name__}: expected a Layer, got {layer!r}")
        return layer

    def _put(self, name: str, layer: Layer) -> None:
        self.add_sublayer(name, self._checked(layer))

    def _renumber(self, named: list[tuple[str, Layer]]) -> None:
        """Replace the sublayers. Numeric names are renumbered by position."""
        for name, _ in list(self._members(_Role.SUBLAYER)):
            delattr(self, name)
        for position, (name, layer) in enumerate(named):
            self._put(str(position) if name.isdigit() else name, layer)

    def _name_at(self, key: int | str) -> str:
        names = [name for name, _ in self._members(_Role.SUBLAYER)]
        if isinstance(key, str):
            if key not in names:
                raise KeyError(f"{type(self).__name__} holds {names}, but no {key!r}")
            return key
        if not -len(names) <= operator.index(key) < len(names):
            raise IndexError(f"{type(self).__name__} holds {len(names)} layers, got index {key}")
        return names[key]


def _is_named(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


class Sequential(_Row):
    """Calls layers in turn. Each is given alone or as a `(name, layer)` pair, or all in a dict."""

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
