"""Compiles kernels with NVRTC.

It is called through ctypes: PyTorch pins NVIDIA's own bindings to its version of CUDA.
"""

import ctypes
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oarlock_cuda import _libraries

KERNEL_FOLDER = Path(__file__).parent / "kernels"
OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--minimal",
    "--fmad=false",  # So that results round as the CPU's do.
    "--no-cache",  # NVRTC's own cache would start the driver.
)
QUICKLY = "--Ofast-compile=max"  # Halves the time, for cubins that are discarded.
# The first NVRTC to know each of these, none of which changes a result.
_FIRST_VERSIONS = {"--minimal": (12, 4), QUICKLY: (12, 6), "--no-cache": (12, 9)}


@functools.cache
def headers() -> dict[str, bytes]:
    paths = sorted([*KERNEL_FOLDER.glob("*.h"), *KERNEL_FOLDER.glob("*.cuh")])
    return {path.name: path.read_bytes() for path in paths}


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    nvrtc = ctypes.CDLL(_libraries.load("nvrtc"))
    nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
    return nvrtc


def compiler_version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_source(source: str, architecture: int, *more_options: str) -> bytes:
    """Return a cubin. It is for one architecture: a driver may be too old for NVRTC's PTX."""
    nvrtc, version, program = _nvrtc(), compiler_version(), ctypes.c_void_p()
    names, texts = _strings(map(str.encode, headers())), _strings(headers().values())
    if status := nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"kernel.cu", len(names), texts, names
    ):
        raise RuntimeError(f"NVRTC could not start: {nvrtc.nvrtcGetErrorString(status).decode()}")
    try:
        wanted = *OPTIONS, *more_options, f"--gpu-architecture=sm_{architecture}"
        options = [item.encode() for item in wanted if version >= _FIRST_VERSIONS.get(item, ())]
        if status := nvrtc.nvrtcCompileProgram(program, len(options), _strings(options)):
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            text = log.rstrip(b"\0").decode(errors="replace").strip()
            raise RuntimeError(
                f"NVRTC {version[0]}.{version[1]} gave {nvrtc.nvrtcGetErrorString(status).decode()}"
                f" for sm_{architecture}: {text}"
            )
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _strings(items: Iterable[bytes]) -> Any:
    listed = list(items)
    return (ctypes.c_char_p * len(listed))(*listed)


def _output(program: ctypes.c_void_p, get_size: Any, get: Any) -> bytes:
    size = ctypes.c_size_t()
    get_size(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    get(program, buffer)
    return buffer.raw
