"""Functions that oarlock has too, with other results or other arguments."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

import oarlock as ol
from oarlock import Tensor
from oarlock._base.arguments import require_choice
from oarlock._declare.shapes import is_known_as
from oarlock._ops.shape.lengths import as_axis, as_lengths, replaced
from oarlock.paddle._arguments import Function, not_provided, widened

__all__ = """add all any arange argmax argmin assign atan2 bitwise_left_shift bitwise_right_shift
count_nonzero cumprod divide eye floor_divide floor_mod full grad index_add isin logsumexp max mean
meshgrid min mod multiply nonzero norm pow prod remainder round scale searchsorted squeeze std
subtract sum take take_along_axis uniform unsqueeze unstack var""".split()


where: Callable[..., Tensor] = ol.where  # With three operands it gives no tuple.


def every_if_none(axis: Any) -> Any:
    return None if type(axis) is tuple and not axis else axis


def _reduction(function: Function) -> Function:
    def reduce(x: Tensor, axis: Any = None, keepdim: bool = False, name: object = None) -> Any:
        return function(x, every_if_none(axis), keepdim)

    reduce.__name__, reduce.__doc__ = function.__name__, function.__doc__
    return reduce


all, any, max, min = map(_reduction, (ol.all, ol.any, ol.max, ol.min))
count_nonzero, logsumexp = map(_reduction, (ol.count_nonzero, ol.logsumexp))


def _as_given(result: Tensor, x: Tensor, dtype: Any) -> Tensor:
    """Undo the widening of integers, unless a dtype was asked for."""
    is_widened = dtype is None and result.dtype is not x.dtype and x.dtype.kind != "float"
    return ol.astype(result, x.dtype) if is_widened else result


def sum(
    x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: object = None
) -> Tensor:
    total = ol.sum(x, every_if_none(axis), dtype, keepdim)
    return total if x.dtype in (ol.bool, ol.int32) else _as_given(total, x, dtype)


def prod(
    x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None, name: object = None
) -> Tensor:
    return _as_given(ol.prod(x, every_if_none(axis), keepdim, dtype), x, dtype)


def cumprod(x: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return _as_given(ol.cumprod(x, dim, dtype), x, dtype)


def mean(
    x: Tensor, axis: Any = None, keepdim: bool = False, name: object = None, *, dtype: Any = None
) -> Tensor:
    x, axis = x if dtype is None else ol.astype(x, dtype), every_if_none(axis)
    if x.dtype.kind in ("float", "complex"):
        return ol.mean(x, axis, keepdim)
    return ol.astype(ol.mean(ol.astype(x, ol.float64), axis, keepdim), x.dtype)


def _spread(function: Function) -> Function:
    def spread(
        x: Tensor,
        axis: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        name: object = None,
        *,
        correction: float = 1,
    ) -> Any:
        if unbiased is not None and correction != 1:
            raise ValueError(f"{function.__name__}: give unbiased or correction, but not both")
        lost = correction if unbiased is None else float(unbiased)
        return function(x, every_if_none(axis), lost, keepdim)

    spread.__name__ = function.__name__
    return spread


var, std = _spread(ol.var), _spread(ol.std)


def argmax(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    return ol.astype(ol.argmax(x, axis, keepdim), dtype, copy=False)


def argmin(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    return ol.astype(ol.argmin(x, axis, keepdim), dtype, copy=False)


def norm(
    x: Tensor, p: Any = None, axis: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    is_of_matrices = isinstance(axis, Sequence) and len(axis) == 2
    return ol.norm(x, 2 if p is None and is_of_matrices else p, axis, keepdim, dtype=dtype)


def yielding(function: Function) -> Function:
    """Let a 0-D operand take the dtype of one with axes, if both are of one kind."""

    @wraps(function, updated=())
    def call(x: Any, y: Any) -> Any:
        result = function(x, y)
        if (theirs := getattr(y, "dtype", None)) is getattr(x, "dtype", theirs) or not (
            ol.is_tensor(x) and ol.is_tensor(y)
        ):
            return result
        if (x.ndim == 0) != (y.ndim == 0) and x.dtype.kind == y.dtype.kind == result.dtype.kind:
            return ol.astype(result, (x if x.ndim else y).dtype, copy=False)
        return result

    return call


def _arithmetic(function: Function) -> Function:
    compute = yielding(function)

    def call(x: Any, y: Any, name: object = None) -> Any:
        return compute(x, y)

    call.__name__, call.__doc__ = function.__name__, function.__doc__
    return call


multiply, pow, floor_divide, remainder = map(
    _arithmetic, (ol.multiply, ol.pow, ol.floor_divide, ol.remainder)
)
mod = floor_mod = remainder
_add, _subtract, _divide = map(yielding, (ol.add, ol.subtract, ol.divide))


def add(x: Any, y: Any, name: object = None, *, alpha: float = 1) -> Any:
    return _add(x, y if alpha == 1 else y * alpha)


def subtract(x: Any, y: Any, name: object = None, *, alpha: float = 1) -> Any:
    return _subtract(x, y if alpha == 1 else y * alpha)


def divide(x: Any, y: Any, name: object = None, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return _divide(x, y)
    require_choice("divide", "rounding_mode", rounding_mode, "floor", "trunc")
    floor = floor_divide(x, y)
    if rounding_mode == "floor":
        return floor
    return ol.where((floor < 0) & (remainder(x, y) != 0), floor + 1, floor)


def atan2(x: Tensor, y: Tensor) -> Tensor:
    return ol.atan2(x if x.dtype.kind == "float" else ol.astype(x, ol.float64), y)


def round(x: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0 or (decimals > 0 and x.dtype.kind in ("int", "uint")):
        return ol.round(x)
    return ol.astype(ol.round(x * 10.0**decimals) / 10.0**decimals, x.dtype, copy=False)


def scale(
    x: Tensor, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True, act: Any = None
) -> Tensor:
    if x.dtype.kind != "float":
        scale, bias = (int(n) if isinstance(n, float) else n for n in (scale, bias))
    return ol.scale(x, scale, bias, bias_after_scale, act)


def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    """An axis whose length is not 1 stays."""
    listed = [] if axis is None else as_lengths("squeeze", "axis", axis)
    if not listed or x.ndim == 0:
        return ol.squeeze(x)
    shape, axes = x.shape, {as_axis("squeeze", item, x.ndim) for item in listed}
    return ol.squeeze(x, tuple(item for item in axes if is_known_as(shape[item], 1)))


def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    """Several axes are inserted one after another."""
    for item in [axis] if type(axis) is int else as_lengths("unsqueeze", "axis", axis):
        x = ol.unsqueeze(x, item)
    return x


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    parts = list(ol.unstack(x, axis))
    if num not in (None, len(parts)):
        raise ValueError(f"unstack: num must be {len(parts)}, the axis's length, got {num}")
    return parts


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    return ol.nonzero(x, as_tuple)


def meshgrid(*args: Any, indexing: str | None = None) -> list[Tensor]:
    vectors = args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args
    return list(ol.meshgrid(*map(ol.flatten, vectors), indexing=indexing or "ij"))


def take(x: Tensor, index: Tensor, mode: Any = "raise") -> Tensor:
    if not isinstance(mode, str):  # An axis, as oarlock's own code gives the method.
        return ol.take(x, index, mode)
    require_choice("take", "mode", mode, "raise", "wrap", "clip")
    flat = ol.flatten(x)
    if mode != "raise":
        index = index % flat.shape[0] if mode == "wrap" else ol.clip(index, 0, flat.shape[0] - 1)
    return ol.take(flat, index)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    if not broadcast:
        axis = as_axis("take_along_axis", axis, arr.ndim)
        arr = arr[tuple(map(slice, replaced(indices.shape, axis, None)))]
    return ol.take_along_axis(arr, indices, axis)


def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1) -> Tensor:
    return ol.index_add(x, index, axis, value if alpha == 1 else value * alpha)


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: object = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    def search(row: Tensor, wanted: Tensor) -> Tensor:
        if row.ndim > 1:
            return ol.stack([search(*pair) for pair in zip(row, wanted, strict=True)])
        return ol.searchsorted(row, wanted, side=side or ("right" if right else "left"))

    rows = sorted_sequence if sorter is None else ol.take_along_axis(sorted_sequence, sorter)
    return ol.astype(search(rows, values), ol.int32 if out_int32 else ol.int64, copy=False)


def assign(x: Any, output: Any = None) -> Any:
    if isinstance(x, list | tuple) and x and ol.is_tensor(x[0]):
        x = ol.stack(x)
    elif isinstance(x, int | float | list | tuple):
        x = np.array(x, ndmin=1)
    return ol.assign(x, output)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    if isinstance(fill_value, str):
        fill_value = float(fill_value)
    if dtype is None and not isinstance(fill_value, bool | complex):
        dtype = ol.float32
    return ol.full(shape, fill_value, dtype, device=device)


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    return ol.arange(start, end, step, dtype, device=device)


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None, *, device: Any = None) -> Tensor:
    return ol.eye(num_rows, num_columns, dtype, device=device)


def uniform(
    shape: Any,
    dtype: Any = None,
    min: Any = 0.0,
    max: Any = 1.0,
    seed: int = 0,
    *,
    device: Any = None,
) -> Tensor:
    if seed:
        raise not_provided("uniform with a seed of its own")
    return ol.uniform(shape, dtype, min, max, device=device)


grad = widened(
    ol.grad,
    5,
    "only_inputs allow_unused no_grad_vars",
    only={"only_inputs": True, "no_grad_vars": None},
)
isin = widened(ol.isin, 2, "assume_unique invert", hints="assume_unique")
bitwise_left_shift, bitwise_right_shift = (
    widened(shift, 2, "is_arithmetic", only={"is_arithmetic": True})
    for shift in (ol.bitwise_left_shift, ol.bitwise_right_shift)
)
