"""Operators that reduce, or accumulate along an axis."""

import math
from collections.abc import Callable
from typing import Any

import oarlock as ol
from oarlock._declare.shapes import checked_axes, is_open
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.shape.lengths import along
from oarlock._static.control_flow import cond
from oarlock.nn import functional as F
from oarlock.onnx._lengths import decided
from oarlock.onnx._operators import common
from oarlock.onnx._operators.common import Flag, as_matrix, axis_of, in_dtype, lowest
from oarlock.onnx._operators.elementwise import div
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Number, Numbers

# It takes a tensor, `axis` as a tuple that is not empty, and `keepdims`.
_Reduce = Callable[..., Tensor]


def _widened(x: Tensor) -> Tensor:
    return at_least_float32(x) if x.dtype.kind == "float" else in_dtype(x, ol.float64)


def _mean(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    if x.dtype.kind == "float":
        return ol.mean(x, axis, keepdims)
    total = ol.sum(x, axis, keepdims=keepdims)
    return div(total, ol.full((), math.prod(x.shape[item] for item in axis), total.dtype))


def _or_when_empty(reduce: _Reduce, value: Callable[[Any], Any]) -> _Reduce:
    """Our op refuses an empty axis, where ONNX gives `value(dtype)`."""

    def reduced(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
        def filled() -> Tensor:
            return ol.full_like(ol.any(x, axis, keepdims), value(x.dtype), x.dtype)

        is_empty = decided(math.prod(x.shape[item] for item in axis) == 0)
        if type(is_empty) is bool:
            return filled() if is_empty else reduce(x, axis, keepdims=keepdims)
        return cond(is_empty, filled, lambda: reduce(x, axis, keepdims=keepdims))

    return reduced


def _highest(dtype: Any) -> Any:
    return (
        ol.iinfo(dtype).max if dtype.kind in ("int", "uint") else lowest(dtype) is False or math.inf
    )


_logsumexp = _or_when_empty(ol.logsumexp, lowest)
_REDUCTIONS: dict[str, _Reduce] = {
    "L1": lambda x, **how: ol.sum(ol.abs(x), **how),
    "L2": lambda x, **how: ol.sqrt(ol.sum(ol.square(_widened(x)), **how)),
    "LogSum": lambda x, **how: ol.log(ol.sum(_widened(x), **how)),
    "LogSumExp": lambda x, **how: _logsumexp(_widened(x), **how),
    "Max": _or_when_empty(ol.max, lowest),
    "Mean": _mean,
    "Min": _or_when_empty(ol.min, _highest),
    "Prod": ol.prod,
    "Sum": ol.sum,
    "SumSquare": lambda x, **how: ol.sum(ol.square(x), **how),
}


def _add_reduction(name: str, reduce: _Reduce) -> None:
    @built_in(f"Reduce{name}")
    def reduction(
        x: Tensor,
        axes: Numbers | None = None,
        *,
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):  # Each element is reduced alone.
            return in_dtype(reduce(x[None], axis=(0,), keepdims=False), x.dtype)
        places = checked_axes(f"Reduce{name}", axes or range(x.ndim), x.ndim)
        return in_dtype(reduce(x, axis=tuple(places), keepdims=bool(keepdims)), x.dtype)


def _add_search(name: str, search: _Reduce) -> None:
    @built_in(name)
    def position(
        x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
    ) -> Tensor:
        if not select_last_index:
            return search(x, axis, bool(keepdims))
        return x.shape[axis] - 1 - search(ol.flip(x, axis), axis, bool(keepdims))


def _add_scan(name: str, scan: _Reduce) -> None:
    @built_in(name)
    def accumulated(x: Tensor, axis: Number, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
        axis = axis_of(x, axis)
        y = scan(ol.flip(x, axis) if reverse else x, axis=axis, include_initial=bool(exclusive))
        y = in_dtype(y[along(axis, slice(-1))] if exclusive else y, x.dtype)
        return ol.flip(y, axis) if reverse else y


def _softmax(x: Tensor, axis: int) -> Tensor:
    """The standard's definition rounds each step to float16, which its tests can tell from rounding
    once. So that is followed, unless the sum could overflow.
    """
    length = x.shape[axis]
    if x.dtype is not ol.float16 or is_open(length) or not 0 < length <= ol.finfo(x.dtype).max:
        return F.softmax(x, axis)
    weights = ol.exp(x - ol.max(x, axis, True))
    return weights / ol.sum(weights, axis, keepdims=True)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = common.along(ol.arange(x.shape[axis]), axis, x.ndim)
    return in_dtype(positions == ol.argmax(x, axis, True), x.dtype)


def _add_normaliser(name: str, normalise: Callable[[Tensor, int], Tensor]) -> None:
    @built_in(name, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return normalise(x, axis_of(x, axis))

    @built_in(name)
    def from_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
        if (axis := axis_of(x, axis)) == x.ndim - 1:
            return normalise(x, axis)
        return ol.reshape(normalise(as_matrix(x, axis), 1), x.shape)


for _name, _reduce in _REDUCTIONS.items():
    _add_reduction(_name, _reduce)
_add_search("ArgMax", ol.argmax)
_add_search("ArgMin", ol.argmin)
_add_scan("CumSum", ol.cumulative_sum)
_add_scan("CumProd", ol.cumulative_prod)
_add_normaliser("Softmax", _softmax)
_add_normaliser("LogSoftmax", F.log_softmax)
_add_normaliser("Hardmax", _hardmax)
