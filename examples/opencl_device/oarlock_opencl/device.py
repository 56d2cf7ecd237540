"""A device's memory and its queue.

OpenCL's buffers are opaque, and oarlock wants addresses to which it can add offsets. So an address
is a buffer's number in its high bits, and an offset in the rest.
"""

import itertools
import struct
import threading
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import tools

from oarlock import Tensor

# The elements that one work-item takes, as a vector. The kernels are written for this number.
WIDTH = 16
TYPES = {"bool": "char", "int32": "int", "int64": "long", "float32": "float"}
_OFFSET_BITS = 40
# It never varies, since some drivers compile a kernel again for each size.
_GROUP = 32


@cache
def all_devices() -> list[Any]:
    """Return those with the full profile, which has 64-bit integers."""
    found: list[Any] = []
    with suppress(cl.Error):  # With no driver, there is no list of platforms.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return [item for item in found if item.profile == "FULL_PROFILE"]


def keeps_subnormals(device: Any) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.DENORM)


@cache
def source_of(name: str) -> str:
    return (resources.files(__package__) / "kernels" / f"{name}.cl").read_text()


def vectors_in(length: int) -> int:
    return -(-length // WIDTH)


def longs(*numbers: int) -> bytes:
    """Return a struct of longs, which is quicker to pass than as many arguments."""
    return struct.pack(f"{len(numbers)}q", *numbers)


class Device:
    """The five methods of `oarlock.plugin.Device`, and launching. The queue runs in order."""

    def __init__(self, device: Any) -> None:
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._pool = tools.MemoryPool(tools.ImmediateAllocator(self._queue))
        self._buffers: dict[int, Any] = {}
        self._new_numbers, self._free_numbers = itertools.count(1), list[int]()
        self._kernels: dict[tuple[str, str], Any] = {}
        self._launching = threading.Lock()  # A kernel object holds the arguments of one call.
        # A flag, and then an index that set it.
        self._bad_index: Any = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, 16)
        self._may_have_failed = False
        cl.enqueue_copy(self._queue, self._bad_index, np.zeros(2, np.int64))

    def allocate(self, size: int) -> int:
        try:
            buffer = self._pool.allocate(size)
        except (cl.MemoryError, cl.LogicError) as error:
            raise MemoryError(f"cannot allocate {size} bytes: {error}") from None
        try:
            number = self._free_numbers.pop()
        except IndexError:
            number = next(self._new_numbers)
        self._buffers[number] = buffer
        return number << _OFFSET_BITS

    def free(self, address: int, size: int) -> None:
        """Queued work may still use it, but comes before any work of its next owner."""
        del self._buffers[address >> _OFFSET_BITS]
        self._free_numbers.append(address >> _OFFSET_BITS)

    def upload(self, address: int, data: bytes) -> None:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        cl.enqueue_copy(self._queue, self._buffers[number], data, dst_offset=offset)

    def download(self, address: int, size: int) -> Any:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, data, self._buffers[number], src_offset=offset)
        self._raise_any_failure()
        return data

    def synchronize(self) -> None:
        self._queue.finish()
        self._raise_any_failure()

    def locate(self, x: Tensor | None) -> tuple[Any, int]:
        """Return a tensor's buffer and its offset in elements. An empty one has no buffer."""
        if x is None or x.size == 0:
            return None, 0
        number, offset = divmod(x.data_ptr(), 1 << _OFFSET_BITS)
        return self._buffers[number], offset // x.dtype.itemsize

    def launch(
        self, source: str, name: str, items: int, *arguments: Any, checks_indices: bool = False
    ) -> None:
        """Queue at least `items` work-items. A kernel that checks indices takes the flag last."""
        with self._launching:
            if (kernel := self._kernels.get((source, name))) is None:
                program = cl.Program(self._context, source).build("-w")
                kernel = self._kernels[source, name] = cl.Kernel(program, name)
            for position, argument in enumerate(arguments):
                kernel.set_arg(position, argument)
            if checks_indices:
                kernel.set_arg(len(arguments), self._bad_index)
                self._may_have_failed = True
            cl.enqueue_nd_range_kernel(self._queue, kernel, (items + -items % _GROUP,), (_GROUP,))

    def _raise_any_failure(self) -> None:
        with self._launching:
            if not self._may_have_failed:
                return
            self._may_have_failed, found = False, np.empty(2, np.int64)
            cl.enqueue_copy(self._queue, found, self._bad_index)
            if found[0]:
                cl.enqueue_copy(self._queue, self._bad_index, np.zeros(2, np.int64))
                raise IndexError(f"index {found[1]} is out of range")


@cache
def open_device(index: int) -> Device:
    if index >= len(all_devices()):
        raise ValueError(f"OpenCL offers {len(all_devices())} device(s)")
    return Device(all_devices()[index])


def run(
    name: str,
    items: int,
    tensors: list[Tensor | None],
    sizes: list[int],
    *others: Any,
    checks_indices: bool = False,
    **macros: object,
) -> None:
    """Launch a kernel of `kernels/`, named as FILE.FUNCTION. The last tensor is its result.

    It gets each tensor's buffer; then one struct of the count of work-items, the tensors' offsets
    and `sizes`; then `others`.
    """
    assert tensors[-1] is not None
    device = open_device(tensors[-1].place.index)
    buffers, offsets = zip(*map(device.locate, tensors), strict=True)
    file, function = name.split(".")
    source = _with_macros(file, **macros)
    arguments = *buffers, longs(items, *offsets, *sizes), *others
    device.launch(source, function, items, *arguments, checks_indices=checks_indices)


@cache
def _with_macros(file: str, **macros: object) -> str:
    lines = [f"#define {name} {value}\n" for name, value in macros.items()]
    return "".join([*lines, source_of("vectors"), source_of(file)])
