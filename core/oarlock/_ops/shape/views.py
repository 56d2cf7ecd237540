"""Ops whose result shares its operand's memory, so that a write to either shows in both."""

import math
from collections.abc import Iterable

from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import alias, composite, op
from oarlock._declare.gradients import passed_on
from oarlock._declare.parameters import Axes, Ints
from oarlock._declare.samples import Inputs, Sample, Shape, along_each_axis, call
from oarlock._declare.shapes import checked_axes
from oarlock._native import AxisError, Tensor

__all__ = [
    "broadcast_to",
    "expand_dims",
    "flatten",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "squeeze",
    "transpose",
    "unsqueeze",
]


def _reshape_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), (-1,))
    yield call(make(shape), (1, *reversed(shape)))


def _permutation_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), tuple(reversed(range(len(shape)))))


def _matrix_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) >= 2:
        yield call(make(shape))


def _reshaped_back(grad: Tensor, x_shape: Shape) -> Tensor:
    return grad.reshape(x_shape)


def _permuted_back(grad: Tensor, axes: Shape) -> Tensor:
    return grad.permute_dims(sorted(range(len(axes)), key=axes.__getitem__))


@op(rules.ANY, "reshape", _reshape_samples, gathers_ints=True, gradient=_reshaped_back)
def reshape(x: Tensor, /, shape: Ints, *, copy: bool | None = None) -> Tensor:
    """Return `x` in another shape: a view where its strides allow one, and otherwise a copy.

    One length may be -1, to be worked out. If `x` has elements, a 0 keeps that length of `x`.
    """


@op(
    rules.ANY,
    "permutation",
    _permutation_samples,
    gradient=lambda grad, axes: _permuted_back(grad, axes),
)
def permute_dims(x: Tensor, /, axes: Ints) -> Tensor:
    """Return a view whose axis `i` is axis `axes[i]` of `x`."""


@op(
    rules.ANY,
    "permutation",
    _permutation_samples,
    gradient=lambda grad, perm: _permuted_back(grad, perm),
)
def transpose(x: Tensor, /, perm: Ints, other: int | None = None) -> Tensor:
    """As `permute_dims`. Given two ints, as in `x.transpose(0, 2)`, swap those two axes."""


@composite()
def moveaxis(x: Tensor, source: Ints, destination: Ints, /) -> Tensor:
    """Return a view with the `source` axes at `destination`. The others keep their order."""
    sources, targets = (checked_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(targets):
        raise ValueError(
            f"moveaxis: source and destination must be equally many, got {source} and {destination}"
        )
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return permute_dims(x, order)


@op(rules.ANY, "matrix_transpose", _matrix_samples, gradient=lambda grad: grad.mT)
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Return a view with the last two axes swapped."""


@op(
    rules.ANY,
    "broadcast_to",
    lambda make, shape: [call(make(shape), (2, *shape))],
    gradient=passed_on,
)
def broadcast_to(x: Tensor, /, shape: Ints) -> Tensor:
    """Return a view that repeats `x` to fill `shape`. It is read-only if anything repeats."""


@op(
    rules.ANY,
    "expand_dims",
    lambda make, shape: [call(make(shape), axis) for axis in (0, (0, -1))],
    gradient=_reshaped_back,
)
def expand_dims(x: Tensor, /, axis: Ints = 0) -> Tensor:
    """Return a view with axes of length 1 at these positions of the result."""


@op(
    rules.ANY,
    "squeeze",
    lambda make, shape: [call(make((1, *shape)), axis) for axis in (0, None)],
    gradient=_reshaped_back,
)
def squeeze(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """Return a view without these axes, which must have length 1. By default, without all such."""


@op(rules.ANY, "flip", along_each_axis(), gradient=lambda grad, axis: grad.flip(axis))
def flip(x: Tensor, /, axis: Ints | None = None) -> Tensor:
    """Return a view that runs backwards along these axes. By default, along all."""


@composite()
def flatten(x: Tensor, /, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Return `x` with the axes from `start_axis` to `stop_axis` merged, as `reshape` would."""
    shape = x.shape or (1,)
    rank = len(shape)
    given = f"got {start_axis} and {stop_axis} for shape {x.shape}"
    if not (-rank <= start_axis < rank and -rank <= stop_axis < rank):
        raise AxisError(f"flatten: start_axis and stop_axis must be axes of x, {given}")
    start, stop = start_axis % rank, stop_axis % rank + 1
    if start >= stop:
        raise ValueError(f"flatten: start_axis must not come after stop_axis, {given}")
    return reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


unsqueeze = alias("unsqueeze", expand_dims)
