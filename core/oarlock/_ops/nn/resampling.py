"""What resizing is made of: weighted sums of a few slices, and repeated slices."""

from collections.abc import Iterable
from typing import Annotated

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Ints, OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import checked_axis, may_equal
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import index_add, take


def _shape(x: Shape, positions: Shape, weights: Shape, *, axis: int) -> Shape:
    axis = checked_axis("resample", axis, len(x))
    if len(positions) != 2 or not may_equal(positions, weights):
        raise ValueError(
            f"resample: positions and weights must be matrices of one shape, "
            f"got {positions} and {weights}"
        )
    return (*x[:axis], max(positions[0], weights[0]), *x[axis + 1 :])


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for axis, taps in zip(reversed(range(len(shape))), (2, 4, 3), strict=False):
        table = (shape[axis] * 3 // 2, taps)
        positions = make.indices(table, shape[axis]).astype("int64")
        yield call(make(shape), positions, make.within(table, -1, 1), axis)


def _spread(weights: Tensor, x: Tensor, axis: int) -> Tensor:
    return weights[(..., *[None] * (x.ndim - 1 - axis % x.ndim))]


def _resample(x: Tensor, positions: Tensor, weights: Tensor, *, axis: int) -> Tensor:
    terms = at_least_float32(take(x, positions, axis)) * _spread(weights, x, axis)
    return terms.sum(axis % x.ndim + 1).astype(x.dtype, copy=False)


def _input_gradient(
    grad: Tensor, x_shape: Shape, positions: Tensor, weights: Tensor, axis: int
) -> Tensor:
    total = zeros(x_shape, grad.dtype)
    for tap in range(weights.shape[1]):
        terms = grad * _spread(weights[:, tap], grad, axis)
        total = index_add(total, positions[:, tap], axis, terms)
    return total


def _weights_gradient(grad: Tensor, x: Tensor, positions: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    terms = take(x, positions, axis) * grad.expand_dims(axis + 1)
    return terms.moveaxis((axis, axis + 1), (-2, -1))


@op(
    rules.FLOAT,
    _shape,
    _samples,
    decomposition=_resample,
    fused=True,
    method=False,
    gradient={"x": _input_gradient, "weights": _weights_gradient},
    accuracy=accuracy.summed_beside(
        lambda x, positions, weights, axis: _resample(x.abs(), positions, weights.abs(), axis=axis)
    ),
)
def resample(
    x: Tensor, positions: Annotated[Tensor, OwnDType("int64")], weights: Tensor, axis: int
) -> Tensor:
    """Return `x` with, as slice `i` along an axis, the sum of `weights[i, j] * x[positions[i, j]]`.

    A negative position counts from the end, and one that is out of range is an IndexError.

    >>> positions, weights = ol.asarray([[0, 1], [-1, 0]]), ol.asarray([[0.5, 0.5], [2, -1]])
    >>> resample(ol.asarray([2.0, 4, 8]), positions, weights, 0).tolist()
    [3.0, 14.0]
    """


def _upsampled_shape(x: Shape, *, factors: Shape) -> Shape:
    if len(factors) != len(x) or not all(1 <= factor < 2**31 for factor in factors):
        raise ValueError(
            f"upsample_nearest: factors must be from 1 to 2**31 - 1, one for each of {x}, "
            f"got {factors}"
        )
    return tuple(n * k if n >= 0 or k == 1 else UNKNOWN for n, k in zip(x, factors, strict=True))


def _upsampling_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for last in (2, 2), (3, 1), (1, 1):
        yield call(make(shape), (*[1] * len(shape), *last)[2:])


def _upsample(x: Tensor, *, factors: Shape) -> Tensor:
    y = x
    for axis, factor in reversed(list(enumerate(factors))):
        if factor > 1:
            positions = arange(length := y.shape[axis])[:, None].broadcast_to((length, factor))
            y = take(y, positions.flatten(), axis)
    return x.clone() if y is x else y


def _upsampling_gradient(grad: Tensor, x_shape: Shape, factors: Shape) -> Tensor:
    for axis, factor in enumerate(factors):
        if factor > 1:
            shape = *x_shape[: axis + 1], factor, *grad.shape[axis + 1 :]
            grad = grad.reshape(shape).sum(axis + 1)
    return grad


@op(
    rules.FLOAT,
    _upsampled_shape,
    _upsampling_samples,
    decomposition=_upsample,
    fused=True,
    method=False,
    gradient=_upsampling_gradient,
    accuracy=accuracy.EXACT,
)
def upsample_nearest(x: Tensor, factors: Ints) -> Tensor:
    """Return `x` with each slice along axis `i` repeated `factors[i]` times.

    >>> upsample_nearest(ol.asarray([[1.0, 2]]), [2, 2]).tolist()
    [[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]
    """
