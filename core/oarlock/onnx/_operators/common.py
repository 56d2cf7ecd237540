"""Small helpers that several families of operators share."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import oarlock as ol
from oarlock._base.dtypes import DType
from oarlock._declare.shapes import checked_axis
from oarlock._native import Tensor
from oarlock.onnx._dtypes import DTYPES

Flag: TypeAlias = Literal[0, 1]


def axis_of(x: Any, axis: int, added: int = 0) -> int:
    """Return an axis from the start. `added` counts the axes that the result has beyond `x`."""
    return checked_axis("axis", axis, x.ndim + added)


def in_dtype(x: Tensor, dtype: DType | int) -> Tensor:
    """`dtype` may be an element type."""
    return ol.astype(x, DTYPES[dtype] if isinstance(dtype, int) else dtype, copy=False)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Return a vector as a tensor that broadcasts along one of `rank` axes."""
    return vector[(..., *[None] * (rank - 1 - axis))] if axis < rank - 1 else vector


def as_scalar(x: Any) -> Any:
    """Exporters also give a scalar as a vector of one. A number or None stays as it is."""
    return ol.reshape(x, []) if getattr(x, "ndim", 0) else x


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """Merge the axes before `axis` into rows, and the others into columns."""
    return ol.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def pairs_of(widths: Sequence[Any], count: int) -> list[tuple[Any, Any]]:
    """ONNX lists what goes before each axis, and then what goes after each."""
    if len(widths) != 2 * count:
        raise ValueError(f"it needs {2 * count} pads, got {len(widths)}")
    return list(zip(widths[:count], widths[count:], strict=True))


def lowest(dtype: DType) -> Any:
    if dtype.kind in ("int", "uint"):
        return ol.iinfo(dtype).min
    return -math.inf if dtype.kind == "float" else False
