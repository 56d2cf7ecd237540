"""Gathering and scattering, and the ops whose elements follow from their positions."""

import math
from typing import Any

import numpy as np

from oarlock import DType, Tensor
from oarlock.plugin import Backend
from oarlock_opencl.device import TYPES, open_device, run, vectors_in
from oarlock_opencl.formulas import NUMBERS

# Integers are added without their sign, which makes them wrap.
_SUMMED_AS = {"int64": "ulong", "float32": "float"}


def take(x: Tensor, indices: Tensor, *, axis: int, out: Tensor) -> None:
    inner = math.prod(x.shape[axis + 1 :])
    sizes = [x.shape[axis], indices.size, inner, vectors := vectors_in(inner)]
    items, kind = out.size // inner * vectors, TYPES[x.dtype.name]
    run("indexing.take", items, [x, indices, out], sizes, checks_indices=True, T=kind)


def index_add(x: Tensor, index: Tensor, value: Tensor, *, axis: int, out: Tensor) -> None:
    out[...] = x
    inner = math.prod(x.shape[axis + 1 :])
    sizes = [x.shape[axis], index.size, inner, vectors := vectors_in(inner)]
    items, kind = math.prod(x.shape[:axis]) * vectors, _SUMMED_AS[x.dtype.name]
    run("indexing.index_add", items, [value, index, out], sizes, checks_indices=True, T=kind)


def arange(*, start: float, step: float, num: int, dtype: DType, out: Tensor) -> None:
    """The host counts, since floats need double precision, which a device may lack."""
    values = (start + np.arange(num) * step).astype(dtype.name)
    open_device(out.place.index).upload(out.data_ptr(), values.tobytes())


def rand(seed: Any, draw: Any, *, shape: tuple[int, ...], dtype: DType, out: Tensor) -> None:
    run("random.uniform", -(-out.size // 4), [out], [out.size, int(seed), int(draw)])


def add_kernels(backend: Backend) -> None:
    backend.kernel("take", dtypes=["bool", *NUMBERS])(take)
    backend.kernel("index_add", dtypes=NUMBERS)(index_add)
    backend.kernel("arange", dtypes=NUMBERS)(arange)
    backend.kernel("rand", dtypes="float32", host_scalars=True)(rand)
