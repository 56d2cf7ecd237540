"""Paddle's ways to read elements by indices and masks, composed of `take`.

A negative index counts from the end, and one that is out of range raises IndexError.
"""

from collections.abc import Sequence

from oarlock._base.dtypes import as_dtype, bool_, int64
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Indices
from oarlock._declare.shapes import broadcast_shape, cannot_follow, is_open, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.gathering import concat, flat_positions, take, take_along_axis
from oarlock._ops.indexing.searching import true_positions
from oarlock._ops.shape.arrangement import broadcast_arrays, repeat
from oarlock._ops.shape.lengths import as_axis, with_shape
from oarlock._ops.shape.queries import is_tensor

__all__ = [
    "cat",
    "gather",
    "gather_nd",
    "index_sample",
    "index_select",
    "masked_select",
    "repeat_interleave",
]


def require_integers(caller: str, index: Tensor) -> None:
    if not hasattr(index, "dtype"):  # A graph leaves that to the ops.
        raise TypeError(f"{caller}: the indices must be a Tensor, got {type(index).__name__}")
    if (dtype := as_dtype(index.dtype)).kind not in ("int", "uint"):
        raise TypeError(f"{caller}: the indices must be integers, got {dtype.name}")


def as_vector(caller: str, index: Tensor) -> Tensor:
    """Return indices that are a vector, a column or 0-D as a vector."""
    require_integers(caller, index)
    if index.ndim > 1 and not may_equal(index.shape[1:], [1]):
        raise ValueError(
            f"{caller}: index must be a vector or a column, got shape {index.shape}; "
            "take and take_along_axis accept more axes"
        )
    if index.ndim == 2:
        index = with_shape(caller, "index", index, [index.shape[0], 1])
    return index if index.ndim == 1 else index.flatten()


def addressed_slices(caller: str, x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Return `x` with the axes that each row of `index` addresses merged, and where it points."""
    require_integers(caller, index)
    if index.ndim > 0 and is_open(index.shape[-1]):
        raise cannot_follow(f"{caller}: the last axis of index must have a known length")
    if index.ndim == 0 or (depth := index.shape[-1]) > x.ndim:
        raise ValueError(
            f"{caller}: the last axis of index must have a length of at most {x.ndim}, "
            f"the rank of x, got shape {index.shape}"
        )
    if depth == 0:
        return x[None], zeros(index.shape[:-1], int64)
    if depth == 1:
        return x, index[..., 0]
    columns = [index[..., axis] for axis in range(depth)]
    return x.flatten(0, depth - 1), flat_positions(columns, x.shape[:depth])


@composite()
def gather(x: Tensor, /, index: Tensor, axis: object = None) -> Tensor:
    """Return the slices at a vector or a column of indices along an axis, by default the first.

    A 0-D index drops the axis.

    >>> ol.gather(ol.asarray([[1, 2], [3, 4]]), ol.asarray([1, 1, 0]), axis=1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    vector = as_vector("gather", index)
    axis = as_axis("gather", 0 if axis is None else axis, x.ndim)
    return take(x, vector if index.ndim else index, axis)


@composite(aliases={"x": "input", "axis": "dim"})
def index_select(x: Tensor, /, index: Tensor, axis: int = 0) -> Tensor:
    """As `gather`, but the axis always stays."""
    return take(x, as_vector("index_select", index), as_axis("index_select", axis, x.ndim))


@composite()
def gather_nd(x: Tensor, /, index: Tensor) -> Tensor:
    """Return `x[tuple(row)]` for each row along the last axis of `index`.

    >>> ol.gather_nd(ol.asarray([[1, 2], [3, 4]]), ol.asarray([[1, 0], [0, 1]])).tolist()
    [3, 2]
    """
    return take(*addressed_slices("gather_nd", x, index), 0)


@composite()
def index_sample(x: Tensor, /, index: Tensor) -> Tensor:
    """Return `x[i, index[i, j]]` at each `[i, j]`, for two matrices with equally many rows."""
    require_integers("index_sample", index)
    if (x.ndim, index.ndim) != (2, 2):
        raise ValueError(
            f"index_sample: x and index must be matrices, got shapes {x.shape} and {index.shape}"
        )
    index = with_shape("index_sample", "index", index, [x.shape[0], index.shape[1]])
    return take_along_axis(x, index, 1)


@composite(aliases={"x": "input"})
def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """Return a vector of the elements at which a bool mask is true. The two broadcast."""
    if (dtype := as_dtype(mask.dtype)) is not bool_:
        raise TypeError(f"masked_select: mask must be bool, got {dtype.name}")
    broadcast_shape("masked_select", [x.shape, mask.shape])
    x, mask = broadcast_arrays(
        *(item if is_tensor(item) else to_tensor(item) for item in (x, mask))
    )
    return take(x, true_positions(mask.flatten()))


@composite(aliases={"x": "input", "axis": "dim"})
def repeat_interleave(x: Tensor, /, repeats: Indices, axis: int | None = None) -> Tensor:
    """As `repeat`."""
    return repeat(x, repeats, axis)


@composite(aliases={"arrays": "x", "axis": "dim"})
def cat(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """As `concat`."""
    return concat(arrays, axis)
