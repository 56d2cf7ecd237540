"""Builds the stand-in for NVIDIA's driver and cuBLAS, and the backend's kernels for the host."""

import fcntl
import hashlib
import importlib.metadata
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from oarlock_cuda import _cache, _launcher, _toolkit

SOURCES = Path(__file__).parent / "standin"
ARCHITECTURE = 90
# Switching between fibers is a long jump that fortified builds refuse.
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]


def compile_library(output, *arguments):
    result = subprocess.run(
        ["c++", *FLAGS, "-o", output, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[:4000]
    return output


def build_kernels(output, sources, headers=_toolkit.KERNEL_FOLDER):
    """A misaligned load, which is fatal on a GPU, is so here too."""
    output.with_suffix(".cpp").write_text("".join(sources))
    traps = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
    flags = ["-O1", "-ffp-contract=off", *traps, f"-I{SOURCES}", f"-I{headers}"]
    return compile_library(output, *flags, output.with_suffix(".cpp"))


def build(cache):
    """Return the variables under which a new process finds two stand-in GPUs."""
    sources = _launcher.kernel_sources()
    files = [path.read_bytes() for path in sorted([*SOURCES.iterdir(), Path(__file__)])]
    key = repr((sources, files, _cache.entry_path("", ARCHITECTURE).name))
    folder = Path(cache) / hashlib.sha256(key.encode()).hexdigest()[:16]
    parts = [folder / f"kernels{index}.so" for index in range(8)]
    libraries = [folder / name for name in ("libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13")]
    variables = {
        "LD_PRELOAD": " ".join(map(str, libraries)),
        "STANDIN_KERNELS": ":".join(map(str, parts)),
        "XDG_CACHE_HOME": str(folder),
        "OARLOCK_CUDA_CACHE": "",
        "OARLOCK_CUDA_EXACT_BLOCKS": "1",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers comes here.
        if (folder / "complete").exists():
            return variables
        _build_driver(*libraries)
        shares = [sources[index :: len(parts)] for index in range(len(parts))]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(build_kernels, parts, shares))
        with mock.patch.dict(os.environ, variables):
            for source in sources:  # The stand-in takes a kernel's source in place of its cubin.
                _cache.store(_cache.entry_path(source, ARCHITECTURE), source.encode())
        (folder / "complete").touch()
    return variables


def _build_driver(driver, blas, blas_lt):
    files = importlib.metadata.files("nvidia-cuda-runtime")
    include = next(path for path in files if path.name == "cuda.h").locate().parent
    for library, *inputs in [
        (driver, *(SOURCES / name for name in ("driver.cpp", "device.cpp", "block.cpp"))),
        (blas, SOURCES / "blas.cpp", driver),
        (blas_lt, "-xc++", os.devnull),  # So that the real one is not loaded beside it.
    ]:
        compile_library(
            library, "-O2", f"-isystem{include}", f"-Wl,-soname,{library.name}", *inputs
        )
