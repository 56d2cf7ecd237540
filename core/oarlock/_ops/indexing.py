"""Ops that gather, join or order elements."""

from collections.abc import Iterable, Sequence

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Indices
from oarlock._declare.samples import Inputs, Sample, Shape, along_each_axis, call
from oarlock._native import Tensor
from oarlock._ops.views import expand_dims

__all__ = ["argsort", "concat", "sort", "stack", "take"]


def _take_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    for axis, length in enumerate(shape):
        if length > 0:
            yield call(x, make.indices((length,), length), axis=axis)
            yield call(x, make.indices((), length), axis=axis)
    if x.size > 0:
        yield call(x, make.indices((2, 3), x.size))


def _concat_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    for axis in range(len(shape)):
        yield call([x, make(shape)], axis=axis)
        shorter = [make((*shape[:axis], length, *shape[axis + 1 :])) for length in (1, 0)]
        yield call([*shorter, x], axis=axis)
    yield call([x, make((3,))], axis=None)


_SORT_SAMPLES = along_each_axis({"descending": True})


@op(rules.ANY, "take", _take_samples, aliases={"indices": "index"})
def take(x: Tensor, indices: Indices, /, axis: int | None = None) -> Tensor:
    """Return the slices of `x` at `indices`, whose axes replace `axis`. With no axis, `x` is flat.

    A negative index counts from the end. One that is out of range raises IndexError.
    """


@op(rules.ANY, "concat", _concat_samples, aliases={"arrays": "x"})
def concat(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With `axis=None` they are flattened first."""


@composite(aliases={"arrays": "x"})
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    shapes = list(dict.fromkeys(item.shape for item in arrays))
    if len(shapes) > 1:
        raise ValueError(f"stack: arrays must have one shape, got {shapes[0]} and {shapes[1]}")
    return concat([expand_dims(item, axis) for item in arrays], axis)


@op(rules.ORDERED, "along_axis", _SORT_SAMPLES, consumed=["stable"])
def sort(x: Tensor, /, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return `x` sorted along an axis. It is always stable, and NaN counts as the largest."""


@op(rules.ORDERED.giving(Result.INDEX), "along_axis", _SORT_SAMPLES, consumed=["stable"])
def argsort(x: Tensor, /, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the positions from which `sort` takes its elements."""
