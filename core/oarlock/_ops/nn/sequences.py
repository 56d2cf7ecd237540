"""Sequences of several lengths: padded, or cut from the rows of a tensor by offsets."""

import math
from numbers import Integral
from typing import Any

from oarlock._base.dtypes import DTypeLike, int64
from oarlock._base.messages import unknown_name
from oarlock._declare.catalog import composite
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.shape.queries import is_tensor

_POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last")


@composite(method=False)
def sequence_mask(x: Tensor, maxlen: object = None, dtype: DTypeLike = "int64") -> Tensor:
    """Return a new last axis of `maxlen`, whose first `x` elements are 1 and the others 0.

    `maxlen` is an int or a tensor of one, and by default the largest of `x`.
    """
    count: Any = maxlen
    if count is None:
        count = concat([x.flatten(), zeros(1, x.dtype)]).max().astype(int64)
    if is_tensor(count) and count.dtype.kind in ("int", "uint"):
        count = count.reshape(())
    elif isinstance(count, bool) or not isinstance(count, int | Integral):
        raise TypeError(f"sequence_mask: maxlen must be an int or a tensor of one, got {count!r}")
    elif type(count) is int and count < 0:
        raise ValueError(f"sequence_mask: maxlen must not be negative, got {count}")
    return (arange(count) < x[..., None]).astype(dtype, copy=False)


def checked_pool_type(x: Tensor, pool_type: object) -> str:
    name = str(pool_type).lower()
    if name not in _POOL_TYPES:
        raise ValueError("sequence_pool: " + unknown_name("pool_type", pool_type, _POOL_TYPES))
    if x.dtype.kind != "float" or x.ndim == 0:
        raise TypeError(
            f"sequence_pool: x must be floats with rows, got {x.dtype.name} of shape {x.shape}"
        )
    return name


@composite(method=False, aliases={"x": "input"})
def sequence_pool(x: Tensor, pool_type: object = "average", pad_value: float = 0.0) -> Tensor:
    """Reduce each innermost sequence of `x` to one row. The result keeps any outer offsets.

    pool_type: "sum", "average", "sqrt" (the sum over the root of the length), "max", "first" or
        "last". An empty sequence gives `pad_value`.
    """
    name = checked_pool_type(x, pool_type)
    if not x._lod:
        raise ValueError("sequence_pool: x must have sequence offsets; give it some with set_lod")
    offsets = asarray(x._lod[-1], int64)
    starts, ends = offsets[:-1], offsets[1:]
    lengths = (ends - starts).reshape(len(starts), *[1] * (x.ndim - 1))
    pooled = zeros((len(starts), *x.shape[1:]), x.dtype)
    if len(x) > 0 and name in ("sum", "average", "sqrt"):
        owners = [
            index for index, size in enumerate(lengths.flatten().tolist()) for _ in range(size)
        ]
        pooled = at_least_float32(pooled).index_add(owners, 0, x)
        divisor = lengths.maximum(1).astype(pooled.dtype)
        pooled = (
            pooled if name == "sum" else pooled / (divisor if name == "average" else divisor.sqrt())
        )
    elif len(x) > 0 and name == "max":
        positions = starts[:, None] + arange(lengths.max().item())
        is_inside = (positions < ends[:, None]).reshape(*positions.shape, *lengths.shape[1:])
        pooled = is_inside.where(x.take(positions.minimum(len(x) - 1), 0), -math.inf).max(1)
    elif len(x) > 0:
        pooled = x.take((starts if name == "first" else ends - 1).clip(0, len(x) - 1), 0)
    result = (lengths > 0).where(pooled.astype(x.dtype, copy=False), pad_value)
    result._lod = x._lod[:-1] or None
    return result
