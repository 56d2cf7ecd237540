"""Methods that are short for a conversion, or for making a tensor like this one."""

from typing import Any

from oarlock._base.dtypes import DTypeLike, float32, int64
from oarlock._base.places import HOST, CUDAPlace
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Ints, Operand
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.shape.eager import is_packed


@composite()
def cpu(x: Tensor, /) -> Tensor:
    """As `x.to("cpu")`."""
    return x.to(HOST)


@composite()
def cuda(x: Tensor, /, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """Return `x` on a GPU, by default its own or the first. Later calls always see a whole copy."""
    if device_id is None and x.place.kind == "gpu":
        return x
    return x.to(CUDAPlace(device_id or 0))


@composite()
def float(x: Tensor, /) -> Tensor:
    """Return `x` as float32: itself, if it is that already."""
    return x.astype(float32, copy=False)


@composite()
def long(x: Tensor, /) -> Tensor:
    """Return `x` as int64: itself, if it is that already."""
    return x.astype(int64, copy=False)


@composite()
def type_as(x: Tensor, /, other: Tensor) -> Tensor:
    """Return `x` in the dtype of `other`: itself, if it has that already."""
    return x.astype(other.dtype, copy=False)


@composite()
def contiguous(x: Tensor, /) -> Tensor:
    """Return `x` if it is known to be C-contiguous, which in a graph it is not, or else a clone."""
    return x if type(x) is Tensor and is_packed(x) else x.clone()


def _new(x: Tensor, size: Ints, value: Any, dtype: DTypeLike | None, device: Any) -> Tensor:
    return full(size, value, x.dtype if dtype is None else dtype, device=device or x.place)


@composite(gathers_ints=True)
def new_zeros(
    x: Tensor, /, size: Ints, *, dtype: DTypeLike | None = None, device: object = None
) -> Tensor:
    """As `zeros`, by default with the dtype and place of `x`."""
    return _new(x, size, 0, dtype, device)


@composite(gathers_ints=True)
def new_ones(
    x: Tensor, /, size: Ints, *, dtype: DTypeLike | None = None, device: object = None
) -> Tensor:
    """As `ones`, by default with the dtype and place of `x`."""
    return _new(x, size, 1, dtype, device)


@composite()
def new_full(
    x: Tensor,
    /,
    size: Ints,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: object = None,
) -> Tensor:
    """As `full`, by default with the dtype and place of `x`."""
    return _new(x, size, fill_value, dtype, device)
