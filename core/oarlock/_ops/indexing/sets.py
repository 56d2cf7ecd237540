"""Distinct values, found by sorting. NaN equals nothing, and -0.0 equals 0.0.

Values come in ascending order: complex ones by real part, then by imaginary part.
"""

import operator
from functools import reduce
from typing import NamedTuple

from oarlock._base import dtypes
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Operand
from oarlock._native import Tensor
from oarlock._ops.creation.filled import ones_like, zeros, zeros_like
from oarlock._ops.elementwise.complex_numbers import imag, real
from oarlock._ops.indexing.gathering import concat, index_add, index_copy, take
from oarlock._ops.indexing.searching import searchsorted, true_positions
from oarlock._ops.shape.eager import is_at_hand
from oarlock._ops.shape.queries import is_tensor, shape

__all__ = ["isin", "unique_all", "unique_counts", "unique_inverse", "unique_values"]

_FEW_VALUES = 4


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class _Runs:
    """The elements of a tensor in stable order, cut into runs of equal ones."""

    def __init__(self, x: Tensor, needs_order: bool = True) -> None:
        self._x = x
        flat = x.flatten()
        if x.dtype.kind == "complex":
            minor = imag(flat).argsort()
            self._order = take(minor, take(real(flat), minor).argsort())
            ordered = take(flat, self._order)
        elif needs_order or not is_at_hand(x):
            self._order = flat.argsort()
            ordered = take(flat, self._order)
        else:
            ordered = flat.sort()
        self._ordered = ordered
        self._is_start = concat([ones_like(flat[:1], dtypes.bool_), ordered[1:] != ordered[:-1]])

    def indices(self) -> Tensor:
        return take(self._order, true_positions(self._is_start))

    def values(self) -> Tensor:
        return take(self._ordered, true_positions(self._is_start))

    def counts(self) -> Tensor:
        bounds = concat([true_positions(self._is_start), shape(self._ordered)])
        return bounds[1:] - bounds[:-1]

    def inverse(self) -> Tensor:
        runs = self._is_start.cumsum() - 1
        return index_copy(runs, self._order, 0, runs).reshape(self._x.shape)


@composite()
def unique_values(x: Tensor, /) -> Tensor:
    """Return the distinct values in ascending order. Each NaN is distinct."""
    return _Runs(x, needs_order=False).values()


@composite()
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """Return the distinct `values`, and their `counts`.

    >>> [part.tolist() for part in ol.unique_counts(ol.asarray([5, 2, 5]))]
    [[2, 5], [1, 2]]
    """
    runs = _Runs(x, needs_order=False)
    return UniqueCounts(runs.values(), runs.counts())


@composite()
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """Return the distinct `values`, and the `inverse_indices` at which they give `x` again."""
    runs = _Runs(x)
    return UniqueInverse(runs.values(), runs.inverse())


@composite()
def unique_all(x: Tensor, /) -> UniqueAll:
    """As `unique_inverse` and `unique_counts`, with the first `indices` in the flattened `x`."""
    runs = _Runs(x)
    indices = runs.indices()
    return UniqueAll(take(x, indices), indices, runs.inverse(), runs.counts())


@composite()
def isin(x: Operand, test_x: Operand, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x` equals one of `test_x`, or with `invert`, none."""
    if not is_tensor(x) and not is_tensor(test_x):
        raise TypeError("isin: x or test_x must be a Tensor, got two scalars")
    if not is_tensor(x) or not is_tensor(test_x):
        matches: Tensor = x == test_x  # type: ignore[assignment]
        found = matches if is_tensor(x) else matches.any()
    elif _can_look_up(x, test_x):  # type: ignore[arg-type]
        found = _looked_up(x.detach(), test_x.detach().flatten())  # type: ignore[union-attr]
    else:
        found = _shares_a_run(x, test_x)  # type: ignore[arg-type]
    return ~found if invert else found


def _can_look_up(x: Tensor, others: Tensor) -> bool:
    is_real = "complex" not in (x.dtype.kind, others.dtype.kind)
    return is_real and is_at_hand(x) and is_at_hand(others) and others.size > 0


def _looked_up(x: Tensor, others: Tensor) -> Tensor:
    """By comparing with each of a few, in a table of nearby integers, or else by binary search."""
    if others.size <= _FEW_VALUES:
        return reduce(operator.or_, (x == item for item in others))
    if all(
        item.dtype.kind in ("int", "uint") and item.dtype is not dtypes.uint64
        for item in (x, others)
    ):
        low, high = int(others.min()) - 1, int(others.max()) + 1
        if high - low <= 8 * (x.size + others.size) and max(-low, high) < 2**62:
            x, others = (item.astype(dtypes.int64, copy=False) for item in (x, others))
            table = zeros(high - low + 1, dtypes.bool_)
            table[others - low] = True
            return take(table, x.clip(low, high) - low)
    ordered = others.sort()
    return take(ordered, searchsorted(ordered[:-1], x)) == x


def _shares_a_run(x: Tensor, others: Tensor) -> Tensor:
    flat = x.flatten()
    runs = _Runs(concat([flat, others], None)).inverse()
    cut = flat.shape[0]
    counts = index_add(zeros_like(runs), runs[cut:], 0, ones_like(runs[cut:]))
    return (take(counts, runs[:cut]) > 0).reshape(x.shape)
