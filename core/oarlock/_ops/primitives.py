"""The ops that a device needs kernels for, and how they give others.

These decompositions apply on devices alone. On the host, a fallback is quicker than any of them.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

from oarlock._base.dtypes import DType, DTypeKind, bool_, float32, float64, int64
from oarlock._declare.catalog import DEVICE_DECOMPOSITIONS, OnDevices
from oarlock._declare.samples import Shape
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, empty
from oarlock._ops.creation.random import _rand
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.reductions import statistics

# With the dtypes that a model in float32 needs.
PRIMITIVES: dict[str, tuple[DType, ...]] = {
    **dict.fromkeys("astype clone where".split(), (bool_, int64, float32)),
    **dict.fromkeys("add arange equal less max multiply sum take".split(), (int64, float32)),
    **dict.fromkeys("cos divide erf exp index_add log matmul pow rand".split(), (float32,)),
    **dict.fromkeys("sin sqrt tanh".split(), (float32,)),
}


def _negative(x: Tensor) -> Tensor:
    return x * (2 ** (8 * x.dtype.itemsize) - 1 if x.dtype.kind == "uint" else -1)


def _abs(x: Tensor) -> Tensor:
    return (x < 0).where(-x, x + 0)  # Adding 0 makes -0.0 positive.


def _sign(x: Tensor) -> Tensor:
    at_most_zero = x if x.dtype.kind == "uint" else (x < 0).where(-1, x + 0)
    return (x > 0).where(1, at_most_zero)


def _round(x: Tensor) -> Tensor:
    """From this power of two upwards, every number is whole. So adding it rounds, ties to even."""
    whole = 2.0 ** (52 if x.dtype is float64 else 23)
    size = x.abs()
    rounded = (size + whole) - whole
    return ((size < whole) & (x != 0)).where((x < 0).where(-rounded, rounded), x)


def _floor(x: Tensor) -> Tensor:
    rounded = _round(x)
    return (x < rounded).where(rounded - 1, rounded)


def _ceil(x: Tensor) -> Tensor:
    return -_floor(-x)


def _reversed_order(x: Tensor) -> Tensor:
    """Its own inverse, which no value overflows."""
    if x.dtype.kind == "bool":
        return ~x
    return -x if x.dtype.kind == "float" else -x - 1


def _log1p(x: Tensor) -> Tensor:
    """The ratio undoes the rounding of `1 + x`."""
    total = 1 + x
    return ((total == 1) | (x == math.inf)).where(x, total.log() * (x / (total - 1)))


def _expm1(x: Tensor) -> Tensor:
    return (1 + x == 1).where(x, (x / 2).tanh() * (x.exp() + 1))


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = (x == y).where(0, (x - y).abs())  # Equal infinities would give NaN.
    return x.maximum(y) + _log1p((-gap).exp())


def _count(x: Tensor, axis: Sequence[int], keepdims: bool) -> Tensor:
    return statistics.sum(x.astype(int64), axis, keepdims=keepdims)


def _argmax(x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
    wins = (x == statistics.max(x, axis, keepdims=True)) | (x != x)
    positions = arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return statistics.min(wins.where(positions, x.shape[axis]), axis, keepdims=keepdims)


def _concat(arrays: Sequence[Tensor], *, axis: int) -> Tensor:
    shape = list(arrays[0].shape)
    shape[axis] = sum(item.shape[axis] for item in arrays)
    result, start = empty(shape, arrays[0].dtype), 0
    for item in arrays:
        result[(*[slice(None)] * axis, slice(start, start + item.shape[axis]))] = item
        start += item.shape[axis]
    return result


def _eye(*, n_rows: int, n_cols: int | None, dtype: DType, k: int) -> Tensor:
    columns = arange(n_rows if n_cols is None else n_cols)
    return (columns - arange(n_rows)[:, None] == k).astype(dtype)


def _randn(seed: Tensor, draw: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    count = math.prod(shape)
    pairs = _rand(seed, draw, ((count + 1) // 2, 2), float64 if dtype is float64 else float32)
    radius, angle = (-2 * (1 - pairs[:, :1]).log()).sqrt(), 2 * math.pi * pairs[:, 1:]
    result = radius * _concat([angle.cos(), angle.sin()], axis=1)
    return result.flatten()[:count].reshape(shape).astype(dtype)


_ANY: Sequence[DTypeKind] = get_args(DTypeKind)
_BOOL: Sequence[DTypeKind] = ["bool"]
_FLOAT: Sequence[DTypeKind] = ["float"]
_REAL: Sequence[DTypeKind] = ["int", "uint", "float"]
_ORDERED: Sequence[DTypeKind] = ["bool", *_REAL]


def _full(fill_value: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    return fill_value.broadcast_to(shape).clone()


def _sum(x: Tensor, *, axis: Sequence[int], dtype: DType, keepdims: bool) -> Tensor:
    return _count(x, axis, keepdims).astype(dtype, copy=False)


def _min(x: Tensor, **attributes: Any) -> Tensor:
    return _reversed_order(_reversed_order(x).max(**attributes))


DEVICE_DECOMPOSITIONS |= {
    "full": OnDevices(_ANY, _full),
    "eye": OnDevices(_ANY, _eye),
    "randn": OnDevices(_FLOAT, _randn),
    "concat": OnDevices(_ANY, _concat),
    "negative": OnDevices(_REAL, _negative),
    "subtract": OnDevices(_REAL, lambda x, y: x + -y),
    "abs": OnDevices(_REAL, _abs),
    "sign": OnDevices(_REAL, _sign),
    "round": OnDevices(_FLOAT, in_float32(_round)),
    "floor": OnDevices(_FLOAT, in_float32(_floor)),
    "ceil": OnDevices(_FLOAT, in_float32(_ceil)),
    "trunc": OnDevices(_FLOAT, in_float32(lambda x: (x < 0).where(_ceil(x), _floor(x)))),
    "maximum": OnDevices(_ORDERED, lambda x, y: ((x > y) | (x != x)).where(x, y)),
    "minimum": OnDevices(_ORDERED, lambda x, y: ((x < y) | (x != x)).where(x, y)),
    "relu": OnDevices(_REAL, lambda x: (x < 0).where(0, x)),
    "log1p": OnDevices(_FLOAT, in_float32(_log1p)),
    "expm1": OnDevices(_FLOAT, in_float32(_expm1)),
    "logaddexp": OnDevices(_FLOAT, in_float32(_logaddexp)),
    "not_equal": OnDevices(_ANY, lambda x, y: ~(x == y)),
    "greater": OnDevices(_ORDERED, lambda x, y: y < x),
    "less_equal": OnDevices(_ORDERED, lambda x, y: (x < y) | (x == y)),
    "greater_equal": OnDevices(_ORDERED, lambda x, y: (y < x) | (x == y)),
    "isnan": OnDevices(_FLOAT, lambda x: x != x),
    "isinf": OnDevices(_FLOAT, lambda x: (x == math.inf) | (x == -math.inf)),
    "isfinite": OnDevices(_FLOAT, lambda x: x * 0 == 0),
    **dict.fromkeys(
        ["logical_not", "bitwise_invert"], OnDevices(_BOOL, lambda x: x.where(False, True))
    ),
    **dict.fromkeys(
        ["logical_and", "bitwise_and", "multiply"], OnDevices(_BOOL, lambda x, y: x.where(y, False))
    ),
    **dict.fromkeys(
        ["logical_or", "bitwise_or", "add"], OnDevices(_BOOL, lambda x, y: x.where(True, y))
    ),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], OnDevices(_BOOL, lambda x, y: x.where(~y, y))),
    "equal": OnDevices(_BOOL, lambda x, y: x.where(y, ~y)),
    "sum": OnDevices(_BOOL, _sum),
    "any": OnDevices(_BOOL, lambda x, *, axis, keepdims: _count(x, axis, keepdims) > 0),
    "all": OnDevices(_BOOL, lambda x, *, axis, keepdims: _count(~x, axis, keepdims) == 0),
    "min": OnDevices(_ORDERED, _min),
    "argmax": OnDevices(_ORDERED, _argmax),
    "argmin": OnDevices(
        _ORDERED, lambda x, **attributes: _argmax(_reversed_order(x), **attributes)
    ),
}
