"""The device's memory. Its addresses are made up: reading one on the host would crash."""

import itertools
from typing import Any

import numpy as np

from oarlock import Tensor

DEVICE_COUNT = 2
# An address is a block's number times this, plus an offset into the block.
_SPACING = 2**32
# From 2**62 up, which is beyond any address of the host's.
_numbers = itertools.count(2**30)
_blocks: dict[int, Any] = {}


class Vault:
    def __init__(self, index: int) -> None:
        if index >= DEVICE_COUNT:
            raise ValueError(f"there are {DEVICE_COUNT} vaults")

    def allocate(self, size: int) -> int:
        if size >= _SPACING:
            raise MemoryError(f"a vault has no block of {size} bytes")
        number = next(_numbers)
        _blocks[number] = np.empty(size, np.uint8)
        return number * _SPACING

    def free(self, address: int, size: int) -> None:
        del _blocks[address // _SPACING]

    def upload(self, address: int, data: bytes) -> None:
        _view(address, [len(data)], "uint8")[...] = np.frombuffer(data, np.uint8)

    def download(self, address: int, size: int) -> Any:
        return _view(address, [size], "uint8")

    def synchronize(self) -> None:
        """Nothing is queued: a kernel has finished when it returns."""


def elements(x: Tensor) -> Any:
    """Return a tensor as the device sees it, which is an array over one of its blocks."""
    if x.size == 0:
        return np.empty(x.shape, x.dtype.name)
    strides = [stride * x.dtype.itemsize for stride in x.strides]
    return _view(x.data_ptr(), x.shape, x.dtype.name, strides)


def _view(address: int, shape: Any, dtype: str, strides: Any = None) -> Any:
    number, offset = divmod(address, _SPACING)
    return np.ndarray(shape, dtype, _blocks[number], offset, strides)
