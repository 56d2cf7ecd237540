"""What the kit allows a backend for each limit that it has declared."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from oarlock._base.dtypes import int32, int64
from oarlock._base.places import HOST
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._declare.samples import Sample
from oarlock._dispatch.choice import changed_dispatch_state
from oarlock._dispatch.limits import Limits
from oarlock._dispatch.routing import calls_in
from oarlock._interchange.arrays import asarray
from oarlock._kit.arguments import tensors_in, with_tensors
from oarlock._kit.compare import agree, have_same_bits
from oarlock._kit.reference import expected_result, on_host, results_in
from oarlock._kit.tolerance import in_double, magnitudes
from oarlock._native import PendingCall, Tensor
from oarlock._ops.elementwise.dtype_queries import finfo

# In units of an operand's last kept bit. Both factors of each term may be cut short.
_UNITS_IN_A_PRODUCT = 4
# For an op that feeds its products to other steps, such as attention.
_UNITS_AFTER_PRODUCTS = 16


def expected_within(limits: Limits, info: OpInfo, sample: Sample) -> list[Tensor]:
    """Return the reference's results, in the dtypes that the device holds them in."""
    if limits.index_bits == 64:
        return results_in(expected_result(info, sample))
    if info._shape_rule == "conversion":  # It saturates at the ends of int32.
        sample = sample._replace(args=tuple(int32 if x is int64 else x for x in sample.args))
    results = results_in(expected_result(info, sample))
    return [_like(on_host(x).astype(np.int32)) if x.dtype is int64 else x for x in results]


def _like(values: Any) -> Tensor:
    return asarray(np.asarray(values), device=HOST)


def _is_subnormal(tensor: Tensor) -> Any:
    if tensor.dtype.kind != "float":
        return np.zeros(tensor.shape, bool)
    values = on_host(tensor)
    size = np.abs(in_double(values))
    return (size > 0) & (size < finfo(tensor.dtype).smallest_normal)


def _flushed(tensor: Tensor) -> Tensor:
    if not (is_lost := _is_subnormal(tensor)).any():
        return tensor
    values = on_host(tensor)
    return _like(np.where(is_lost, np.copysign(0, in_double(values)).astype(values.dtype), values))


def is_unchanged(limits: Limits, before: Any, after: Any) -> bool:
    """Compare an operand's values. A view is read by the device's `clone`, which may flush it."""
    return have_same_bits(before, after) or (
        limits.flushes_subnormals and have_same_bits(on_host(_flushed(_like(before))), after)
    )


def expected_if_flushed(limits: Limits, info: OpInfo, sample: Sample) -> list[Tensor] | None:
    """Return the results for operands whose subnormals are zeros, unless they have none."""
    if not any(_is_subnormal(item).any() for item in tensors_in(sample)):
        return None
    return expected_within(limits, info, with_tensors(sample, _flushed))


def unflushed(
    actual: Tensor, expected: Tensor, if_flushed: Any, bound: Callable[[Tensor], Any]
) -> Tensor:
    """Return `actual`, with the expected value wherever flushing explains its own."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return actual
    got = on_host(actual)
    is_explained = _is_subnormal(expected) & (got == 0)
    if if_flushed is not None and actual.dtype.kind in ("float", "complex"):
        with np.errstate(all="ignore"):
            pair = (in_double(on_host(_flushed(item))) for item in (actual, if_flushed))
            is_explained |= agree(next(pair), next(pair), bound(if_flushed), signs_zeros=False)
    elif if_flushed is not None:
        is_explained |= got == on_host(if_flushed)
    return _like(np.where(is_explained, on_host(expected), got))


def _is_product(info: OpInfo) -> bool:
    """Whether each result is one sum of products of its operands' elements."""
    accuracy = info._accuracy
    return accuracy.chain == np.inf and accuracy.size == "terms" and info._shape_rule != "scatter"


def _has_products(call: PendingCall) -> bool:
    info = OPS[call.op.__name__]
    parts = calls_in(info.decomposition, call) if info.decomposition else []
    return _is_product(info) or any(_has_products(x) for x in parts if x.op is not call.op)


@cache
def _units(info: OpInfo) -> int:
    if _is_product(info):
        return _UNITS_IN_A_PRODUCT
    calls: list[PendingCall] = []
    for dtype in [item for item in info.dtypes if item.kind == "float"][-1:]:
        for args, kwargs in list(info.samples(dtype, (4, 4))):
            with changed_dispatch_state(probe=calls.append):
                info.function(*args, **kwargs)
    return _UNITS_AFTER_PRODUCTS * any(map(_has_products, calls))


def product_error(limits: Limits, info: OpInfo) -> float:
    """Return the relative error that reduced precision may add to an op, which may be 0."""
    return 0.0 if limits.product_bits is None else _units(info) * 2.0**-limits.product_bits


def for_products(limits: Limits, info: OpInfo, sample: Sample, expected: Tensor) -> Any:
    """Return what reduced precision adds to the bound of each element."""
    if not (error := product_error(limits, info)):
        return 0.0
    sizes = magnitudes(info, sample, expected)
    return error * (sizes if _is_product(info) else sizes.max(initial=1))


def is_approximated(limits: Limits, info: OpInfo, expected: Tensor) -> bool:
    """Whether fast math may compute this op by a formula of its own."""
    is_function = info._is_elementwise and not info._accuracy.is_exact
    return limits.fast_math and is_function and expected.dtype.kind == "float"


def without_nan_for_infinities(actual: Tensor, expected: Tensor, sample: Sample) -> Tensor:
    """Return `actual`, with the expected value wherever it has NaN for an infinite operand."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return actual
    got, is_infinite = on_host(actual), np.zeros(actual.shape, bool)
    for operand in tensors_in(sample):
        is_infinite |= np.isinf(in_double(on_host(operand)))
    return _like(np.where(is_infinite & np.isnan(in_double(got)), on_host(expected), got))
