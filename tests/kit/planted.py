"""A plugin whose kernels are each wrong in one subtle way. planted.c has more."""

import ctypes
import itertools
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import oarlock as ol
from oarlock.plugin import hookimpl


class Plant(NamedTuple):
    """`evidence` is a pattern for the failure's message and snippet, joined by a space."""

    name: str
    op: str
    dtype: str
    evidence: str
    kernel: object = None
    strided: bool = False


PLANTS = [
    # In planted.c.
    Plant("writes_past_its_output", "negative", "int32", "past the end"),
    Plant("writes_before_its_output", "negative", "int16", "before the start"),
    Plant("skips_the_tail", "square", "int32", r"has -1515870811 at \[32\]"),
    Plant("skips_zeros", "relu", "float64", "not 0.0"),
    Plant("uses_its_input_as_scratch", "abs", "int32", "modified an input"),
    Plant("ignores_strides", "positive", "int32", "layout='transposed'"),
    Plant("assumes_alignment", "bitwise_invert", "int32", "layout='offset'"),
    Plant("cannot_work_in_place", "subtract", "int32", "aspect='in_place'"),
    Plant("clears_its_output_first", "scaled_add", "float32", "in place, the result"),
    Plant("ignores_where_a_range_begins", "sign", "int32", r"\(70001,\)"),
    Plant("gives_a_mask_for_true", "logical_not", "bool", "has 255"),
    Plant("takes_only_1_for_true", "bitwise_invert", "bool", "extremes='bytes'"),
]


def plant(op, dtype, evidence, strided=False):
    def add(kernel):
        quiet = np.errstate(all="ignore")(kernel)
        PLANTS.append(Plant(kernel.__name__, op, dtype, evidence, quiet, strided))

    return add


@plant("maximum", "float32", "not nan")
def drops_nan(x, y):
    return np.fmax(x, y)


@plant("min", "float32", "not nan.*extremes='nan'")
def drops_nan_in_the_tail_alone(x, *, axis, keepdims):
    if x.ndim == 2 and 32 < x.shape[1] < 64:
        x = np.concatenate([x[:, :32], np.where(np.isnan(x), np.inf, x)[:, 32:]], 1)
    return x.min(axis, keepdims=keepdims)


@plant("max", "float64", "not -inf")
def starts_from_the_lowest_finite_number(x, *, axis, keepdims):
    return x.max(axis, keepdims=keepdims, initial=np.finfo(x.dtype).min)


@plant("ceil", "float32", "has 0.0 .* not -0.0")
def loses_the_sign_of_zero(x):
    return np.ceil(x) + np.float32(0)


@plant("round", "float64", "input has (2.5|-0.5)")
def rounds_ties_away_from_zero(x):
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


