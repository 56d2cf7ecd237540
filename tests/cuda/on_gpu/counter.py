import ctypes

from oarlock import introspect


class Counter:
    """One of the stand-in's counts, from now on. A real driver has none to check."""

    def __init__(self, name):
        self._cell = None
        if "Stand-in" in introspect.find_backend("cuda").details["devices"]:
            self._cell = ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"standin_{name}")
            self._start = self._cell.value

    def require(self, count):
        if self._cell is not None:
            found = self._cell.value - self._start
            assert found == count, f"{found} in place of {count}"
