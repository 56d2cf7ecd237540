"""Joining, splitting and rearranging."""

import itertools
from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._ops.shape.lengths import along, as_axis, as_lengths, is_minus_one, replaced
from oarlock.paddle._arguments import not_provided

__all__ = """atleast_1d atleast_2d atleast_3d block_diag broadcast_shape broadcast_tensors
cartesian_prod column_stack combinations concatenate crop dsplit dstack hsplit hstack is_empty
narrow ravel reduce_as reverse rot90 row_stack swapaxes swapdims tensor_split tolist unfold view
view_as vsplit vstack""".split()

concatenate, reverse = ol.concat, ol.flip


def _at_least(rank: int, inputs: Sequence[Any]) -> list[Tensor]:
    def raised(x: Tensor) -> Tensor:
        while x.ndim < rank:
            x = ol.unsqueeze(x, -1 if x.ndim == 2 else 0)
        return x

    return [raised(x if ol.is_tensor(x) else ol.to_tensor(x)) for x in inputs]


def _one_or_all(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def atleast_1d(*inputs: Any) -> Any:
    return _one_or_all(_at_least(1, inputs))


def atleast_2d(*inputs: Any) -> Any:
    return _one_or_all(_at_least(2, inputs))


def atleast_3d(*inputs: Any) -> Any:
    return _one_or_all(_at_least(3, inputs))


def hstack(x: Sequence[Tensor]) -> Tensor:
    parts = _at_least(1, x)
    return ol.concat(parts, int(bool(parts) and parts[0].ndim > 1))


def vstack(x: Sequence[Tensor]) -> Tensor:
    return ol.concat(_at_least(2, x))


def dstack(x: Sequence[Tensor]) -> Tensor:
    return ol.concat(_at_least(3, x), 2)


def column_stack(x: Sequence[Tensor]) -> Tensor:
    return ol.concat([item if item.ndim > 1 else ol.reshape(item, [-1, 1]) for item in x], 1)


row_stack = vstack


def block_diag(inputs: Sequence[Tensor]) -> Tensor:
    blocks = _at_least(2, inputs)
    ends = list(itertools.accumulate(block.shape[1] for block in blocks))
    rows = [
        ol.nn.functional.pad(block, [0, 0, end - block.shape[1], ends[-1] - end])
        for block, end in zip(blocks, ends, strict=True)
    ]
    return ol.concat(rows)


def tensor_split(x: Tensor, num_or_indices: Any, axis: int = 0) -> list[Tensor]:
    """Split at these positions, or into this many parts, of which the first may be longer."""
    axis, cuts = as_axis("tensor_split", axis, x.ndim), num_or_indices
    if isinstance(cuts, int):
        if cuts < 1:
            raise ValueError(f"tensor_split: there must be at least one part, got {cuts}")
        length, longer = divmod(x.shape[axis], cuts)
        cuts = [part * length + min(part, longer) for part in range(1, cuts)]
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None])]


def hsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    return tensor_split(x, num_or_indices, int(x.ndim > 1))


def vsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    return tensor_split(x, num_or_indices, 0)


def dsplit(x: Tensor, num_or_indices: Any) -> list[Tensor]:
    return tensor_split(x, num_or_indices, 2)


def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    axis = as_axis("narrow", dim, input.ndim)
    rest = input[along(axis, slice(start, None))]
    if (
        isinstance(length, int)
        and type(held := rest.shape[axis]) is int
        and not 0 <= length <= held
    ):
        raise ValueError(f"narrow: length must be from 0 to {held}, got {length}")
    return rest[along(axis, slice(length))]


def crop(x: Tensor, shape: Any = None, offsets: Any = None) -> Tensor:
    lengths = [-1] * x.ndim if shape is None else as_lengths("crop", "shape", shape)
    starts = [0] * x.ndim if offsets is None else as_lengths("crop", "offsets", offsets)
    for axis, start, length in zip(range(x.ndim), starts, lengths, strict=True):
        x = narrow(x, axis, start, x.shape[axis] - start if is_minus_one(length) else length)
    return x


def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """Return a copy of each window along an axis. A window's elements are on a new last axis."""
    axis = as_axis("unfold", axis, x.ndim)
    if step < 1 or (type(x.shape[axis]) is int and not 0 <= size <= x.shape[axis]):
        raise ValueError(f"unfold: shape {x.shape} has no windows of {size} with steps of {step}")
    starts = ol.arange(0, x.shape[axis] - size + 1, step, device=x.place)
    picked = ol.take(x, ol.flatten(starts[:, None] + ol.arange(size, device=x.place)), axis)
    return ol.moveaxis(ol.reshape(picked, replaced(x.shape, axis, len(starts), size)), axis + 1, -1)


def ravel(input: Tensor) -> Tensor:
    return ol.flatten(input)


def view(x: Tensor, *shape: Any, shape_or_dtype: Any = None, size: Any = None) -> Tensor:
    wanted = shape[0] if len(shape) == 1 else shape or shape_or_dtype or size
    if isinstance(wanted, str | ol.DType):
        raise not_provided("a view with another dtype")
    return ol.reshape(x, wanted)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    return ol.reshape(x, other.shape)


def swapaxes(x: Tensor, axis0: int, axis1: int) -> Tensor:
    return ol.transpose(x, axis0, axis1)


swapdims = swapaxes


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    first, second = axes
    for _ in range(k % 4):
        x = ol.transpose(ol.flip(x, second), first, second)
    return ol.clone(x)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[Any]:
    return list(ol.broadcast_shapes(tuple(x_shape), tuple(y_shape)))


def broadcast_tensors(input: Sequence[Tensor]) -> list[Tensor]:
    return [ol.clone(item) for item in ol.broadcast_arrays(*input)]


def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """Sum over the axes along which `target` would be broadcast to `x`."""
    lengths = [*[1] * (x.ndim - target.ndim), *target.shape]
    axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    return ol.reshape(ol.sum(x, axes), target.shape)


def cartesian_prod(x: Sequence[Tensor]) -> Tensor:
    if len(x) == 1:
        return ol.clone(x[0])
    return ol.stack([ol.flatten(grid) for grid in ol.meshgrid(*x, indexing="ij")], 1)


def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = ol.to_tensor(list(choose(range(len(x)), r)), ol.int64, x.place)
    return ol.take(x, ol.reshape(chosen, [len(chosen), r]))


def is_empty(x: Tensor) -> Tensor:
    return ol.numel(x) == 0


def tolist(x: Tensor) -> Any:
    return x.tolist()
