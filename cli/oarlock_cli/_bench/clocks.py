"""Timers that include the asynchronous work queued on a device."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import oarlock


def clock_for(place: str) -> Callable[[], float]:
    if place == "cpu":
        return time.perf_counter
    if place == "gpu":
        return _EventClock()

    def waiting_clock() -> float:
        oarlock.synchronize(place)
        return time.perf_counter()

    return waiting_clock


class _EventClock:
    """Times the first GPU with CUDA events on the default stream, which waits for the others."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self._events = [ctypes.c_void_p(), ctypes.c_void_p()]
        self._seconds = 0.0
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxPushCurrent_v2", context)
        for event in self._events:
            self._call("cuEventCreate", ctypes.byref(event), 0)
            self._call("cuEventRecord", event, None)

    def __call__(self) -> float:
        self._events.reverse()
        before, now = self._events
        milliseconds = ctypes.c_float()
        self._call("cuEventRecord", now, None)
        self._call("cuEventSynchronize", now)
        self._call("cuEventElapsedTime_v2", ctypes.byref(milliseconds), before, now)
        self._seconds += milliseconds.value / 1e3
        return self._seconds

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")
