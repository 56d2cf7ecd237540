"""Integer products, and rounding to the integers that they take."""

from oarlock._base.dtypes import float32, int8, int32, uint8
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, constant, node, writer

_LARGEST_NARROW = 64


def _unsigned(codes: Wire, zero_point: Wire | None) -> tuple[Wire, Wire | None]:
    if codes.dtype is uint8:
        return codes, zero_point
    zero_point = constant(0, int8) if zero_point is None else zero_point
    return (codes.to(int32) + 128).to(uint8), (zero_point.to(int32) + 128).to(uint8)


def _is_narrow(weight: Wire) -> bool:
    tensor = writer().initializers.get(weight.name)
    return tensor is not None and bool((abs(tensor.numpy().astype(int)) <= _LARGEST_NARROW).all())


@rule("integer_linear", "operator")
def _integer_linear(
    x: Wire, weight: Wire, zero_point: Wire | None, weight_zero_point: Wire | None
) -> Wire:
    """Runtimes are exact on uint8. With int8 they are quicker, but large weights may saturate."""
    if not isinstance(depth := weight.dims[0], int) or not depth:
        raise Unsupported("that may have no terms")  # ONNX Runtime then leaves its result unset.
    x, zero_point = _unsigned(x, zero_point)
    if not _is_narrow(weight):
        weight, weight_zero_point = _unsigned(weight, weight_zero_point)
    (name,) = node("MatMulInteger", [x, weight, zero_point, weight_zero_point])
    return Wire(name, int32)


@rule("dynamic_quantize", "operator")
def _dynamic_quantize(x: Wire) -> list[Wire]:
    return list(map(Wire, node("DynamicQuantizeLinear", [x], 3), (uint8, float32, uint8)))
