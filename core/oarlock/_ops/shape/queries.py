"""Questions about a tensor that read none of its elements."""

from typing import Any

from oarlock._base import dtypes
from oarlock._declare.catalog import composite
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.containers import SelectedRows
from oarlock._ops.creation.filled import full

__all__ = ["is_complex", "is_floating_point", "is_integer", "is_tensor", "numel", "rank", "shape"]


def is_tensor(x: object) -> bool:
    """Return whether `x` is a Tensor or a Variable."""
    return hasattr(type(x), "_is_tensor")


def checked_tensor(caller: str, x: object) -> Any:
    if not is_tensor(x):
        raise TypeError(f"{caller}: x must be a Tensor, got {type(x).__name__}")
    return x


@composite()
def is_complex(x: object) -> bool:
    """Return whether the dtype is complex."""
    return bool(checked_tensor("is_complex", x).dtype.kind == "complex")


@composite()
def is_floating_point(x: object) -> bool:
    """Return whether the dtype is a real floating-point one."""
    return bool(checked_tensor("is_floating_point", x).dtype.kind == "float")


@composite()
def is_integer(x: object) -> bool:
    """Return whether the dtype is an integer one, which bool is not."""
    return checked_tensor("is_integer", x).dtype.kind in ("int", "uint")


@composite(method=False, aliases={"x": "input"})
def shape(x: object) -> Tensor:
    """Return the lengths of the axes, as a vector of int64. For SelectedRows, of its block."""
    x = x.get_tensor()._tensor() if isinstance(x, SelectedRows) else x
    return asarray(checked_tensor("shape", x).shape, dtypes.int64)


@composite()
def numel(x: object) -> Tensor:
    """Return the number of elements, as a 0-D int64."""
    return full((), checked_tensor("numel", x).size, dtypes.int64)


@composite(aliases={"x": "input"})
def rank(x: object) -> Tensor:
    """Return the number of axes, as a 0-D int32."""
    return full((), checked_tensor("rank", x).ndim, dtypes.int32)
