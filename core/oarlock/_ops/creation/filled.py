"""Ops that make a tensor from a shape. The dtype is float32 unless said otherwise."""

import math
from collections.abc import Iterable
from typing import Any

from oarlock._base.dtypes import DTypeLike, as_dtype, as_int64, require_in_range
from oarlock._base.places import PlaceLike, held_as
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Ints, Number, Operand
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._native import Tensor

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def _shape_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(shape, dtype=make.dtype)


def _full_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(shape, make.scalar(), dtype=make.dtype)
    yield call(shape, make(()))


@op(
    rules.ANY,
    "given_shape",
    _full_samples,
    gradient=lambda grad, fill_value_place: grad.sum().to(fill_value_place),
)
def full(
    shape: Ints,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return a tensor of one value, whose kind gives the dtype: `full([2], 1)` is int64."""


@op(rules.ANY, "uninitialised", _shape_samples)
def empty(
    shape: Ints, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """Return a tensor whose contents are unspecified."""


@op(
    rules.ANY,
    "given_shape",
    _shape_samples,
    decomposition=lambda *, shape, dtype: full(shape, 0, dtype),
)
def zeros(
    shape: Ints, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """Return a tensor of zeros."""


@op(
    rules.ANY,
    "given_shape",
    _shape_samples,
    decomposition=lambda *, shape, dtype: full(shape, 1, dtype),
)
def ones(shape: Ints, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None) -> Tensor:
    """Return a tensor of ones."""


@composite(method=False)
def empty_like(
    x: Tensor, /, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """As `empty`, with the shape of `x` and by default its dtype."""
    return empty(x.shape, x.dtype if dtype is None else dtype, device=device)


@composite(method=False)
def zeros_like(
    x: Tensor, /, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """As `zeros`, with the shape of `x` and by default its dtype."""
    return zeros(x.shape, x.dtype if dtype is None else dtype, device=device)


@composite(method=False)
def ones_like(
    x: Tensor, /, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """As `ones`, with the shape of `x` and by default its dtype."""
    return ones(x.shape, x.dtype if dtype is None else dtype, device=device)


@composite(method=False)
def full_like(
    x: Tensor,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """As `full`, with the shape of `x` and by default its dtype."""
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def _eye_shape(*, n_rows: int, n_cols: int | None, **_: object) -> Shape:
    return n_rows, n_rows if n_cols is None else n_cols


def _eye_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) == 2:
        yield from (call(*shape, dtype=make.dtype, k=k) for k in (0, 1, -2, 2**62))
        yield call(shape[0] % 100, dtype=make.dtype)


@op(rules.ANY, _eye_shape, _eye_samples, run_time=["n_rows", "n_cols"])
def _eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    dtype: DTypeLike | None = None,
    *,
    k: int = 0,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return a matrix of zeros with ones on the diagonal `k`, which fits in int64."""


@composite(aliases={"n_rows": "num_rows", "n_cols": "num_columns"})
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    dtype: DTypeLike | None = None,
    *,
    k: object = 0,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return a matrix of zeros with ones on the diagonal `k` places above the main one.

    `k` may be any int.
    """
    diagonal: Any = 2**62 if type(k) is int and abs(k) > 2**62 else k  # Past every matrix.
    return _eye(n_rows, n_cols, dtype, k=diagonal, device=device)


def _arange_shape(*, start: Number, step: Number, num: int, dtype: DTypeLike) -> Shape:
    if as_dtype(dtype).kind != "float" and not (isinstance(start, int) and isinstance(step, int)):
        raise TypeError(f"arange: start and step must be ints for integers, got {start} and {step}")
    return (num,)


def _arange_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    num = math.prod(shape)
    yield call(0, 1, num, make.dtype)
    yield call(100, -3, num % 30, make.dtype)
    if make.dtype.kind == "float":
        yield call(-1.5, 0.1, num, make.dtype)


@op(
    rules.REAL,
    _arange_shape,
    _arange_samples,
    run_time=["num"],
    accuracy=accuracy.rounded_beside(lambda start: abs(start)),
)
def _arange(
    start: Number, step: Number, num: int, dtype: DTypeLike, *, device: PlaceLike | None = None
) -> Tensor:
    """Return `start + i * step` for each `i` below `num`.

    Floats are computed in float64. For integer dtypes both are ints, and the arithmetic wraps.
    """


@composite(aliases={"stop": "end"})
def arange(
    start: float = 0,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Return the values from `start` up to but not including `stop`, `step` apart.

    `arange(n)` counts from 0. The dtype is int64 if all three are ints.
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (item.item() if hasattr(item, "item") else item for item in given)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise ValueError(f"arange: the bounds must be finite and step must not be 0, got {given}")
    is_exact = all(isinstance(item, int) for item in (start, stop, step))
    num = max(0, -int((start - stop) // step) if is_exact else math.ceil((stop - start) / step))
    dtype = as_dtype((int if is_exact else float) if dtype is None else dtype, "arange")
    dtype = held_as(dtype, device)
    if dtype.kind not in ("int", "uint"):
        return _arange(float(start), float(step), num, dtype, device=device)
    if start != int(start) or step != int(step):
        raise ValueError(f"arange: start and step must be whole for {dtype.name}, got {given}")
    start, step = int(start), int(step)
    if num > 0:
        require_in_range("arange", dtype, start, start + (num - 1) * step)
    return _arange(as_int64(start), as_int64(step), num, dtype, device=device)


def _linspace_shape(*, num: int, **_: object) -> Shape:
    return (num,)


def _linspace_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for endpoint in (True, False):
        yield call(-2.5, 7, math.prod(shape), make.dtype, endpoint=endpoint)


@op(
    rules.FLOAT,
    _linspace_shape,
    _linspace_samples,
    run_time=["num"],
    accuracy=accuracy.rounded_beside(lambda start: abs(start)),
)
def _linspace(
    start: float,
    stop: float,
    /,
    num: int,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Return `num` evenly spaced real values from `start` to `stop`, which `endpoint` includes."""


@composite(method=False)
def linspace(
    start: object,
    stop: object,
    /,
    num: int,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, which `endpoint` includes.

    The dtype is complex64 if either is complex.
    """
    ends: list[Any] = [item.item() if hasattr(item, "item") else item for item in (start, stop)]
    is_complex = any(isinstance(item, complex) for item in ends)
    dtype = as_dtype((complex if is_complex else float) if dtype is None else dtype, "linspace")
    if dtype.kind != "complex" or not all(isinstance(item, int | float | complex) for item in ends):
        return _linspace(ends[0], ends[1], num, dtype, device=device, endpoint=endpoint)
    real, imag = (
        _linspace(first, last, num, "float64", device=device, endpoint=endpoint)
        for first, last in ([item.real for item in ends], [item.imag for item in ends])
    )
    return (real + imag * 1j).astype(dtype, copy=False)
