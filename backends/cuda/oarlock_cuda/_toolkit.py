"""NVIDIA's compiler and libraries, which the extra `cuda` installs."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

KERNEL_FOLDER = Path(__file__).parent / "kernels"
OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--minimal",
    "--fmad=false",  # So that results round as the CPU's do.
    "--no-cache",  # NVRTC's own cache would start the driver.
)
QUICKLY = "--Ofast-compile=max"  # Halves the time, for cubins that are discarded.
# The NVRTC in use may be an older one that another library loaded. These change no result.
_FIRST_VERSIONS = {"--minimal": (12, 4), QUICKLY: (12, 6), "--no-cache": (12, 9)}

_INSTALL = 'install oarlock with its extra, as in: pip install ".[cuda]"'


def missing_extra() -> str | None:
    """Return what to do if the extra is not installed. Nothing is loaded."""
    for name in ("cuda", "cuda.bindings", "cuda.pathfinder"):
        if importlib.util.find_spec(name) is None:
            return f"NVIDIA's Python packages are missing; {_INSTALL}"
    return None


def load_library(name: str) -> str:
    """Load one of NVIDIA's libraries, with those that it needs, and return its path."""
    from cuda import pathfinder

    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise RuntimeError(f"NVIDIA's {name} library is missing; {_INSTALL}") from None


@functools.cache
def headers() -> dict[str, bytes]:
    paths = sorted([*KERNEL_FOLDER.glob("*.h"), *KERNEL_FOLDER.glob("*.cuh")])
    return {path.name: path.read_bytes() for path in paths}


@functools.cache
def _nvrtc() -> Any:
    load_library("nvrtc")
    from cuda.bindings import nvrtc

    return nvrtc


def compiler_version() -> str:
    _, major, minor = _nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def _is_known(option: str) -> bool:
    return tuple(_nvrtc().nvrtcVersion()[1:]) >= _FIRST_VERSIONS.get(option, ())


def compile_source(source: str, architecture: int, *more_options: str) -> bytes:
    """Return a cubin. It is for one architecture: a driver may be too old for NVRTC's PTX."""
    nvrtc = _nvrtc()
    names = [name.encode() for name in headers()]
    status, program = nvrtc.nvrtcCreateProgram(
        source.encode(), b"kernel.cu", len(names), list(headers().values()), names
    )
    if status:
        raise RuntimeError(f"NVRTC could not start: {status.name}")
    try:
        target = f"--gpu-architecture=sm_{architecture}"
        options = [item.encode() for item in (*OPTIONS, *more_options, target) if _is_known(item)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            text = log.rstrip(b"\0").decode(errors="replace").strip()
            raise RuntimeError(
                f"NVRTC {compiler_version()} gave {status.name} for sm_{architecture}: {text}"
            )
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])
    get(program, buffer)
    return bytes(buffer)
