"""Moving tensors between ranks, staged through the host. All ranks must make the same call."""

from collections.abc import Iterator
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

# Before MPI 4, counts and offsets are 32-bit, in the library's own sums of bytes too.
_PIECE_BYTES = 2**27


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
    return _flat_bytes(_native.to_numpy(tensor))


def _flat_bytes(array: Any) -> Any:
    return array.reshape(-1).view("uint8")


def _pieces(array: Any) -> Iterator[Any]:
    """Yield views of a flat array that MPI can count."""
    length = _PIECE_BYTES // array.itemsize
    return (array[start : start + length] for start in range(0, len(array), length))


def combine(array: Any, op: ReduceOp) -> None:
    """Reduce a flat, contiguous NumPy array in place."""
    import numpy as np

    if world().size == 1:
        return
    for piece in _pieces(array):
        if op in (ReduceOp.MAX, ReduceOp.MIN):
            _choose(piece, np.maximum if op is ReduceOp.MAX else np.minimum)
        else:
            _accumulate(piece, world().mpi.PROD if op is ReduceOp.PROD else world().mpi.SUM)
    if op is ReduceOp.AVG:
        with np.errstate(all="ignore"):
            array /= world().size


def _choose(piece: Any, choose: Any) -> None:
    """MPI does not specify NaN's behaviour, and some implementations compare unsigned as signed."""
    import numpy as np

    def apply(incoming: Any, totals: Any, _type: object) -> None:
        target = np.frombuffer(totals, piece.dtype)
        choose(np.frombuffer(incoming, piece.dtype), target, out=target)

    mpi = world().mpi
    method = mpi.Op.Create(apply, commute=True)
    try:
        with np.errstate(invalid="ignore"):
            world().communicator.Allreduce(mpi.IN_PLACE, piece, method)
    finally:
        method.Free()


def _accumulate(piece: Any, method: Any) -> None:
    # Open MPI's vector code saturates 8- and 16-bit integers. The low bits of a wider result wrap.
    totals = piece.astype("uint32") if piece.itemsize < 4 else piece
    world().communicator.Allreduce(world().mpi.IN_PLACE, totals, method)
    if totals is not piece:
        piece[...] = totals


def _broadcast(data: Any, source: int) -> None:
    for piece in _pieces(data):
        world().communicator.Bcast(piece, source)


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
        _broadcast(_bytes(values), source)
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
    parts = np.split(joined, rows.cumsum()[:-1])
    if joined.nbytes <= _PIECE_BYTES:
        counts = [part.nbytes for part in parts]
        world().communicator.Allgatherv(_bytes(own), (_flat_bytes(joined), counts))
    else:
        _flat_bytes(parts[world().rank])[...] = _bytes(own)
        for source, part in enumerate(parts):
            _broadcast(_flat_bytes(part), source)
    return [
        asarray(part if own.ndim else part.reshape(()), device=tensor.place, copy=True)
        for part in parts
    ]
