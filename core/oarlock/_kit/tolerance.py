"""How far a result may lie from the reference's. Every tolerance of the kit is here.

Integers, bools and the real results of exact ops must be equal. Any other element may be off by

    (ULPS + drift) * epsilon * (|result| + size)

where `epsilon` is that of the dtype computed in, and `size` comes from the op's Accuracy. `drift`
covers a chain of n roundings: 2 * sqrt(n) where their errors are independent, and n / 2 where terms
repeat, so that their errors do too. Half precision is computed in float32 and rounded once, which
may end one unit away. Such an element may also be off by the smallest normal number, as underflow.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._base.places import HOST
from oarlock._declare.catalog import OpInfo
from oarlock._declare.parameters import ParameterKind
from oarlock._declare.samples import Sample
from oarlock._interchange.arrays import asarray
from oarlock._kit.arguments import changed, tensors_in
from oarlock._kit.reference import expected_result, on_host, on_reference
from oarlock._native import Tensor

# Maths libraries are within 5 units in the last place, the reference's too, and a kernel may chain
# two of their functions.
ULPS = 16
# A gradient is a formula of several ops, each of which rounds, and in which terms cancel.
_OPS_IN_A_GRADIENT = 8
# The epsilon, and the smallest number above zero.
_HALVES = {dtypes.float16: (2.0**-10, 2.0**-24), dtypes.bfloat16: (2.0**-7, 2.0**-133)}


def _computed_in(dtype: DType) -> Any:
    return np.finfo("float32" if dtype in _HALVES else dtype.name)


def relative_tolerance(dtype: DType) -> float:
    """Return the bound for a function of a few operands."""
    return _HALVES[dtype][0] if dtype in _HALVES else ULPS * float(_computed_in(dtype).eps)


def in_double(array: Any) -> Any:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _finite_magnitude(array: Any) -> Any:
    magnitude = np.abs(in_double(np.asarray(array)))
    return np.where(np.isfinite(magnitude), magnitude, 0)


def magnitudes(info: OpInfo, sample: Sample, expected: Tensor) -> Any:
    """Return `|result| + size` for each element."""
    repeats = any(0 in item.strides for item in tensors_in(sample))
    return np.asarray(_finite_magnitude(on_host(expected)) + _size(info, sample, expected, repeats))


def gradient_bound(
    info: OpInfo, sample: Sample, result: Tensor, expected: Tensor, product_error: float = 0
) -> float:
    """Return the bound for a gradient of `result` that began with weights of order 1."""
    sizes = _finite_magnitude(on_host(expected)), _size(info, sample, result, repeats=False)
    largest = max(float(np.max(size, initial=1)) for size in sizes)
    # An operand that keeps its own dtype may be more precise than the op's arithmetic.
    rounded_in = (expected.dtype, result.dtype) if info.own_dtypes else (expected.dtype,)
    return (_OPS_IN_A_GRADIENT * max(map(relative_tolerance, rounded_in)) + product_error) * largest


def result_bound(info: OpInfo, sample: Sample, expected: Tensor) -> Any:
    """Return the bound for each element of a floating-point result. `sample` is on the host."""
    accuracy, dtype = info._accuracy, expected.dtype
    operands = tensors_in(sample)
    is_complex = any(item.dtype.kind == "complex" for item in operands)
    if accuracy.is_exact and not is_complex:
        return 0.0
    computed_in = _computed_in(dtype)
    is_integer = all(item.dtype.kind in ("bool", "int", "uint") for item in operands)
    repeats = is_integer or any(0 in item.strides for item in operands)
    terms = max((max(item.size // expected.size, *item.shape, 1) for item in operands), default=1)
    if accuracy.terms:
        terms = max(terms, accuracy.terms(*(item.shape for item in operands)))
    # In double precision the reference is no better than a kernel, and it may not sum in blocks.
    chain = terms if accuracy.chain and computed_in.bits == 64 else min(terms, accuracy.chain)
    drift = chain / 2 if repeats else 2 * math.sqrt(chain)

    result = _finite_magnitude(on_host(expected))
    size = _size(info, sample, expected, repeats)
    if is_complex:
        size = size + 1  # The parts of a complex function cancel near its zeros.
    underflow = float(computed_in.smallest_normal)
    bound = (ULPS + drift) * float(computed_in.eps) * (result + size)
    # What underflowed early in a chain may have been multiplied since.
    bound += math.sqrt(underflow) if chain else underflow
    if dtype in _HALVES:
        epsilon, smallest = _HALVES[dtype]
        rounds_parts = accuracy.chain == math.inf  # As BLAS may, where it splits a sum.
        bound += epsilon * (result + size * rounds_parts) + smallest
    return bound


def _size(info: OpInfo, sample: Sample, expected: Tensor, repeats: bool) -> Any:
    formula = info._accuracy.size
    if formula is None:
        return 0.0
    if isinstance(formula, str):
        # Partial sums grow as the root of the terms' squares, or as their sum if they repeat.
        power = 1 if repeats else 2
        terms = _arguments(info, sample, lambda array: _finite_magnitude(array) ** power)
        total = expected_result(info, Sample(terms.args, terms.kwargs))
        return on_host(total) ** (1 / power)
    known = _arguments(info, sample, in_double).arguments
    known["out"] = asarray(in_double(on_host(expected)), device=HOST)
    with on_reference():
        size = formula(*(known[name] for name in inspect.signature(formula).parameters))
    return _finite_magnitude(size)


def _arguments(info: OpInfo, sample: Sample, widen: Callable[[Any], Any]) -> inspect.BoundArguments:
    """Return the call in double precision, with `widen` applied to its promoted operands."""
    bound = inspect.signature(info.function).bind(*sample.args, **sample.kwargs)
    bound.apply_defaults()
    for name, kind in info._gradient.kinds.items():
        if kind is ParameterKind.DTYPE:
            bound.arguments[name] = None
        elif name in info._gradient.promoted:
            bound.arguments[name] = changed(
                bound.arguments[name], lambda item: asarray(widen(on_host(item)), device=HOST)
            )
    return bound
