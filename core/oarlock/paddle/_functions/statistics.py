"""Order statistics, scans and counts."""

import math
from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._base.arguments import require_choice
from oarlock._declare.shapes import checked_axes
from oarlock._ops.shape.lengths import along, as_axis
from oarlock.paddle._arguments import Function
from oarlock.paddle._functions import meanings

__all__ = """amax amin bincount bucketize cummax cummin histogram histogram_bin_edges kthvalue
logcumsumexp median msort nanmean nanmedian nanquantile nansum quantile""".split()

_POSITIONS = {"lower": ol.floor, "higher": ol.ceil, "nearest": ol.round}


def amax(x: Tensor, axis: Any = None, keepdim: bool = False) -> Any:
    return meanings.max(x, axis, keepdim)


def amin(x: Tensor, axis: Any = None, keepdim: bool = False) -> Any:
    return meanings.min(x, axis, keepdim)


def nansum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    return meanings.sum(ol.where(ol.isnan(x), 0, x), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    return nansum(x, axis, None, keepdim) / meanings.sum(~ol.isnan(x), axis, x.dtype, keepdim)


def msort(input: Tensor) -> Tensor:
    return ol.sort(input, 0)


def kthvalue(x: Tensor, k: int, axis: int | None = None, keepdim: bool = False) -> Any:
    axis = -1 if axis is None else axis
    if k < 1:
        raise ValueError(f"kthvalue: k counts from 1, got {k}")
    key = along(as_axis("kthvalue", axis, x.ndim), slice(-1, None) if keepdim else -1)
    return tuple(item[key] for item in ol.topk(x, k, axis, largest=False))


def _rows(x: Tensor, axis: Any, keepdim: bool) -> tuple[Tensor, list[Any]]:
    """Return `x` with the reduced axes as one last axis, and the shape of a reduction."""
    is_all = axis is None or (isinstance(axis, Sequence) and not axis)
    axes = list(range(x.ndim)) if is_all else checked_axes("quantile", axis, x.ndim)
    kept = [item for item in range(x.ndim) if item not in axes]
    lengths = [x.shape[item] for item in kept]
    rows = ol.reshape(ol.permute_dims(x, [*kept, *axes]), [*lengths, -1])
    return rows, [1 if at in axes else n for at, n in enumerate(x.shape)] if keepdim else lengths


def _position(rows: Tensor, q: float, skips_nan: bool) -> Tensor:
    """Return where the quantile is in each sorted row, whose NaNs are at its end."""
    counts = ol.sum(~ol.isnan(rows), -1, ol.float64, True)
    positions = ol.maximum(counts - 1, 0) * q
    return positions if skips_nan else ol.where(counts < rows.shape[-1], counts, positions)


def _of_sorted(rows: Tensor, q: Any, shape: list[Any], method: str, skips_nan: bool) -> Tensor:
    q = q.tolist() if ol.is_tensor(q) else q
    if isinstance(q, Sequence):
        each = [_of_sorted(rows, item, shape, method, skips_nan) for item in q]
        return ol.stack(each) if len(each) > 1 else each[0]
    if not 0 <= q <= 1:
        raise ValueError(f"quantile: q must be from 0 to 1, got {q}")
    position = _position(rows, q, skips_nan)

    def at(rounded: Function) -> Tensor:
        return ol.take_along_axis(rows, ol.astype(rounded(position), ol.int64))

    if method in _POSITIONS:
        return ol.reshape(at(_POSITIONS[method]), shape)
    low, high = at(ol.floor), at(ol.ceil)
    share = 0.5 if method == "midpoint" else ol.astype(position % 1, rows.dtype)
    between = ol.where(ol.isinf(low) & (low == high), low, low * (1 - share) + high * share)
    return ol.reshape(between, shape)


def _quantile(x: Tensor, q: Any, axis: Any, keepdim: bool, method: str, skips_nan: bool) -> Tensor:
    require_choice("quantile", "interpolation", method, "linear", "midpoint", *_POSITIONS)
    rows, shape = _rows(ol.astype(x, ol.result_type(x, 1.0), copy=False), axis, keepdim)
    return _of_sorted(ol.sort(rows), q, shape, method, skips_nan)


def quantile(
    x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    return _quantile(x, q, axis, keepdim, interpolation, False)


def nanquantile(
    x: Tensor, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    return _quantile(x, q, axis, keepdim, interpolation, True)


def _median(x: Tensor, axis: Any, keepdim: bool, mode: str, skips_nan: bool) -> Any:
    require_choice("median", "mode", mode, "avg", "min")
    if mode == "avg":
        return _quantile(x, 0.5, axis, keepdim, "midpoint", skips_nan)
    rows, shape = _rows(x, axis, keepdim)
    lower = ol.astype(_position(rows, 0.5, skips_nan), ol.int64)
    index = ol.take_along_axis(ol.argsort(rows), lower)
    values = ol.reshape(ol.take_along_axis(rows, index), shape)
    return (values, ol.reshape(index, shape)) if isinstance(axis, int) else values


def median(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return _median(x, axis, keepdim, mode, False)


def nanmedian(x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    return _median(x, axis, keepdim, mode, True)


def _scanned(combine: Function, x: Tensor, axis: int) -> Tensor:
    """Return `combine` of each element and all before it, by doubling how far back each sees."""
    x, reach = ol.moveaxis(x, axis, 0), 1
    while reach < len(x):
        x, reach = ol.concat([x[:reach], combine(x[:-reach], x[reach:])]), 2 * reach
    return ol.clone(ol.moveaxis(x, 0, axis))


def logcumsumexp(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    x = x if dtype is None else ol.astype(x, dtype)
    return _scanned(ol.logaddexp, ol.flatten(x) if axis is None else x, axis or 0)


def _running(extreme: Function, x: Tensor, axis: int | None, dtype: Any) -> tuple[Tensor, Tensor]:
    rows = ol.moveaxis(ol.flatten(x) if axis is None else x, axis or 0, -1)
    is_record = (rows == _scanned(extreme, rows.detach(), -1)) | ol.isnan(rows)
    positions = ol.where(is_record, ol.arange(rows.shape[-1], device=x.place), 0)
    index = _scanned(ol.maximum, positions, -1)
    values, index = (
        ol.moveaxis(y, -1, axis or 0) for y in (ol.take_along_axis(rows, index), index)
    )
    return values, ol.astype(index, dtype)


def cummax(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    return _running(ol.maximum, x, axis, dtype)


def cummin(x: Tensor, axis: int | None = None, dtype: Any = "int64") -> tuple[Tensor, Tensor]:
    return _running(ol.minimum, x, axis, dtype)


def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    return meanings.searchsorted(sorted_sequence, x, out_int32, right)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if len(x) and ol.min(x) < 0:
        raise ValueError("bincount: x must not be negative")
    length = max(int(ol.max(x)) + 1 if len(x) else 0, minlength)
    weights = ol.ones_like(x, ol.int64) if weights is None else weights
    dtype = ol.float32 if weights.dtype is ol.float32 else ol.result_type(weights, ol.int64)
    return ol.index_add(ol.zeros([length], dtype, device=x.place), x, 0, ol.astype(weights, dtype))


def _range(x: Tensor, low: float, high: float) -> tuple[float, float]:
    if low == high == 0:
        low, high = float(ol.min(x)), float(ol.max(x))
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"histogram: the range must be finite and in order, got {low} to {high}")
    return low, high


def histogram_bin_edges(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    low, high = _range(input, min, max)
    margin = 0.5 * (low == high)
    return ol.linspace(low - margin, high + margin, bins + 1, ol.float32, device=input.place)


def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0,
    max: float = 0,
    weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:
    low, high = _range(x := ol.astype(ol.flatten(input), ol.float64), min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    is_counted = (x >= low) & (x <= high)
    index = ol.minimum(ol.astype((x[is_counted] - low) * bins / (high - low), ol.int64), bins - 1)
    weights = None if weight is None else ol.astype(ol.flatten(weight)[is_counted], ol.float32)
    counts = bincount(index, weights, bins)
    return counts / (ol.sum(counts) * ((high - low) / bins)) if density else counts
