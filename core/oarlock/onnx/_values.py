"""What flows along a graph's edges: a tensor, a HostValue, a list for a sequence, or None."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

import oarlock as ol
from oarlock._base.dtypes import DType, as_dtype
from oarlock._base.modes import active_trace
from oarlock._declare.shapes import cannot_follow, is_open, may_equal
from oarlock._native import Tensor
from oarlock._recording.intrinsics import item
from oarlock._recording.lengths import is_length

MOST_HOST_ELEMENTS = 256
# What ops raise for operands that they cannot take.
REFUSALS = (TypeError, ValueError, IndexError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class HostValue:
    """A tensor whose elements are known without a kernel or a download, such as a shape."""

    array: NDArray[Any]  # Of objects, if open lengths are among its elements.
    dtype: DType
    stored_as: int = 0  # The element type, if it is from a file.

    @classmethod
    def of(cls, array: NDArray[Any]) -> "HostValue":
        return cls(array, as_dtype(array.dtype))

    @classmethod
    def holding(cls, entries: Sequence[Any], shape: Sequence[int], dtype: DType) -> "HostValue":
        """`entries` are ints, bools and open lengths, in row-major order."""
        is_constant = not any(map(is_length, entries))
        array = np.empty(len(entries), np.int64 if is_constant else object)
        for position, entry in enumerate(entries):
            array[position] = entry
        return cls((array.astype(dtype.name) if is_constant else array).reshape(shape), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def is_constant(self) -> bool:
        return self.array.dtype != object


def as_tensor(value: Any) -> Any:
    """Return a value with a tensor, on the current place, for each HostValue."""
    if type(value) is list:
        return list(map(as_tensor, value))
    if type(value) is not HostValue:
        return value
    if value.is_constant:
        return ol.to_tensor(value.array)
    parts = [ol.full([1], entry, value.dtype) for entry in value.array.flat]
    return ol.reshape(ol.concat(parts), value.shape)


def numbers(value: Any) -> list[Any]:
    """Return the elements in row-major order. Those that only a run knows are open lengths."""
    if type(value) is HostValue:
        return value.array.ravel().tolist()  # type: ignore[no-any-return]
    flat = ol.flatten(value)
    if active_trace() is None:
        return flat.tolist()  # type: ignore[no-any-return]
    if is_open(count := math.prod(value.shape)) or count > MOST_HOST_ELEMENTS:
        raise cannot_follow("only a run knows how many settings it has")
    return [item(flat[position]) for position in range(count)]


def number(value: Any) -> Any:
    if not may_equal(value.shape, [1] * value.ndim):
        raise ValueError(f"a setting must be one number, got shape {tuple(value.shape)}")
    return numbers(value)[0] if type(value) is HostValue else item(ol.reshape(value, []))


def unread(value: Any) -> Any:
    return value


class Body(Protocol):
    """How an operator gets an attribute that is a graph."""

    types: Sequence[Any]  # What it declares of each output: a ValueType or None.

    def __call__(self, *inputs: Any) -> list[Any]: ...


# How an operator takes an input, if not as a Tensor. Settings and numbers are never parameters.
Number: TypeAlias = Annotated[Any, number]
Numbers: TypeAlias = Annotated[list[Any], numbers]
Untouched: TypeAlias = Annotated[Any, lambda value: value]  # A tensor or a HostValue.
Setting: TypeAlias = Annotated[Any, unread]  # The same, for one whose numbers it reads itself.
Fixed: TypeAlias = Annotated[Tensor, as_tensor]  # Statistics and scales, which are not trained.
ElementType: TypeAlias = Annotated[int, "element type"]  # For an attribute.
