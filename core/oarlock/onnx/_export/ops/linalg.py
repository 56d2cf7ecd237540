"""Products of matrices, and determinants."""

from dataclasses import replace
from functools import partial

from oarlock._base.dtypes import bool_, int64
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, op

rule("det")(partial(op, "Det"))


@rule("matmul", "operator")
def matmul(x: Wire, y: Wire) -> Wire:
    if x.dtype is bool_:
        return op("MatMul", x.to(int64), y.to(int64))
    return op("MatMul", x, y)


@rule("linear", "operator")
def _linear(x: Wire, weight: Wire, bias: Wire | None) -> Wire:
    result = matmul(x, weight)
    if bias is not None:
        result = result + bias.to(result.dtype)
    return replace(result, projection=(x, weight, bias))
