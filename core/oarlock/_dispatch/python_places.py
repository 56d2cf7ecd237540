"""Kinds of place that a plugin writes in Python."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from oarlock import _native


class Device(Protocol):
    """The memory of one device. Sizes count bytes, and are never 0.

    Any thread may call these. Work runs in the order of these calls and the kernels'.
    """

    def allocate(self, size: int, /) -> int:
        """Return an address: a positive multiple of 16. oarlock adds offsets and never reads it."""

    def free(self, address: int, size: int, /) -> None:
        """Take back what `allocate` gave. Queued work may still use it.

        The garbage collector may call this at any moment, also during another of these calls.
        """

    def upload(self, address: int, data: bytes, /) -> None:
        """Copy `data` to the device."""

    def download(self, address: int, size: int, /) -> Any:
        """Return that memory as bytes, or as any other contiguous buffer."""

    def synchronize(self) -> None:
        """Wait for queued work. This and `download` raise what a queued kernel found wrong."""


_METHODS = [name for name in vars(Device) if not name.startswith("_")]


class PythonPlaceKind:
    """As the native PlaceKind. It asks the plugin for each device once."""

    def __init__(self, open_device: Callable[[int], Device]) -> None:
        if not callable(open_device):
            raise TypeError(
                f"a place needs a function from a number to a device, got {open_device!r}"
            )
        self._open_device = open_device
        self._opened: dict[int, _native.Device] = {}
        self._opening = threading.RLock()

    def open(self, index: int, name: str) -> _native.Device:
        with self._opening:
            if index not in self._opened:
                driver = self._open_device(index)
                if missing := [item for item in _METHODS if not callable(getattr(driver, item, 0))]:
                    raise TypeError(f"the device {name} lacks {', '.join(missing)}: got {driver!r}")
                self._opened[index] = _native.open_python_device(driver, index, name)
            return self._opened[index]
