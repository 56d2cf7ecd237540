"""Norms of vectors, in which no power overflows or underflows before the root is taken."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Axes
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import checked_axes, is_open, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import finfo
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.linalg.matrices import inexact
from oarlock._ops.reductions import statistics


def largest(sizes: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """As `max`, but 0 where there are no elements."""
    if 0 in shown(sizes.shape):
        return statistics.sum(sizes, axis, None, keepdims)
    if -1 in shown(sizes.shape):  # A run may find no elements, so each such axis gets a 0.
        reduced = range(sizes.ndim) if axis in (None, []) else axis
        for item in checked_axes("vector_norm", reduced, sizes.ndim):
            if is_open(sizes.shape[item]):
                nothing = sizes[(*[slice(None)] * item, slice(0))]
                sizes = concat([sizes, statistics.sum(nothing, item, keepdims=True)], item)
    return statistics.max(sizes, axis, keepdims)


def _unit(sizes: Tensor, ord: float, axis: Any) -> Tensor:
    """Return what to measure in, so that no power leaves the dtype's range. Mostly it is 1."""
    sizes = sizes.detach()
    leading = largest(sizes if ord > 0 else 1 / sizes, axis, keepdims=True)
    is_extreme = (leading.log() * ord).abs() > math.log(finfo(sizes.dtype).max) / 2
    is_usable = is_extreme & (leading > 0) & leading.isfinite()
    return is_usable.where(leading if ord > 0 else 1 / leading, 1)


def _root_of_powers(sizes: Tensor, ord: float, axis: Any, keepdims: bool) -> Tensor:
    wide = sizes.astype("float32") if sizes.dtype.itemsize < 4 else sizes
    unit = _unit(wide, ord, axis) if abs(ord) > 1 else None
    wide = wide if unit is None else wide / unit
    terms = wide != 0 if ord == 0 else wide if ord == 1 else wide * wide if ord == 2 else wide**ord
    total = statistics.sum(terms, axis, None, keepdims)
    if ord > 1:
        is_zero = total == 0  # There the root has no slope, and the gradient is taken as 0.
        total = is_zero.where(1, total)
        total = is_zero.where(0, total.sqrt() if ord == 2 else total ** (1 / ord))
    elif ord not in (0, 1):
        total = total ** (1 / ord)
    if unit is not None:
        total = total * unit.reshape(total.shape)
    return total.astype(sizes.dtype, copy=False)


def _norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    yield call(x)
    yield from (call(x, axis=axis, keepdims=axis == 1) for axis in range(len(shape)))
    if len(shape) > 2:
        yield call(x, axis=(-1, 0))


@op(
    rules.FLOAT,
    "reduction",
    _norm_samples,
    decomposition=lambda x, *, axis, keepdims: _root_of_powers(x.abs(), 2, axis, keepdims),
    accuracy=accuracy.summed_beside(lambda out: out),
    fused=True,
    method=False,
)
def euclidean_norm(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return the root of the sum of squares, wherever that is in range.

    >>> euclidean_norm(ol.asarray([[3.0, -4.0], [0.0, 2.0**100]]), 1).tolist() == [5, 2**100]
    True
    """


@composite(method=False, aliases={"ord": "p"})
def vector_norm(
    x: Tensor, /, ord: float = 2, axis: Axes | None = None, keepdims: bool = False
) -> Tensor:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` over some axes, by default all.

    An `ord` of inf or -inf gives the largest or least magnitude, and 0 counts nonzero elements.
    """
    x, ord = inexact(x), float(ord)
    if ord == 2:
        return euclidean_norm(x.abs() if x.dtype.kind == "complex" else x, axis, keepdims)
    sizes = x.abs()
    if math.isinf(ord):
        return largest(sizes, axis, keepdims) if ord > 0 else statistics.min(sizes, axis, keepdims)
    return _root_of_powers(sizes, ord, axis, keepdims)
