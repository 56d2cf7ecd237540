"""Ops that gather, join or order elements."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, starmap
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import passed_on
from oarlock._declare.parameters import Indices
from oarlock._declare.samples import Inputs, Raises, Sample, Shape, along_each_axis, call
from oarlock._declare.shapes import checked_axis, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones, zeros
from oarlock._ops.shape.eager import is_at_hand, is_packed

__all__ = ["argsort", "concat", "index_add", "index_copy", "sort", "take", "take_along_axis"]

_MANY_INDICES = 8192


def _take_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    for axis, length in enumerate(shape):
        if length > 0:
            yield call(x, make.indices((length,), length), axis=axis)
            yield call(x, make.indices((), length), axis=axis)
    if x.size > 0:
        yield call(x, make.indices((2, 3), x.size))


def _bad_takes(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for axis in (0, 1):
        yield from (call(make((3, 3)), item, axis=axis) for item in make.bad_indices(shape, 3))


def _concat_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    for axis in range(len(shape)):
        yield call([x, make(shape)], axis=axis)
        shorter = [make((*shape[:axis], length, *shape[axis + 1 :])) for length in (1, 0)]
        yield call([*shorter, x], axis=axis)
    yield call([x, make((3,))], axis=None)


_SORT_SAMPLES = along_each_axis({"descending": True})


def _scatter_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for axis, length in enumerate(shape):
        if length > 0:
            value = make((*shape[:axis], 5, *shape[axis + 1 :]))
            yield call(make(shape), make.indices((5,), length), axis, value)
    if shape:  # Many slices for each position, so that threads contend.
        yield call(make((3, *shape[1:])), make.indices(shape[:1], 3), 0, make(shape))


def _bad_scatters(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for index in make.bad_indices(shape[:1], 3):
        yield call(make((3, *shape[1:])), index, 0, make(shape))


@op(
    rules.NUMERIC,
    "scatter",
    _scatter_samples,
    gradient={"x": passed_on, "value": lambda grad, index, axis: grad.take(index, axis)},
    accuracy=accuracy.SUMMED_IN_ANY_ORDER,
    raises=Raises(IndexError, _bad_scatters),
)
def index_add(x: Tensor, index: Indices, axis: int, value: Tensor) -> Tensor:
    """Return `x` with each slice of `value` added at its `index` along an axis. Repeats add up."""


def are_last(ordered: Tensor) -> Tensor:
    """Return which elements of a sorted vector, not empty, differ from the next."""
    return concat([ordered[1:] != ordered[:-1], ones(1, "bool")])


def _index_copy(x: Tensor, index: Tensor, value: Tensor, *, axis: int) -> Tensor:
    """Sorting finds the last slice for each position, so that nothing depends on a race."""
    if index.size == 0:
        return x.clone()
    length = x.shape[axis]
    targets = flat_positions([index], [length])
    order = targets.argsort()
    targets = take(targets, order)
    turns = are_last(targets).where(order + length, 0)
    sources = index_add(zeros(length, "int64"), targets, 0, turns)
    return take(concat([x, value], axis), sources.maximum(arange(length)), axis)


def _copied_gradient(grad: Tensor, x_shape: Shape, index: Tensor, axis: int) -> Tensor:
    turns = arange(index.size)
    is_last = take(index_copy(zeros(x_shape[axis], "int64"), index, 0, turns), index) == turns
    return is_last[(..., *[None] * (grad.ndim - 1 - axis))].where(take(grad, index, axis), 0)


@op(
    rules.ANY,
    "scatter",
    _scatter_samples,
    decomposition=_index_copy,
    gradient={
        "x": lambda grad, index, axis, value_shape: grad.index_copy(
            index, axis, zeros(value_shape, grad.dtype)
        ),
        "value": _copied_gradient,
    },
    raises=Raises(IndexError, _bad_scatters),
)
def index_copy(x: Tensor, index: Indices, axis: int, value: Tensor) -> Tensor:
    """Return `x` with each slice of `value` put at its `index` along an axis. The last one wins."""


def take_gradient(grad: Tensor, x_shape: Shape, indices: Tensor, axis: int | None) -> Tensor:
    shape, axis = ((math.prod(x_shape),), 0) if axis is None or not x_shape else (x_shape, axis)
    value = grad.reshape((*shape[:axis], indices.size, *shape[axis + 1 :]))
    return index_add(zeros(shape, grad.dtype), indices.flatten(), axis, value).reshape(x_shape)


class Taken(NamedTuple):
    """The arguments of `take_gradient`. The backward pass calls it only if it needs the zeros."""

    values: Tensor
    shape: Shape
    indices: Tensor
    axis: int | None

    @property
    def dtype(self) -> DType:
        return self.values.dtype


def is_small_part(part: Any, whole: Any) -> bool:
    """Return whether a count of elements is known to be far below another."""
    return type(part) is int and type(whole) is int and 16 * part < whole


@op(
    rules.ANY,
    "take",
    _take_samples,
    aliases={"indices": "index"},
    gradient=lambda grad, x_shape, indices, axis: Taken(grad, x_shape, indices, axis),
    raises=Raises(IndexError, _bad_takes),
)
def take(x: Tensor, indices: Indices, /, axis: int | None = None) -> Tensor:
    """Return the slices of `x` at `indices`, whose axes replace `axis`. With no axis, `x` is flat.

    A negative index counts from the end. One that is out of range raises IndexError.
    """


def _is_within(index: Tensor, length: int) -> bool:
    """Return whether many indices are known to be positions, which two reductions show soonest."""
    if not is_at_hand(index) or index.size < _MANY_INDICES or index.dtype.name != "int64":
        return False
    return int(index.min()) >= 0 and int(index.max()) < length


def _checked_positions(index: Tensor, length: int) -> Tensor:
    """Return the indices counted from the start. The cost does not grow with a long axis."""
    if _is_within(index, length):
        return index
    if type(length) is int and (length <= 4096 or 16 * _known_size(index) >= length):
        return take(arange(length), index)
    checked = take(zeros((), "int64").broadcast_to([length]), index)
    index = checked + index.astype("int64", copy=False)
    return (index < 0).where(index + length, index)


def _known_size(x: Tensor) -> int:
    return math.prod(length if type(length) is int else 1 for length in x.shape)


def flat_positions(indices: Sequence[Tensor], lengths: Sequence[int]) -> Tensor:
    """Return the row-major position at each set of indices, which are checked and broadcast."""
    flat, *others = starmap(_checked_positions, zip(indices, lengths, strict=True))
    for positions, length in zip(others, lengths[1:], strict=True):
        flat = flat * length + positions
    return flat.clone() if flat is indices[0] else flat


def positions_along(
    indices: Tensor, lengths: Shape, axis: int, corner: Sequence[int] | None = None
) -> Tensor:
    """As `flat_positions`, with a range for each other axis: all of it, or as far as `corner`."""
    if corner is not None or not is_at_hand(indices) or 0 in lengths:
        grids = [
            indices
            if other == axis
            else arange(length)[(..., *[None] * (len(lengths) - 1 - other))]
            for other, length in enumerate(corner or lengths)
        ]
        return flat_positions(grids, lengths)
    # Whole ranges need no check.
    outer, inner = math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])
    starts = arange(0, outer * lengths[axis] * inner, lengths[axis] * inner)
    positions = _checked_positions(indices, lengths[axis])
    if inner > 1:
        starts, positions = starts[:, None] + arange(inner), positions * inner
    return starts.reshape((*lengths[:axis], 1, *lengths[axis + 1 :])) + positions


def _along_shape(x: Shape, indices: Shape, *, axis: int) -> Shape:
    if not 0 <= axis < min(len(x), len(indices)) or not may_equal(
        _without(x, axis), _without(indices, axis)
    ):
        raise ValueError(
            f"take_along: x and indices must have one shape but for axis {axis}, "
            f"got {x} and {indices}"
        )
    return indices


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _along_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for axis, length in enumerate(shape):
        for count in (length, 2) if length > 0 else ():
            indices = make.indices((*shape[:axis], count, *shape[axis + 1 :]), length)
            yield call(make(shape), indices, axis)


def _bad_alongs(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for indices in make.bad_indices(shape, 3) if shape else ():
        yield from (
            call(make((3, *shape[1:])), indices, 0),
            call(make((*shape[:-1], 3)), indices, len(shape) - 1),
        )


def _taken_along(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return take(x, positions_along(indices, x.shape, axis))


@op(
    rules.ANY,
    _along_shape,
    _along_samples,
    decomposition=_taken_along,
    gradient=lambda grad, x_shape, indices, axis: Taken(
        grad, x_shape, positions_along(indices, x_shape, axis), None
    ),
    raises=Raises(IndexError, _bad_alongs),
    fused=True,
    method=False,
)
def take_along(x: Tensor, indices: Indices, /, axis: int) -> Tensor:
    """As `take_along_axis`, where nothing broadcasts and `axis` is not negative.

    >>> take_along(ol.asarray([[1, 2], [3, 4]]), ol.asarray([[1], [0]]), 1).tolist()
    [[2], [3]]
    """


@composite(aliases={"x": "arr"})
def take_along_axis(x: Tensor, indices: Tensor, /, axis: int = -1) -> Tensor:
    """Return, from each line of `x` along an axis, the elements at that line's `indices`.

    Both have the same rank, and their other axes broadcast. Indices are as for `take`.
    """
    axis = checked_axis("take_along_axis", axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(
            f"take_along_axis: x and indices must have one rank, got {x.shape} and {indices.shape}"
        )
    # However little the kernel reads, a view is packed whole for it, and bools may be scanned.
    if (
        is_at_hand(x)
        and _without(x.shape, axis) == _without(indices.shape, axis)
        and ((is_packed(x) and x.dtype.kind != "bool") or not is_small_part(indices.size, x.size))
    ):
        return take_along(x, indices, axis)
    return _taken_along(x, indices, axis=axis)


def _concat_gradient(
    grad: Tensor, arrays_shape: list[Shape], axis: int | None
) -> Callable[[int], Tensor]:
    lengths = (math.prod(shape) if axis is None else shape[axis] for shape in arrays_shape)
    starts, before = list(accumulate(lengths, initial=0)), [slice(None)] * (axis or 0)

    def part(position: int) -> Tensor:
        key = (*before, slice(starts[position], starts[position + 1]))
        return grad[key].reshape(arrays_shape[position])

    return part


@op(rules.ANY, "concat", _concat_samples, aliases={"arrays": "x"}, gradient=_concat_gradient)
def concat(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With `axis=None` they are flattened first."""


def _sort_gradient(grad: Tensor, x: Tensor, axis: int, descending: bool) -> Tensor:
    """Each element takes the gradient at the place where it ended up."""
    if x.ndim == 0:
        return grad
    return take_along_axis(grad, x.argsort(axis, descending).argsort(axis), axis)


@op(rules.ORDERED, "along_axis", _SORT_SAMPLES, consumed=["stable"], gradient=_sort_gradient)
def sort(x: Tensor, /, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return `x` sorted along an axis. It is always stable, and NaN counts as the largest."""


@op(rules.ORDERED.giving(Result.INDEX), "along_axis", _SORT_SAMPLES, consumed=["stable"])
def argsort(x: Tensor, /, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the positions from which `sort` takes its elements."""
