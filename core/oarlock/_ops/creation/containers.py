"""The kinds of value that a Scope holds, beside plain tensors."""

import copy
import operator
from collections.abc import Iterable
from typing import Any

from oarlock._base.dtypes import DType, int64
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, Place, PlaceLike
from oarlock._interchange.arrays import SPARSE_TYPES, asarray, copy_of
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.gathering import concat


class DenseTensor:
    """A holder for a tensor and its offsets. Write it with `set`, and read it with `np.array`."""

    def __init__(self, value: Tensor | None = None) -> None:
        self._value = value

    def set(self, array: object, place: PlaceLike | None = None) -> None:
        """Hold a copy of `array`, with no offsets."""
        source = array.detach() if isinstance(array, Tensor) else array
        self._value = copy_of("set", source, None, place)

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def lod(self) -> Any:
        return self._tensor().lod()

    def set_lod(self, lod: Any) -> None:
        self._tensor().set_lod(lod)

    def recursive_sequence_lengths(self) -> Any:
        return self._tensor().recursive_sequence_lengths()

    def set_recursive_sequence_lengths(self, lengths: Any) -> None:
        self._tensor().set_recursive_sequence_lengths(lengths)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._tensor().__array__(dtype, True if copy is None else copy)

    def __copy__(self) -> "DenseTensor":
        return DenseTensor(copy.copy(self._value))

    def _tensor(self) -> Tensor:
        if self._value is None:
            raise ValueError("this tensor holds nothing yet: call its set first")
        return self._value


class TensorArray(list[Any]):
    """A list of tensors, as `array_write` makes one. A Scope's may hold DenseTensors too."""


class SelectedRows:
    """Some rows of a tensor of `height` rows, whose others are zero. Repeated rows add up.

    It is the gradient of a sparse `embedding`. An op that is given one takes it as dense.
    """

    def __init__(self, rows: Iterable[int] = (), height: int = 0) -> None:
        self._block = DenseTensor()
        self.set_rows(rows)
        self.set_height(height)

    def rows(self) -> list[int]:
        return self._rows.tolist()  # type: ignore[no-any-return]

    def set_rows(self, rows: Iterable[int]) -> None:
        self._rows = asarray(list(map(operator.index, rows)), int64, device=HOST)

    def height(self) -> int:
        return self._height

    def set_height(self, height: int) -> None:
        self._height = operator.index(height)

    def get_tensor(self) -> DenseTensor:
        """Return the block of values, which has one row for each of `rows`."""
        return self._block

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return (self._height, *self._block.shape()[1:])

    @property
    def dtype(self) -> DType:
        return self._block._tensor().dtype

    @property
    def place(self) -> Place:
        return self._block._tensor().place

    def to(self, place: PlaceLike) -> "SelectedRows":
        return selected_rows(self._rows, self._height, self._block._tensor().to(place))

    def to_dense(self) -> Tensor:
        with eagerly():
            dense = zeros(self.shape, self.dtype, device=self.place)
            return dense.index_add(self._rows.to(self.place), 0, self._block._tensor())

    def numpy(self) -> Any:
        """Return the dense tensor as a NumPy array."""
        return self.to_dense().numpy()

    def astype(self, dtype: Any) -> "SelectedRows":
        return selected_rows(self._rows, self._height, self._block._tensor().astype(dtype))

    def clone(self) -> "SelectedRows":
        block = self._block._value
        return selected_rows(self._rows, self._height, None if block is None else block.clone())

    def __copy__(self) -> "SelectedRows":
        return selected_rows(self._rows, self._height, copy.copy(self._block._value))

    def detach(self) -> "SelectedRows":
        return selected_rows(self._rows, self._height, self._block._tensor().detach())

    def __getitem__(self, key: object) -> Tensor:
        return self.to_dense()[key]

    def __add__(self, other: object) -> Any:
        if not isinstance(other, SelectedRows) or other.shape != self.shape:
            return self.to_dense() + other  # type: ignore[operator]
        blocks = concat([self._block._tensor(), other._block._tensor()])
        rows = concat([self._rows.to(self.place), other._rows.to(self.place)])
        return selected_rows(rows, self._height, blocks)

    def __mul__(self, factor: object) -> Any:
        if not isinstance(factor, int | float):
            return self.to_dense() * factor  # type: ignore[operator]
        return selected_rows(self._rows, self._height, self._block._tensor() * factor)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"SelectedRows(height={self._height}, rows={self.rows()})"


def as_tensor(value: Tensor | DenseTensor | SelectedRows) -> Tensor:
    if isinstance(value, SelectedRows):
        return value.to_dense()
    return value._tensor() if isinstance(value, DenseTensor) else value


def selected_rows(rows: Tensor, height: int, block: Tensor | None) -> SelectedRows:
    """Wrap two tensors without copying them. Nothing ever writes to `rows`."""
    result = SelectedRows(height=height)
    result._rows = rows
    result._block._value = block
    return result


SPARSE_TYPES.add(SelectedRows)
