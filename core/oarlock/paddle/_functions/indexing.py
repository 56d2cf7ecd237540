"""Diagonals, and writing to a copy."""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._base.arguments import require_choice
from oarlock._ops.shape.lengths import along, as_axis
from oarlock.paddle._functions.meanings import take_along_axis, where

__all__ = """argwhere diag diag_embed diagflat diagonal diagonal_scatter multiplex scatter_add
scatter_reduce select_scatter shard_index slice_scatter take_along_dim trace tril_indices
triu_indices""".split()

_REDUCTIONS: dict[str, Any] = {
    "sum": "add",
    "prod": "mul",
    "mean": "mean",
    "amax": "amax",
    "amin": "amin",
}


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return ol.linalg.diagonal(ol.moveaxis(x, (axis1, axis2), (-2, -1)), offset)


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return ol.sum(diagonal(x, offset, axis1, axis2), -1, x.dtype)


def _with_diagonal(x: Tensor, values: Tensor, offset: int) -> Tensor:
    """Return matrices with `values` along a diagonal."""
    rows, columns = x.shape[-2:]
    spread = values[..., None, :] if offset < 0 else values[..., None]
    # Along the axis on which the diagonal starts at 0, its element i is at position i.
    axis, length = (-1, columns) if offset < 0 else (-2, rows)
    widths = [0] * (2 * spread.ndim)
    widths[2 * axis + 1] = length - values.shape[-1]
    is_on = ol.eye(rows, columns, ol.bool, k=offset, device=x.place)
    return where(is_on, ol.nn.functional.pad(spread, widths), x)


def _embedded(x: Tensor, offset: int, elsewhere: Any) -> Tensor:
    side = x.shape[-1] + abs(offset)
    return _with_diagonal(ol.full([side, side], elsewhere, x.dtype, device=x.place), x, offset)


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    x = input if ol.is_tensor(input) else ol.to_tensor(input)
    return ol.moveaxis(_embedded(x, offset, 0), (-2, -1), (dim1, dim2))


def diag(x: Tensor, offset: int = 0, padding_value: Any = 0) -> Tensor:
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: x must have one or two axes, got shape {x.shape}")
    return _embedded(x, offset, padding_value) if x.ndim == 1 else ol.clone(diagonal(x, offset))


def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    return _embedded(ol.flatten(x), offset, 0)


def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Tensor:
    values = ol.broadcast_to(y, diagonal(x, offset, axis1, axis2).shape)
    matrices = _with_diagonal(ol.moveaxis(x, (axis1, axis2), (-2, -1)), values, offset)
    return ol.moveaxis(matrices, (-2, -1), (axis1, axis2))


def _written(x: Tensor, key: Any, value: Any) -> Tensor:
    copy = ol.clone(x)
    copy[key] = value
    return copy


def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    return _written(x, along(as_axis("select_scatter", axis, x.ndim), index), values)


def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    key = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        key[axis] = slice(*bounds)
    return _written(x, tuple(key), value)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    require_choice("scatter_reduce", "reduce", reduce, *_REDUCTIONS)
    return ol.put_along_axis(input, index, src, dim, _REDUCTIONS[reduce], include_self, False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_reduce(input, dim, index, src, "sum")


def take_along_dim(input: Tensor, indices: Tensor, dim: int) -> Tensor:
    return take_along_axis(input, indices, dim)


def argwhere(input: Tensor) -> Any:
    return ol.nonzero(input, as_tuple=False)


def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    """Take row i from the input that `index[i]` names."""
    return ol.stack(inputs)[ol.flatten(index), ol.arange(index.shape[0], device=index.place)]


def shard_index(
    input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    size = -(-index_num // nshards)
    return where(input // size == shard_id, input % size, ignore_value)


def tril_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    every = ol.ones([row, row if col is None else col], ol.bool)
    return ol.astype(ol.stack(ol.nonzero(ol.tril(every, offset))), dtype)


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    every = ol.ones([row, row if col is None else col], ol.bool)
    return ol.astype(ol.stack(ol.nonzero(ol.triu(every, offset))), dtype)
