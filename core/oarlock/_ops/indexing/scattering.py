"""Paddle's ways to write elements by indices and masks. Each returns a new tensor.

The values take the dtype of `x`. Indices are as for `take`, and of repeated writes the last stays.
"""

import math
from typing import Any, Literal

from oarlock._base.arguments import require_choice
from oarlock._base.dtypes import DTypeLike, bool_, int64
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Ints, Operand
from oarlock._declare.shapes import broadcast_shape, is_known_as, is_open, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones, zeros
from oarlock._ops.indexing.advanced import value_for
from oarlock._ops.indexing.gathering import concat, index_add, index_copy, positions_along, take
from oarlock._ops.indexing.searching import is_dry_run, true_positions
from oarlock._ops.indexing.selecting import addressed_slices, as_vector, require_integers
from oarlock._ops.indexing.sets import unique_all
from oarlock._ops.shape.lengths import as_axis, replaced, with_shape

__all__ = [
    "index_fill",
    "index_put",
    "masked_fill",
    "masked_scatter",
    "put_along_axis",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
]


def _converted(value: Any, x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    return value_for(x, value).astype(dtype or x.dtype, copy=False)  # type: ignore[no-any-return]


def _broadcast(caller: str, name: str, value: Tensor, shape: Any) -> Tensor:
    pairs = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or not all(
        is_known_as(given, 1) or may_equal([given], [wanted]) for given, wanted in pairs
    ):
        raise ValueError(f"{caller}: {name} must broadcast to {tuple(shape)}, got {value.shape}")
    return value.broadcast_to(shape)


def _counts(index: Tensor, length: int) -> Tensor:
    """Return how often a vector of indices names each position."""
    return index_add(zeros([length]), index, 0, ones(index.shape))


@composite(aliases={"x": "input"})
def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """Return `x` with `value` where `mask` is nonzero. All three broadcast.

    >>> ol.asarray([1, 2, 3]).masked_fill(ol.asarray([True, False, True]), 0).tolist()
    [0, 2, 0]
    """
    filling = _converted(value, x)
    broadcast_shape("masked_fill", [x.shape, mask.shape, filling.shape])
    return _converted(mask, x, bool_).where(filling, x)


@composite()
def masked_scatter(x: Tensor, /, mask: Tensor, value: Tensor) -> Tensor:
    """Return `x` with the first elements of `value`, in order, where `mask` is nonzero."""
    mask = _broadcast("masked_scatter", "mask", _converted(mask, x, bool_), x.shape)
    positions = true_positions(mask.flatten())
    used = _converted(value, x).flatten()[: positions.shape[0]]
    used = with_shape("masked_scatter", "the part of value that is used", used, positions.shape)
    return index_copy(x.flatten(), positions, 0, used).reshape(x.shape)


@composite()
def index_fill(x: Tensor, /, index: Tensor, axis: int, value: Operand) -> Tensor:
    """Return `x` with one value throughout the slices at `index` along an axis."""
    axis = as_axis("index_fill", axis, x.ndim)
    is_named = _counts(as_vector("index_fill", index), x.shape[axis]) > 0
    filling = with_shape("index_fill", "value", _converted(value, x).flatten(), [1])
    return is_named[(..., *[None] * (x.ndim - 1 - axis))].where(filling, x)


@composite()
def index_put(x: Tensor, /, indices: object, value: Operand, accumulate: bool = False) -> Tensor:
    """Return `x` as it would be after `x[indices] = value`. With `accumulate`, values are added."""
    if not isinstance(indices, list | tuple):
        raise TypeError(f"index_put: indices must be a list or tuple, got {type(indices).__name__}")
    if not accumulate:
        result = x.clone()
        result[tuple(indices)] = _converted(value, x)
        return result
    positions = arange(math.prod(x.shape)).reshape(x.shape)[tuple(indices)]
    values = _broadcast("index_put", "value", _converted(value, x), positions.shape)
    return index_add(x.flatten(), positions.flatten(), 0, values.flatten()).reshape(x.shape)


@composite()
def scatter(x: Tensor, /, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """Return `x` with row `index[i]` replaced by `updates[i]`.

    Without `overwrite`, it is replaced by the sum of all its updates.

    >>> ol.scatter(ol.asarray([1, 2]), ol.asarray([0, 0]), ol.asarray([3, 4]), False).tolist()
    [7, 2]
    """
    vector, updates = as_vector("scatter", index), _converted(updates, x)
    if x.ndim == 0:
        raise ValueError("scatter: x must have at least one axis, got a 0-D tensor")
    if index.ndim == 0 and updates.ndim < x.ndim:
        updates = updates[None]
    used = updates[: vector.shape[0]] if updates.ndim else updates
    used = with_shape("scatter", "updates", used, [vector.shape[0], *x.shape[1:]])
    if overwrite:
        return index_copy(x, vector, 0, used)
    return index_add(index_fill(x, vector, 0, 0), vector, 0, used)


def _added_at(caller: str, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    slices, positions = addressed_slices(caller, x, index)
    rest, flat = slices.shape[1:], positions.flatten()
    updates = with_shape(caller, "updates", _converted(updates, x), [*positions.shape, *rest])
    return index_add(slices, flat, 0, updates.reshape([*flat.shape, *rest])).reshape(x.shape)


@composite()
def scatter_nd_add(x: Tensor, /, index: Tensor, updates: Tensor) -> Tensor:
    """Return `x` with `updates` added to what `gather_nd(x, index)` reads. Repeats add up."""
    return _added_at("scatter_nd_add", x, index, updates)


@composite()
def scatter_nd(index: Tensor, updates: Tensor, shape: Ints) -> Tensor:
    """As `scatter_nd_add`, to zeros of this shape."""
    return _added_at("scatter_nd", zeros(shape, updates.dtype), index, updates)


def _products(positions: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct positions, and the products of a table with a row for each."""
    targets, _, rows, counts = unique_all(positions)
    columns = positions.argsort().argsort() - take(counts.cumsum() - counts, rows)
    width: Any = 1 if is_dry_run() else concat([counts, ones([1], int64)]).max()
    table = ones([targets.shape[0], width], values.dtype)
    table = index_copy(table.flatten(), rows * width + columns, 0, values).reshape(table.shape)
    return targets, table.prod(1).astype(values.dtype, copy=False)


def _reduced_at(x: Tensor, positions: Tensor, values: Tensor, how: str, with_x: bool) -> Tensor:
    """All three are vectors."""
    if how == "assign":
        return index_copy(x, positions, 0, values)
    if how in ("mul", "multiply"):
        targets, products = _products(positions, values)
        return index_copy(x, targets, 0, products * take(x, targets) if with_x else products)
    if how in ("amax", "amin"):  # The extreme is written last, and NaN sorts last.
        keys = values if how == "amax" else -values if x.dtype.kind == "float" else ~values
        order = keys.argsort()
        extremes = index_copy(x, take(positions, order), 0, take(values, order))
        return extremes if not with_x else (x.maximum if how == "amax" else x.minimum)(extremes)
    totals = index_add(x if with_x else index_fill(x, positions, 0, 0), positions, 0, values)
    if how == "add":
        return totals
    counts = index_add(zeros(x.shape, int64), positions, 0, ones(positions.shape, int64))
    counts = (counts + int(with_x)).maximum(1)
    means = totals // counts if x.dtype.kind in ("int", "uint") else totals / counts
    return means.astype(x.dtype, copy=False)


@composite(aliases={"x": "arr"})
def put_along_axis(
    x: Tensor,
    /,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Return `x` with `values` put where `take_along_axis` reads, or reduced into those elements.

    `include_self` is whether an element's old value takes part in its reduction. Without
    `broadcast`, only the corner of `x` and of `values` that `indices` covers takes part.
    """
    caller = "put_along_axis"
    require_choice(
        caller, "reduce", reduce, "assign", "add", "mul", "multiply", "mean", "amax", "amin"
    )
    require_integers(caller, indices)
    axis, given = as_axis(caller, axis, x.ndim), _converted(values, x)
    if indices.ndim != x.ndim:
        raise ValueError(
            f"{caller}: x and indices must have one rank, got {x.shape} and {indices.shape}"
        )
    shape = replaced(x.shape, axis, indices.shape[axis]) if broadcast else indices.shape
    if not broadcast and given.ndim == x.ndim and any(is_open(n) or n != 1 for n in given.shape):
        given = given[tuple(map(slice, shape))]
    indices = _broadcast(caller, "indices", indices, shape)
    positions = positions_along(indices, x.shape, axis, None if broadcast else shape).flatten()
    given = _broadcast(caller, "values", given, shape).flatten()
    return _reduced_at(x.flatten(), positions, given, reduce, include_self).reshape(x.shape)
