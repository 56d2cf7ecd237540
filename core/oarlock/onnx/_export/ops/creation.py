"""Tensors that are made from a shape."""

from collections.abc import Sequence
from typing import Any

from oarlock._base.dtypes import DType, float32, float64, int64
from oarlock.onnx._dtypes import ELEMENT_TYPES
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    constant,
    expanded,
    node,
    op,
    positions,
    scalar,
    unsqueezed,
    where,
)

DRAWN = "drawn from the random stream"  # The name of a wire that stands for a seed or a draw.
_HALF_DIGITS = {"float16": 11, "bfloat16": 8}


@rule("full", "moves")
def _full(fill_value: Wire, *, shape: Sequence[Number], dtype: DType) -> Wire:
    return expanded(fill_value.to(dtype), shape)


@rule("empty")
def zeros(*, shape: Sequence[Number], dtype: DType) -> Wire:
    return expanded(constant(0, dtype), shape)


@rule("eye")
def _eye(*, n_rows: Number, n_cols: Number | None, dtype: DType, k: int) -> Wire:
    columns = positions(n_rows if n_cols is None else n_cols)
    return (columns - unsqueezed(positions(n_rows), [1])).equals(k)


@rule("arange")
def arange(*, start: Any, step: Any, num: Number, dtype: DType) -> Wire:
    result = positions(num).to(float64 if dtype.kind == "float" else int64)
    result = result if step == 1 else result * scalar(step, result.dtype)
    return result if start == 0 else result + scalar(start, result.dtype)


@rule("linspace")
def _linspace(*, start: Any, stop: Any, num: Number, dtype: DType, endpoint: bool) -> Wire:
    first, last = scalar(start, float64), scalar(stop, float64)
    steps = op("Max", scalar(num, float64) - int(endpoint), 1)
    counts = positions(num).to(float64)
    return where(counts.equals(steps), last, first + counts * ((last - first) / steps))


def _drawn(operator: str, draw: Wire, shape: Sequence[Number], dtype: DType) -> Wire:
    """The runtime has a stream of its own, so only the distribution carries over."""
    if not draw.name.startswith(DRAWN):
        raise Unsupported("from a given seed")
    dtype = dtype if dtype is float64 else float32
    like = zeros(shape=shape, dtype=dtype)
    (name,) = node(operator, [like], key=draw.name, dtype=ELEMENT_TYPES[dtype])
    return Wire(name, dtype)


@rule("randn")
def _randn(seed: Wire, draw: Wire, *, shape: Sequence[Number], dtype: DType) -> Wire:
    return _drawn("RandomNormalLike", draw, shape, dtype)


@rule("rand")
def _rand(seed: Wire, draw: Wire, *, shape: Sequence[Number], dtype: DType) -> Wire:
    result = _drawn("RandomUniformLike", draw, shape, dtype)
    if dtype.name not in _HALF_DIGITS:
        return result
    steps = 1 << _HALF_DIGITS[dtype.name]  # Rounding could give 1.
    return op("Floor", result * steps) / steps


@rule("randint")
def _randint(
    seed: Wire, draw: Wire, *, low: int, span: int, shape: Sequence[Number], dtype: DType
) -> Wire:
    if not 0 < span <= 2**32:
        raise Unsupported("over more than 2**32 values")
    return (_drawn("RandomUniformLike", draw, shape, float64) * span).to(int64) + low
