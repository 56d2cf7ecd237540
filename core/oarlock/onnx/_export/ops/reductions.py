"""Reductions and scans. ONNX leaves it open what NaN does to an extreme, so that is spelled out."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from oarlock._base.dtypes import DType, float32, float64, int32, int64, uint32, uint64
from oarlock._graph.lengths import Dim
from oarlock.onnx._export.bodies import loop
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.ops.logic import from_signed_order, in_signed_order
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    constant,
    expanded,
    length_of,
    lengths_of,
    op,
    permuted,
    product,
    reshaped,
    scalar,
    swapped,
    where,
    writer,
)

Axes = Sequence[int]


def reduced(operator: str, x: Wire, axis: Axes, keepdims: bool = False) -> Wire:
    return op(operator, x, list(axis), keepdims=int(keepdims)) if axis else x


def _as_terms(x: Wire) -> Wire:
    """Return the terms of a sum or a product in a dtype that it can be computed in."""
    return x if x.dtype.kind == "float" else x.to(int64)


def _count(x: Wire, axis: Axes) -> Number:
    return product(length_of(x, i) for i in axis)


def _exactly(reduce_rows: Callable[[Wire], Wire], x: Wire, axis: Axes, keepdims: bool) -> Wire:
    """Reduce integers as the rows of a matrix. ONNX Runtime's reductions go through float64."""
    others = [i for i in range(x.ndim) if i not in axis]
    rows = reshaped(permuted(x.to(int64), [*axis, *others]), [_count(x, axis), _count(x, others)])
    kept = [1 if i in axis else length_of(x, i) for i in (range(x.ndim) if keepdims else others)]
    return reshaped(reduce_rows(rows), kept)


def _ones(count: Number) -> Wire:
    return expanded(scalar(1), [count])


@rule("sum", "operator")
def _sum(x: Wire, *, axis: Axes, dtype: DType | None, keepdims: bool) -> Wire:
    if x.dtype.kind == "float" or x.dtype.itemsize <= 2:
        return reduced("ReduceSum", _as_terms(x), axis, keepdims)
    return _exactly(lambda rows: op("MatMul", _ones(length_of(rows, 0)), rows), x, axis, keepdims)


@rule("prod", "operator")
def _prod(x: Wire, *, axis: Axes, dtype: DType | None, keepdims: bool) -> Wire:
    if x.dtype.kind == "float":
        return reduced("ReduceProd", x, axis, keepdims)

    def multiplied(rows: Wire) -> Wire:
        start, count = _ones(length_of(rows, 1)), length_of(rows, 0)
        return loop(lambda i, state: (None, [state[0] * op("Gather", rows, i)]), [start], count)[0]

    return _exactly(multiplied, x, axis, keepdims)


def _is_never_zero(length: Dim) -> bool:
    return (
        length != 0 if isinstance(length, int) else writer().nonempty.get(length) is writer().body
    )


@rule("mean", "operator")
def _mean(x: Wire, *, axis: Axes, keepdims: bool) -> Wire:
    if x.dtype.kind != "float":
        raise Unsupported("of integers")
    if all(_is_never_zero(x.dims[i]) for i in axis):
        if x.ndim == 4 and sorted(axis) == [2, 3] and keepdims and x.dtype.itemsize < 8:
            return op("GlobalAveragePool", x)  # Runtimes keep their own layout through this one.
        return reduced("ReduceMean", x, axis, keepdims)
    x = x if x.dtype.itemsize >= 4 else x.to(float32)  # The mean of nothing must be NaN.
    return reduced("ReduceSum", x, axis, keepdims) / scalar(_count(x, axis), x.dtype)


@rule("var")
def _var(x: Wire, *, axis: Axes, correction: float, keepdims: bool) -> Wire:
    if x.dtype.kind != "float":  # They lose their least first, as a float may not tell them apart.
        if x.dtype.itemsize > 2:
            least = _extreme("ReduceMin", x, axis=axis, keepdims=True)
            x = (x - least).to(uint64 if x.dtype.itemsize == 8 else uint32).shaped(x.dims)
        x = x.to(float64)
    centred = x - _mean(x, axis=axis, keepdims=True)
    freedom = scalar(_count(x, axis), float64) - scalar(correction, float64)
    divisor = where(freedom > 0, freedom, math.nan).to(x.dtype)
    return reduced("ReduceSum", centred * centred, axis, keepdims) / divisor


rule("std")(lambda x, **attributes: op("Sqrt", _var(x, **attributes)))


@rule("any")
def _any(x: Wire, *, axis: Axes, keepdims: bool) -> Wire:
    return reduced("ReduceMax", x.to(int32), axis, keepdims) > 0


@rule("all")
def _all(x: Wire, *, axis: Axes, keepdims: bool) -> Wire:
    return ~_any(~x, axis=axis, keepdims=keepdims)


def _extreme(operator: str, x: Wire, *, axis: Axes, keepdims: bool) -> Wire:
    result = reduced(operator, in_signed_order(x), axis, keepdims)
    if x.dtype.kind != "float":
        return from_signed_order(result, x.dtype)
    return where(_any(op("IsNaN", x), axis=axis, keepdims=keepdims), math.nan, result)


def position(operator: str, x: Wire, *, axis: int, keepdims: bool) -> Wire:
    find = partial(op, axis=axis, keepdims=int(keepdims))
    result = find(operator, in_signed_order(x))
    if x.dtype.kind != "float":
        return result
    is_nan = op("IsNaN", x)
    return where(_any(is_nan, axis=[axis], keepdims=keepdims), find("ArgMax", is_nan), result)


for _end in "Max", "Min":
    rule(_end.lower(), "operator")(partial(_extreme, f"Reduce{_end}"))
    rule(f"arg{_end.lower()}", "operator")(partial(position, f"Arg{_end}"))


@rule("cumulative_sum")
def _cumulative_sum(x: Wire, *, axis: int, dtype: DType | None) -> Wire:
    return op("CumSum", _as_terms(x), scalar(axis))


def scanned(advance: Callable[[Wire, Wire], Wire], start: Wire, x: Wire) -> Wire:
    """Return the stack of the states that `advance(state, row)` gives for the rows of `x`."""

    def take_row(number: Wire, state: list[Wire]) -> tuple[None, list[Wire]]:
        result = advance(state[0], op("Gather", x, number))
        return None, [result, result.shaped(start.dims)]

    count = length_of(x, 0)  # With no rows, a runtime cannot tell the shape.
    return reshaped(loop(take_row, [start], count)[1], [count, *lengths_of(start)])


@rule("cumulative_prod")
def _cumulative_prod(x: Wire, *, axis: int, dtype: DType | None) -> Wire:
    rows = swapped(_as_terms(x), 0, axis)
    ones = expanded(constant(1, rows.dtype), lengths_of(rows)[1:])
    return swapped(scanned(Wire.__mul__, ones, rows), 0, axis)
