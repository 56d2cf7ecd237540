"""The opset that is written, and the dtypes in which its operators are used.

Those are the ones that the standard allows and ONNX Runtime has a CPU kernel for. It computes
float16 in float32 by itself, so that counts wherever float32 does.
"""

from oarlock._base import dtypes
from oarlock._base.dtypes import DType

OPSET, IR_VERSION = 20, 9

_SINGLE = "float16 float32"
_FLOATS = f"{_SINGLE} float64"
_WIDE = f"{_FLOATS} int32 int64"
_INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_ROWS = {
    "Acos Acosh Asin Asinh Atan Atanh Cosh Erf Sinh Tan Gelu HardSigmoid HardSwish": _SINGLE,
    "AveragePool Conv ConvTranspose GlobalAveragePool LayerNormalization": _SINGLE,
    "Det LogSoftmax Sigmoid": _SINGLE,
    "BatchNormalization Ceil Cos DFT Exp Floor IsInf IsNaN Log MaxPool": _FLOATS,
    "Pow Reciprocal ReduceMean Round Sin Softmax Sqrt Tanh": _FLOATS,
    "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mod Mul Sub": f"{_FLOATS} {_INTEGERS}",
    "Equal": f"{_FLOATS} {_INTEGERS} bool",
    "Expand": f"{_FLOATS} {_INTEGERS} bool",
    "CumSum MatMul Neg Pad ReduceProd ReduceSum Sign TopK Where": _WIDE,
    "ArgMax ArgMin Clip ReduceMax ReduceMin": _WIDE,
    "Max Min": f"{_WIDE} uint64",
}
_DTYPES = {
    operator: {dtypes.BY_NAME[name] for name in names.split()}
    for operators, names in _ROWS.items()
    for operator in operators.split()
}
# These give the same bits for uint64 as for int64.
_WRAPPING = ("CumSum", "MatMul", "Neg", "Pad", "ReduceProd", "ReduceSum", "Where")


ON_COMPLEX = "on complex numbers"


class Unsupported(Exception):
    """A rule cannot export this call. The message goes after the op's name."""


def working_dtype(operator: str, dtype: DType) -> DType:
    """Return the dtype in which an operator computes what it would give in `dtype`."""
    if dtype in (offered := _DTYPES.get(operator, [dtype])):
        return dtype
    if dtype.kind == "complex":
        raise Unsupported(ON_COMPLEX)
    if dtype is dtypes.bfloat16:
        return dtypes.float32
    wider = dtypes.int32 if dtype.itemsize < 4 else dtypes.int64
    fits = dtype.kind != "float" and (dtype is not dtypes.uint64 or operator in _WRAPPING)
    if fits and wider in offered:
        return wider
    raise Unsupported(f"in {dtype.name}")
