"""Builds the stand-in for NVIDIA's driver and cuBLAS, and the backend's kernels for the host."""

import fcntl
import hashlib
import importlib.metadata
import itertools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from oarlock_cuda import _cache, _launcher, _toolkit

SOURCES = Path(__file__).parent / "standin"
ARCHITECTURE = 90
KERNELS_IN_A_LIBRARY = 120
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
    """Return the variables under which a new process finds two stand-in GPUs.

    Each library is named by all that goes into it, so an edit rebuilds only what it touches.
    """
    cache, sources = Path(cache), _launcher.kernel_sources()
    folder = cache / _digest(*sorted(SOURCES.iterdir()), Path(__file__))
    libraries = [folder / name for name in ("libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13")]
    parts = {cache / f"{_kernels_digest(share)}.so": share for share in _shares(sources)}
    variables = {
        "LD_PRELOAD": " ".join(map(str, libraries)),
        "STANDIN_KERNELS": ":".join(map(str, parts)),
        "XDG_CACHE_HOME": str(cache / _cache.entry_path("".join(sources), ARCHITECTURE).stem),
        "OARLOCK_CUDA_CACHE": "",
        "OARLOCK_CUDA_EXACT_BLOCKS": "1",
    }

    def store_sources():
        with mock.patch.dict(os.environ, variables):
            for source in sources:  # The stand-in takes a kernel's source in place of its cubin.
                _cache.store(_cache.entry_path(source, ARCHITECTURE), source.encode())

    folder.mkdir(parents=True, exist_ok=True)
    _once(folder, _build_driver, *libraries)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda part: _once(part, build_kernels, part, parts[part]), parts))
    _once(Path(variables["XDG_CACHE_HOME"]), store_sources)
    return variables


def _once(product, make, *arguments):
    with open(product.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers comes here.
        if not product.with_suffix(".complete").exists():
            make(*arguments)
            product.with_suffix(".complete").touch()


def _digest(*inputs):
    contents = [item.read_bytes() if isinstance(item, Path) else item for item in inputs]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def _shares(sources):
    """Yield lists of kernels that include the same header."""
    for _, group in itertools.groupby(sorted(sources), lambda source: source.splitlines()[0]):
        while share := list(itertools.islice(group, KERNELS_IN_A_LIBRARY)):
            yield share


def _kernels_digest(sources):
    headers = _included_by(sources[0])
    return _digest(sources, Path(__file__), *sorted(headers, key=lambda path: path.name))


def _included_by(text):
    found = set()
    for name in re.findall(r'#include ["<](\w+\.(?:cuh|h))[">]', text):
        paths = [folder / name for folder in (SOURCES, _toolkit.KERNEL_FOLDER)]
        for path in [path for path in paths if path.exists()][:1]:
            found |= {path} | _included_by(path.read_text())
    return found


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
