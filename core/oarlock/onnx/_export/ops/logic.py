"""Comparisons, bits and conversions."""

import math
from functools import partial

import numpy as np

from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, constant, op, where


def _as_ordered(x: Wire) -> Wire:
    return x.to(dtypes.uint8) if x.dtype is dtypes.bool_ else x


def _compared(operator: str, x: Wire, y: Wire) -> Wire:
    return op(operator, _as_ordered(x), _as_ordered(y))


def _on_bits(operator: str, *operands: Wire) -> Wire:
    return op(operator if operands[0].dtype is dtypes.bool_ else f"Bitwise{operator}", *operands)


for _name, _operator in {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}.items():
    rule(_name, "operator")(partial(_compared, _operator))
for _operator in "And", "Or", "Xor":
    rule(f"logical_{_operator.lower()} bitwise_{_operator.lower()}")(partial(_on_bits, _operator))
rule("logical_not bitwise_invert")(partial(_on_bits, "Not"))
rule("equal", "operator")(Wire.equals)
rule("not_equal", "operator")(lambda x, y: ~x.equals(y))
rule("isnan", "operator")(partial(op, "IsNaN"))
rule("isinf", "operator")(partial(op, "IsInf"))
rule("where", "operator")(where)


@rule("isfinite", "operator")
def is_finite(x: Wire) -> Wire:
    return ~(op("IsNaN", x) | op("IsInf", x))


@rule("signbit")
def signbit(x: Wire) -> Wire:
    """The reciprocal tells -0.0. Nothing in this opset tells the sign of a NaN."""
    return (x < 0) | (1 / x < 0)


def _shifted(direction: str, x: Wire, count: Wire) -> Wire:
    unsigned = dtypes.uint64 if x.dtype.itemsize == 8 else dtypes.uint32
    is_within = (count >= 0) & (count < 8 * x.dtype.itemsize)
    bits = where(is_within, count, 0).to(unsigned)
    return where(
        is_within, op("BitShift", x.to(unsigned), bits, direction=direction).to(x.dtype), 0
    )


rule("bitwise_left_shift")(partial(_shifted, "LEFT"))


@rule("bitwise_right_shift")
def shifted_right(x: Wire, count: Wire) -> Wire:
    """BitShift brings in zeros, so a negative number is inverted before and after."""
    ones = -(x < 0).to(x.dtype)
    return op("BitwiseXor", _shifted("RIGHT", op("BitwiseXor", x, ones), count), ones)


def in_signed_order(x: Wire) -> Wire:
    """Return uint64 as int64 in the same order, for operators that lack it. Others stay."""
    return (x + 2**63).to(dtypes.int64).shaped(x.dims) if x.dtype is dtypes.uint64 else x


def from_signed_order(x: Wire, dtype: DType) -> Wire:
    return x.to(dtype) + 2**63 if dtype is dtypes.uint64 else x


@rule("astype", "moves")
def converted(x: Wire, *, dtype: DType) -> Wire:
    """Cast leaves it open what becomes of NaN and of a float that is out of range."""
    if x.dtype.kind != "float" or dtype.kind not in ("int", "uint"):
        return x.to(dtype)
    x = x if x.dtype.itemsize >= 4 else x.to(dtypes.float32)
    bounds = np.iinfo(dtype.name)
    is_high = x >= math.ldexp(1, bounds.bits - (dtype.kind == "int"))
    within = where(is_high | op("IsNaN", x), 0, op("Max", x, bounds.min))
    return where(is_high, constant(bounds.max, dtype), within.to(dtype))
