"""What `x.shape` and `x.size` give in Paddle."""

import math
from collections.abc import Sequence
from typing import Any, Self


class Size(list[Any]):
    """A list of lengths. It hashes, compares and joins as a tuple too, which oarlock needs."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: Any) -> Any:
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size([*other, *self]) if isinstance(other, list | tuple) else NotImplemented

    def __getitem__(self, key: Any) -> Any:
        found = list.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def numel(self) -> Any:
        return math.prod(self)


class Count(int):
    """The number of elements. Calling it gives the shape, or the length of an axis."""

    _shape: Sequence[int]

    @classmethod
    def of(cls, shape: Size) -> Self:
        count = cls(shape.numel())
        count._shape = shape
        return count

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]
