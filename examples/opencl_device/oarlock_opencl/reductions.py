"""Reductions, and the ops that normalise rows."""

import itertools
import math
from typing import Any

import numpy as np

import oarlock as ol
from oarlock import DType, Tensor
from oarlock.plugin import Backend, TensorSpec
from oarlock_opencl.device import TYPES, WIDTH, run, vectors_in
from oarlock_opencl.formulas import NUMBERS

# The most terms that one lane adds up. A longer sum would lose digits.
_BLOCK = 256
_LOWEST = {"float": "-INFINITY", "long": "LONG_MIN"}


def _reduce(x: Tensor, axes: tuple[int, ...], out: Tensor, **macros: str) -> None:
    """Take one run of neighbouring axes at a time, and that in blocks, until one block is left."""
    groups = itertools.groupby(enumerate(x.shape), lambda pair: pair[0] in axes)
    runs = [(is_reduced, math.prod(n for _, n in group)) for is_reduced, group in groups]
    inner = 1
    if x.size == out.size:
        out[...] = x.reshape(out.shape)
    for is_reduced, length in reversed(runs):
        while is_reduced and length > 1:
            block = _BLOCK * (WIDTH if inner == 1 else 1)
            blocks, vectors = -(-length // block), vectors_in(inner)
            size = x.size // length * blocks
            result = out if size == out.size else ol.empty([size], x.dtype)
            sizes = [length, inner, blocks, block, vectors]
            options: dict[str, Any] = {"T": TYPES[x.dtype.name], **macros}
            run("reduce.reduce", size // inner * vectors, [x, result], sizes, **options)
            x, length = result, blocks
        inner *= length


def total(x: Tensor, *, axis: tuple[int, ...], dtype: DType, keepdims: bool, out: Tensor) -> None:
    if x.size == 0:
        out[...] = 0
    else:
        _reduce(x, axis, out, COMBINE="PLUS", START="0")


def largest(x: Tensor, *, axis: tuple[int, ...], keepdims: bool, out: Tensor) -> None:
    _reduce(x, axis, out, COMBINE="LARGER", START=_LOWEST[TYPES[x.dtype.name]])


def _too_long(length: int) -> str | None:
    return "its rows are too long for one work-item" if length > _BLOCK * WIDTH else None


def softmax(x: Tensor, *, axis: int, out: Tensor) -> None:
    run("rows.softmax", x.size // x.shape[-1], [x, out], [x.shape[-1]])


def _declines_softmax(x: TensorSpec, *, axis: int) -> str | None:
    return _too_long(x.shape[-1]) if axis == len(x.shape) - 1 else "it takes the last axis"


def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    normalized_shape: tuple[int, ...],
    epsilon: float,
    out: Tensor,
) -> None:
    length = math.prod(normalized_shape)
    run("rows.layer_norm", x.size // length, [x, weight, bias, out], [length], np.float32(epsilon))


def _declines_norm(*_: Any, normalized_shape: tuple[int, ...], epsilon: float) -> str | None:
    return _too_long(math.prod(normalized_shape))


def add_kernels(backend: Backend) -> None:
    backend.kernel("sum", dtypes=NUMBERS)(total)
    backend.kernel("max", dtypes=NUMBERS)(largest)
    backend.kernel("softmax", dtypes="float32", decline=_declines_softmax)(softmax)
    backend.kernel("layer_norm", dtypes="float32", decline=_declines_norm)(layer_norm)
