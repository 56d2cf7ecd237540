"""ONNX's element types, and the dtypes that stand for them."""

from onnx import TensorProto

from oarlock._base import dtypes
from oarlock._base.dtypes import DType

_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}

ELEMENT_TYPES: dict[DType, int] = {
    dtype: TensorProto.DataType.Value(_ONNX_NAMES.get(dtype.name, dtype.name.upper()))
    for dtype in dtypes.ALL
}
