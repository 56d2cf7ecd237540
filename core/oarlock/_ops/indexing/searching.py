"""Finding elements. The length of a result may depend on the data."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock._base import dtypes
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import DTypeRule, Result
from oarlock._declare.parameters import Axes, Ints, Operand
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal
from oarlock._dispatch import choice
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.indexing.gathering import concat, take
from oarlock._ops.reductions import statistics

__all__ = ["count_nonzero", "nonzero", "searchsorted"]


def _repeated_shape(counts: Shape, *, shape: Shape) -> Shape:
    if len(counts) != 1 or len(shape) != 1:
        raise ValueError(
            f"repeat_positions: counts and shape must have one axis, got {counts} and {shape}"
        )
    return shape


def _repeat_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    counts = make((math.prod(shape),), -1, 3)
    yield from (call(counts, (total,)) for total in (counts.size // 2, 2 * counts.size + 1))


def _repeat_by_searching(counts: Tensor, *, shape: Shape) -> Tensor:
    (total,) = shape
    ends = counts.astype(dtypes.int64).clip(0, total).cumsum()
    return _searchsorted(ends, arange(total), True)


@op(
    DTypeRule((dtypes.bool_, dtypes.int64), "bool or int64", result=Result.INDEX),
    _repeated_shape,
    _repeat_samples,
    decomposition=_repeat_by_searching,
    method=False,
)
def repeat_positions(counts: Tensor, /, shape: Ints) -> Tensor:
    """Return each position of a vector as many times as its count, which if negative is none.

    The result is cut to `shape`, or padded to it with the number of counts.
    """


def is_dry_run() -> bool:
    """Return whether no kernels run, as under `explain`, so that a count must not be read."""
    return choice.dispatch_state.get().probe is not None


def true_positions(mask: Tensor) -> Tensor:
    """Return where a bool vector is true. Its count is read, so this waits for a device."""
    count = mask.sum()
    return repeat_positions(mask, [1 if is_dry_run() else count])  # type: ignore[list-item]


@composite()
def nonzero(x: Tensor, /, as_tuple: bool = True) -> Any:
    """Return the positions of the nonzero elements in row-major order, as a vector for each axis.

    `as_tuple=False` gives Paddle's form: one matrix with a row for each element.

    >>> [axis.tolist() for axis in ol.nonzero(ol.asarray([[0, 7], [8, 9]]))]
    [[0, 1, 1], [1, 0, 1]]
    """
    if x.ndim == 0:
        raise ValueError("nonzero: x must have at least one axis, got a 0-D tensor")
    positions = [true_positions(x.astype(dtypes.bool_, copy=False).flatten())]
    for length in reversed(x.shape[1:]):
        divisor = length + (length == 0)
        outer = positions[0] // divisor
        positions[:1] = outer, positions[0] - outer * divisor
    return tuple(positions) if as_tuple else concat([item[:, None] for item in positions], 1)


@composite()
def count_nonzero(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return how many elements are nonzero, as int64."""
    return statistics.sum(x.astype(dtypes.bool_, copy=False), axis, keepdims=keepdims)


def _search_shape(x: Shape, values: Shape, *, right: bool) -> Shape:
    if len(x) != 1:
        raise ValueError(f"searchsorted: x must have one axis, got shape {x}")
    return values


def _search_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    import numpy as np

    for length in (37, 1, 0) if len(shape) == 1 and shape[0] < 100 else (37,):
        values = make((length,)).numpy()
        # Half precision is ordered through float32, in which NumPy puts NaN last.
        keys = values.astype(np.float32) if make.dtype.itemsize == 2 else values
        x = make.given(values[np.argsort(keys, kind="stable")])
        sought = make(shape)
        if len(shape) == 1:  # So that floats tie too.
            sought = make.given(np.concatenate([values, sought.numpy()])[: shape[0]])
        yield from (call(x, sought, right) for right in (False, True))


def _comes_before(x: Tensor, y: Tensor) -> Tensor:
    return (x < y) | ((y != y) & (x == x))


def _bisect(x: Tensor, values: Tensor, *, right: bool) -> Tensor:
    """The count of the elements that come first is found one bit at a time."""
    count = zeros(values.shape, dtypes.int64)
    for bit in reversed(range(x.size.bit_length())):
        trial = (count + 2**bit).minimum(x.size)
        last = take(x, trial - 1)
        fits = ~_comes_before(values, last) if right else _comes_before(last, values)
        count = fits.where(trial, count)
    return count


@op(rules.ORDERED.giving(Result.INDEX), _search_shape, _search_samples, decomposition=_bisect)
def _searchsorted(x: Tensor, values: Operand, /, right: bool = False) -> Tensor:
    """Return, for each value, how many of the sorted `x` come before it. `right` counts ties."""


@composite()
def searchsorted(
    x: Tensor, values: Operand, /, *, side: object = "left", sorter: Tensor | None = None
) -> Tensor:
    """Return where each value belongs in a vector that is in the order of `sort`.

    `side` is "left" or "right" of equal elements. `sorter` gives the order of an unsorted `x`.

    >>> ol.searchsorted(ol.asarray([1, 3, 3, 7]), ol.asarray([3, 8]), side="right").tolist()
    [3, 4]
    """
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        if sorter.ndim != 1 or not may_equal(sorter.shape, x.shape):
            raise ValueError(
                f"searchsorted: x and sorter must be vectors of one length, "
                f"got shapes {x.shape} and {sorter.shape}"
            )
        x = take(x, sorter)
    return _searchsorted(x, values, side == "right")
