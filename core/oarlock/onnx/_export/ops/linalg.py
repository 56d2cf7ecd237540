"""Products of matrices, and determinants."""

from dataclasses import replace
from functools import partial

from oarlock._base.dtypes import bool_, int64, uint8
from oarlock._base.places import HOST
from oarlock._interchange.arrays import asarray
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, constant, node, op, writer

rule("det")(partial(op, "Det"))


@rule("matmul", "operator")
def matmul(x: Wire, y: Wire) -> Wire:
    if x.dtype is bool_:
        return op("MatMul", x.to(int64), y.to(int64))
    if x.codes and min(x.ndim, y.ndim) > 1 and (weight := _as_codes(y)):
        (name,) = node("MatMulInteger", [x.codes[0], weight[0], x.codes[1], weight[1]])
        return Wire(name, x.dtype)
    return op("MatMul", x, y)


def _as_codes(weight: Wire) -> tuple[Wire, Wire] | None:
    """Return a weight of small integers as uint8 and a zero point. Runtimes multiply those many
    times faster than int32, and exactly, whereas sums of products with int8 may saturate.
    """
    tensor = writer().initializers.get(weight.name)
    if tensor is None or not tensor.size:
        return None
    values = tensor.numpy()
    lowest = int(values.min(initial=0))
    if int(values.max(initial=0)) - lowest > 255:
        return None
    name = writer().fresh_name("codes")
    writer().initializers[name] = asarray((values - lowest).astype("uint8"), device=HOST)
    return Wire(name, uint8, weight.shape), constant(-lowest, uint8)


@rule("linear", "operator")
def _linear(x: Wire, weight: Wire, bias: Wire | None) -> Wire:
    result = matmul(x, weight)
    if bias is not None:
        result = result + bias.to(result.dtype)
    return replace(result, projection=(x, weight, bias))
