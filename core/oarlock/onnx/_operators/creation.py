"""Operators that make tensors from settings, or at random."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import oarlock as ol
from oarlock._base.dtypes import DType
from oarlock._native import Tensor
from oarlock._ops.creation import random
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.nn import functional as F
from oarlock.onnx._dtypes import DTYPES, ELEMENT_TYPES
from oarlock.onnx._lengths import ceiling_quotient
from oarlock.onnx._operators.common import along, axis_of, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import ElementType, Fixed, Number, Numbers, Setting, Untouched, number


@built_in("ConstantOfShape")
def constant_of_shape(shape: Numbers, *, value: Tensor | None = None) -> Tensor:
    return ol.zeros(shape) if value is None else ol.full(shape, ol.reshape(value, []))


@built_in("Range")
def range_(
    start: Setting, limit: Setting, delta: Setting, *, stash_type: ElementType = 1
) -> Tensor:
    dtype, (first, end, step) = start.dtype, map(number, (start, limit, delta))
    if dtype.kind == "float":
        wide = DTYPES[stash_type] if dtype.itemsize < 4 else dtype
        return in_dtype(ol.arange(first, end, step, wide), dtype)
    counting = ol.arange(ceiling_quotient(end - first, step), dtype=ol.int64)
    return in_dtype(counting * step + first, dtype)


@built_in("EyeLike")
def eye_like(x: Untouched, *, dtype: ElementType = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return ol.eye(rows, columns, DTYPES.get(dtype, x.dtype), k=k)


@built_in("OneHot")
def one_hot(indices: Tensor, depth: Number, values: Fixed, *, axis: int = -1) -> Tensor:
    axis, count = axis_of(indices, axis, added=1), math.trunc(depth)
    wanted = ol.expand_dims(in_dtype(indices, ol.int64), axis)
    classes = along(ol.arange(count), axis, wanted.ndim)
    return ol.where(ol.where(wanted < 0, wanted + count, wanted) == classes, values[1], values[0])


def _drawn(op: Any, shape: Sequence[int], dtype: DType, seed: float | None) -> Tensor:
    """With a seed, each run draws the same numbers. Without, they come from `oarlock.seed`'s."""
    if seed is None:
        return op(*random.next_draw(), shape, dtype)
    key = int(np.float64(seed).view(np.int64))
    return op(ol.full((), key), ol.full((), 0), shape, dtype)


@built_in("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: ElementType = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(random._randn, shape, DTYPES[dtype], seed) * scale + mean


@built_in("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: ElementType = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(random._rand, shape, DTYPES[dtype], seed) * (high - low) + low


@built_in("RandomNormalLike")
def random_normal_like(
    x: Untouched,
    *,
    dtype: ElementType = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    dtype = dtype or ELEMENT_TYPES[x.dtype]
    return random_normal(shape=x.shape, dtype=dtype, mean=mean, scale=scale, seed=seed)


@built_in("RandomUniformLike")
def random_uniform_like(
    x: Untouched,
    *,
    dtype: ElementType = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    dtype = dtype or ELEMENT_TYPES[x.dtype]
    return random_uniform(shape=x.shape, dtype=dtype, low=low, high=high, seed=seed)


@built_in("Bernoulli")
def bernoulli(x: Tensor, *, dtype: ElementType = 0, seed: float | None = None) -> Tensor:
    return in_dtype(random_uniform(shape=x.shape, seed=seed) < x, dtype or x.dtype)


@built_in("Multinomial")
def multinomial(
    x: Tensor, *, dtype: ElementType = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    batch, _ = x.shape
    ends = ol.cumsum(F.softmax(at_least_float32(x)), 1)[:, None]
    draws = random_uniform(shape=[batch, sample_size, 1], seed=seed) * ends[..., -1:]
    return in_dtype(ol.sum(ends[..., :-1] <= draws, -1), dtype)


@built_in("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Number | None = None,
    training_mode: Number | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training_mode is None or training_mode is False:
        return x, ol.broadcast_to(ol.full((), True), x.shape)
    share = (0.5 if ratio is None else ratio) * training_mode
    is_kept = random_uniform(shape=x.shape, seed=seed) >= share
    return ol.where(is_kept, x / (1 - share), 0), is_kept


@built_in("Dropout")
def dropout_in_inference(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    """Before opset 12 it had no mode for training."""
    return dropout(x)
