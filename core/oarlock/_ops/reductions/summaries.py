"""Sums and comparisons of whole tensors, composed of other ops."""

import math
from functools import reduce
from typing import Any

from oarlock._base.dtypes import float32
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Axes, Operand
from oarlock._declare.shapes import checked_axes, is_known_as, is_open, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.elementwise.arithmetic import add
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.reductions import statistics
from oarlock._ops.shape.lengths import are_same, replaced, with_shape
from oarlock._ops.shape.queries import is_tensor
from oarlock._ops.shape.views import squeeze

__all__ = ["add_n", "allclose", "equal_all", "logsumexp"]


@composite(aliases={"x": "input", "axis": "dim"})
def logsumexp(x: Tensor, /, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Return `log(sum(exp(x)))` over some axes, by default all, with no overflow on the way.

    >>> ol.logsumexp(ol.asarray([1000.0, -ol.inf])).item()
    1000.0
    """
    if x.dtype.kind == "complex":
        raise TypeError(f"logsumexp: x must be real, got {x.dtype.name}")
    if x.ndim == 0 and axis is not None and axis != ():
        return logsumexp(x[None], axis)
    axes = checked_axes("logsumexp", range(x.ndim) if axis is None or axis == [] else axis, x.ndim)
    wide = at_least_float32(x)
    padded = wide.detach()
    for item in axes:  # `max` needs an element.
        if is_open(x.shape[item]) or is_known_as(x.shape[item], 0):
            floor = full(replaced(padded.shape, item, 1), -math.inf, wide.dtype)
            padded = concat([padded, floor], item)
    top = statistics.max(padded, tuple(axes), keepdims=True)
    shift = top.isfinite().where(top, 0)
    result = statistics.sum((wide - shift).exp(), tuple(axes), keepdims=True).log() + shift
    result = result if keepdims else squeeze(result, tuple(axes))
    return result.astype(x.dtype if x.dtype.kind == "float" else float32, copy=False)


@composite()
def add_n(inputs: object) -> Tensor:
    """Return the sum of a list of tensors of one shape, or a copy of one tensor."""
    items: Any = [inputs] if is_tensor(inputs) else inputs
    if not isinstance(items, list | tuple) or not all(map(is_tensor, items)):
        raise TypeError(f"add_n: inputs must be a tensor or a list of them, got {inputs!r}")
    if not items:
        raise ValueError("add_n: inputs must hold at least one tensor, got none")
    terms = [with_shape("add_n", "each of inputs", item, items[0].shape) for item in items]
    return reduce(add, terms) if len(terms) > 1 else terms[0].clone()


@composite(aliases={"x": "input", "y": "other"})
def allclose(
    x: Tensor, y: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return whether `isclose` holds everywhere, as a 0-D tensor."""
    return x.isclose(y, rtol, atol, equal_nan).all()


@composite()
def equal_all(x: Tensor, y: Tensor, /) -> Tensor:
    """Return whether two tensors have the same shape and elements, as a 0-D tensor."""
    if not may_equal(x.shape, y.shape):
        return full((), False)
    if all(map(are_same, x.shape, y.shape)):
        return (x == y).all()
    is_alike = full((), True)
    for first, second in zip(x.shape, y.shape, strict=True):
        is_alike = is_alike & (first - second == 0)
    corners = x[tuple(map(slice, y.shape))], y[tuple(map(slice, x.shape))]
    return is_alike & (corners[0] == corners[1]).all()
