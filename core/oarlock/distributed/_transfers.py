"""Moving tensors between ranks, staged through the host. All ranks must make the same call."""

from enum import Enum
from typing import Any

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._base.places import HOST
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock.distributed._world import world

# MPI has no arithmetic on these.
_REDUCED_IN = {
    dtypes.bool_: dtypes.int32,
    dtypes.float16: dtypes.float32,
    dtypes.bfloat16: dtypes.float32,
}


class ReduceOp(Enum):
    """How `all_reduce` combines the ranks' elements."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


def _on_host(tensor: Tensor, dtype: DType) -> Tensor:
    """Return a contiguous copy."""
    return _native.copy_as("distributed", tensor, dtype, HOST._device)


def _as(like: Tensor, tensor: Tensor) -> Tensor:
    if (tensor.dtype, tensor.place) == (like.dtype, like.place):
        return tensor
    return _native.copy_as("distributed", tensor, like.dtype, like.place._device)


def _elements(tensor: Tensor) -> Any:
    return _native.to_numpy(tensor).reshape(-1)


def _bytes(tensor: Tensor) -> Any:
    return _elements(tensor).view("uint8")


def combine(array: Any, op: ReduceOp) -> None:
    """Reduce a contiguous NumPy array in place."""
    import numpy as np

    mpi, communicator = world().mpi, world().communicator
    if world().size == 1:
        return
    if op in (ReduceOp.MAX, ReduceOp.MIN):
        # MPI does not specify NaN's behaviour, and some implementations compare unsigned as signed.
        with np.errstate(invalid="ignore"):
            choose = np.maximum if op is ReduceOp.MAX else np.minimum

            def apply(incoming: Any, totals: Any, _type: object) -> None:
                target = np.frombuffer(totals, array.dtype)
                choose(np.frombuffer(incoming, array.dtype), target, out=target)

            method = mpi.Op.Create(apply, commute=True)
            try:
                communicator.Allreduce(mpi.IN_PLACE, array, method)
            finally:
                method.Free()
        return
    communicator.Allreduce(mpi.IN_PLACE, array, mpi.PROD if op is ReduceOp.PROD else mpi.SUM)
    if op is ReduceOp.AVG:
        with np.errstate(all="ignore"):
            array /= world().size


def reduced(tensor: Tensor, op: ReduceOp, may_overwrite: bool = False) -> Tensor:
    """Return the all-reduce of a tensor. If it may be overwritten, it must be contiguous."""
    dtype = _REDUCED_IN.get(tensor.dtype, tensor.dtype)
    is_usable = may_overwrite and tensor.place is HOST and tensor.dtype is dtype
    totals = tensor if is_usable else _on_host(tensor, dtype)
    combine(_elements(totals), op)
    return _as(tensor, totals)


def overwrite_from(source: int, tensor: Tensor) -> None:
    """Give `tensor` the elements that it has on the rank `source`."""
    if world().size > 1:
        values = _on_host(tensor, tensor.dtype)
        world().communicator.Bcast(_bytes(values), source)
        if world().rank != source:
            tensor.set_value(values)


def gathered(tensor: Tensor) -> list[Tensor]:
    """Return every rank's tensor. Their first lengths may differ."""
    import numpy as np

    own = _on_host(tensor, tensor.dtype)
    if world().size == 1:
        return [_as(tensor, own)]
    rows = np.zeros(world().size, np.int64)
    world().communicator.Allgather(np.array([len(own) if own.ndim else 1], np.int64), rows)
    joined = np.empty((rows.sum(), *own.shape[1:]), dtypes.numpy_dtype(own.dtype))
    counts = (rows * joined[:1].nbytes).tolist()
    world().communicator.Allgatherv(_bytes(own), (joined.reshape(-1).view("uint8"), counts))
    parts = np.split(joined, rows.cumsum()[:-1])
    return [
        asarray(part if own.ndim else part.reshape(()), device=tensor.place, copy=True)
        for part in parts
    ]
