"""ONNX's element types, and the dtypes that stand for them."""

from onnx import TensorProto

from oarlock._base import dtypes
from oarlock._base.dtypes import DType

_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}

ELEMENT_TYPES: dict[DType, int] = {
    dtype: TensorProto.DataType.Value(_ONNX_NAMES.get(dtype.name, dtype.name.upper()))
    for dtype in dtypes.ALL
}
# The values of the integer types that are narrower than a byte. Tensors give each element a byte.
NARROW: dict[int, range] = {
    TensorProto.INT4: range(-8, 8),
    TensorProto.UINT4: range(16),
    TensorProto.INT2: range(-2, 2),
    TensorProto.UINT2: range(4),
}
DTYPES: dict[int, DType] = {
    **{element: dtype for dtype, element in ELEMENT_TYPES.items()},
    **{element: dtypes.int8 if held.start else dtypes.uint8 for element, held in NARROW.items()},
}


def element_name(element: int) -> str:
    """Return such as "float" or "int64"."""
    if element == TensorProto.UNDEFINED or element not in TensorProto.DataType.values():
        raise ValueError(f"{element} is no element type of ONNX's")
    return str(TensorProto.DataType.Name(element)).lower()