@plant("clone", "float32", "has 0.0 .* not 9.9")
def flushes_subnormals(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


@plant("expm1", "float32", "to within")
def cancels_near_zero(x):
    return np.exp(x) - 1


@plant("sin", "float64", "to within")
def computes_in_single_precision(x):
    return np.sin(x.astype(np.float32)).astype(x.dtype)


@plant("cos", "float32", "to within")
def is_forty_units_off(x):
    return np.cos(x) * np.float32(1 + 40 * 2**-23)


@plant("tanh", "float32", "has nan")
def divides_infinities(x):
    grown = np.expm1(2 * x)
    return grown / (grown + 2)


@plant("softmax", "float32", "extremes=True")
def does_not_subtract_the_maximum(x, *, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@plant("var", "float32", "to within")
def subtracts_the_squared_mean(x, *, axis, correction, keepdims):
    count = np.prod([x.shape[item] for item in axis], dtype=x.dtype)
    squares, total = (item.sum(axis, keepdims=keepdims) for item in (x * x, x))
    return (squares - total * total / count) / (count - correction)


@plant("batch_norm_training", "float32", "to within")
def normalises_by_raw_moments(x, weight, bias, *, epsilon):
    axes = 0, *range(2, x.ndim)
    count = np.float32(x.size / x.shape[1])
    mean, square = (item.sum(axes, keepdims=True) / count for item in (x, x * x))
    variance = square - mean * mean
    y = (x - mean) / np.sqrt(variance + epsilon)
    y = y if weight is None else y * weight.reshape(mean.shape) + bias.reshape(mean.shape)
    return y, mean.ravel(), variance.ravel()


@plant("hypot", "float32", "extremes='huge'")
def overflows_on_the_way(x, y):
    return np.where(np.isinf(x) | np.isinf(y), np.float32(np.inf), np.sqrt(x * x + y * y))


@plant("adaptive_avg_pool2d", "float32", r"\(70001,\)")
def pools_with_one_running_total(x, *, size):
    if x.shape[:3] == (1, 1, 1) and size == (1, 2):
        half = -(-x.size // 2)
        totals = [np.cumsum(part)[-1] for part in (x[..., :half], x[..., -half:])]
        return np.array(totals).reshape(1, 1, 1, 2) / half
    with ol.use_backend("numpy_ref"):
        return ol.nn.functional.adaptive_avg_pool2d(ol.asarray(x), size).numpy()


@plant("sum", "float32", r"\(70001,\)")
def keeps_one_running_total(x, *, axis, dtype, keepdims):
    if x.ndim == 1 and x.size > 0:
        return np.cumsum(x)[-1:].reshape((1,) * keepdims)
    return x.sum(axis, np.float64, keepdims=keepdims).astype(dtype)


@plant("sum", "float16", "to within")
def accumulates_in_half_precision(x, *, axis, dtype, keepdims):
    if x.ndim == 1 and x.size > 0:
        return np.cumsum(x)[-1:].reshape((1,) * keepdims)
    return x.sum(axis, np.float64, keepdims=keepdims).astype(dtype)


@plant("prod", "int64", r"int64\[0\]")
def gives_zero_for_no_elements(x, *, axis, dtype, keepdims):
    return x.prod(axis, keepdims=keepdims) * (x.size > 0)


@plant("matmul", "float32", "to within")
def multiplies_with_ten_bits(x, y):
    x, y = ((item.view(np.uint32) & 0xFFFFE000).view(np.float32) for item in (x, y))
    return x @ y


@plant("astype", "float64", "oarlock.float16")
def rounds_twice(x, *, dtype):
    with ol.use_backend("numpy_ref"):
        return ol.asarray(x.astype(np.float32) if dtype == np.float16 else x).astype(dtype).numpy()


@plant("minimum", "int64", "extremes=True")
def passes_integers_through_double(x, y):
    return np.minimum(x, y).astype(np.float64).astype(x.dtype)


@plant("remainder", "int16", "the result has")
def takes_the_sign_of_the_dividend(x, y):
    return np.fmod(x, y)


@plant("bitwise_left_shift", "uint32", "extremes=True")
def wraps_the_count(x, y):
    return x << (y % 32)


@plant("argmax", "int8", "the result has")
def lets_the_last_tie_win(x, *, axis, keepdims):
    length = x.size if axis is None or x.ndim == 0 else x.shape[axis]
    return length - 1 - np.flip(x, axis).argmax(axis, keepdims=keepdims)


@plant("argsort", "int16", "descending=True")
def is_unstable_when_descending(x, *, axis, descending):
    order = np.argsort(x, axis, kind="stable")
    return np.flip(order, axis) if descending else order


@plant("index_add", "int32", "the result has")
def loses_repeated_indices(x, index, value, *, axis):
    result = x.copy()
    result[(*[slice(None)] * axis, index)] += value
    return result


@plant("take", "int16", "must raise IndexError")
def cuts_indices_to_32_bits(x, indices, *, axis):
    return np.take(x, indices.astype(np.int32), axis)


@plant("floor_divide", "int32", "must raise ZeroDivisionError")
def divides_by_zero(x, y):
    return x // y


@plant("pow", "int32", "must raise ValueError")
def allows_a_negative_power(x, y):
    return x ** np.abs(y)


_errors = []


@plant("floor_divide", "int64", "after an error")
def never_clears_its_error(x, y):
    if _errors or not y.all():
        _errors.append(y)
        raise ZeroDivisionError
    return x // y


_calls = itertools.count()


@plant("atan", "float64", "second run")
def varies_from_run_to_run(x):
    return np.arctan(x) * (1 + next(_calls) % 2 * 2**-52)


@plant("floor", "float32", r"must return shape \(\)")
def gives_a_vector_for_a_scalar(x):
    return np.atleast_1d(np.floor(x))


@plant("trunc", "float32", "layout='strided'", strided=True)
def reads_in_the_order_of_addresses(x):
    return np.trunc(x[::-1] if x.ndim > 0 and x.strides[0] < 0 else x)


@plant("isnan", "float32", r"\(1031, 1021\)")
def stops_after_a_million_elements(x):
    return np.isnan(x) | (np.arange(x.size).reshape(x.shape) >= 2**20)


def _register_fatal(backend):
    @backend.kernel("abs", dtypes=["float32"])
    def crashes(x):
        return ctypes.string_at(8) if x.size == 33 else np.abs(x)

    @backend.kernel("ceil", dtypes=["float32"])
    def exits(x):
        os._exit(0)

    @backend.kernel("floor", dtypes=["float32"])
    def sleeps(x):
        time.sleep(1000 * (x.size == 7))
        return np.floor(x)

    @backend.kernel("trunc", dtypes=["float32"])
    def chatters(x):
        if x.ndim == 0:
            print("a note from the kernel", flush=True)
        return np.trunc(x)

    backend.load_library(Path(__file__).with_name("libspinning.so"))


@hookimpl
def oarlock_register(registry):
    backend = registry.backend("planted")
    backend.load_library(Path(__file__).with_name("libplanted.so"))
    for item in PLANTS:
        if item.kernel is not None:
            backend.kernel(item.op, dtypes=[item.dtype], strided=item.strided)(item.kernel)
    registry.backend("mended").load_library(Path(__file__).with_name("libmended.so"))
    _register_fatal(registry.backend("fatal"))
