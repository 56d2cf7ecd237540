"""Loads the native launch library, and gives it callbacks to compile and to find libraries."""

import ctypes
import functools
import importlib.resources
import sys
import warnings
from collections.abc import Callable
from typing import Any

from oarlock.plugin import Backend
from oarlock_cuda import _cache, _libraries
from oarlock_cuda._compilations import compilations

_FAILED, _ANSWERED, _INTERRUPTED = range(3)  # As in services.h.
_Service = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)


def set_up(backend: Backend) -> str | None:
    """Declare the kernels and start the driver. Return why no GPU can be used, or None."""
    if sys.platform != "linux":
        return "it runs on Linux only"
    backend.load_library(_library_path())
    try:
        _libraries.require("nvrtc")
    except RuntimeError as error:
        return str(error)
    backend.compilations.update(compilations(kernel_sources()))
    text = ctypes.create_string_buffer(512)  # An OarlockError.
    version = _libraries.cuda_version()
    if _library().oarlock_cuda_connect(_compile, _find_library, version, text) != 0:
        return text.value.decode(errors="replace")
    backend.details["devices"] = text.value.decode(errors="replace")
    backend.details["cuda"] = str(version)
    return None


def kernel_sources() -> list[str]:
    """Return the source of each kernel: an include, any generated code, and its entry point."""
    return str(_library().oarlock_cuda_sources().decode()).split("\f")[:-1]


def _library_path() -> str:
    return str(importlib.resources.files("oarlock_cuda") / "liblauncher.so")


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(_library_path())
    library.oarlock_cuda_sources.restype = ctypes.c_char_p
    library.oarlock_cuda_reply.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
    return library


def _service(function: Callable[[str, int], bytes]) -> Any:
    def serve(request: bytes, number: int, reply: int) -> int:
        try:
            answer, outcome = function(request.decode(), number), _ANSWERED
        except BaseException as error:  # No exception can propagate through C, not even Ctrl-C.
            answer = (str(error) or type(error).__name__).encode(errors="replace")
            outcome = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else _FAILED
        _library().oarlock_cuda_reply(reply, answer, len(answer))
        return outcome

    return _Service(serve)


def _optional_library(name: str, _: int) -> bytes:
    """Load it and return its name, or nothing if it is missing. The launch code asks once."""
    try:
        return _libraries.load(name).encode()
    except RuntimeError as error:
        warnings.warn(f"{error}. Slower kernels take its place", RuntimeWarning, stacklevel=3)
        return b""


_compile = _service(_cache.cubin_for)
_find_library = _service(_optional_library)
