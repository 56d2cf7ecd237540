"""Finds NVIDIA's libraries, which the extras `cuda` and `cuda12` install."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
from pathlib import Path

_EXTRAS = {13: "cuda", 12: "cuda12"}  # By CUDA's major version, in order of preference.
_PACKAGES = {"nvrtc": "nvidia-cuda-nvrtc", "cublas": "nvidia-cublas"}
# What each library loads by name alone, and so would not find in its package's folder.
_COMPANIONS = {"nvrtc": "libnvrtc-builtins.so.*", "cublas": "libcublasLt.so.*"}


class MissingLibraryError(RuntimeError):
    def __init__(self, name: str, version: int) -> None:
        super().__init__(
            f"NVIDIA's {name} library for CUDA {version} is missing; install oarlock with its "
            f'extra, as in: pip install ".[{_EXTRAS[version]}]"'
        )


@functools.cache
def cuda_version() -> int:
    """Return the newest major version that the driver can run, of those installed if any is.

    PyTorch may have brought either, and its being loaded makes no difference.
    """
    if chosen := os.environ.get("OARLOCK_CUDA_VERSION"):
        if chosen not in map(str, _EXTRAS):
            raise RuntimeError(f"OARLOCK_CUDA_VERSION must be 12 or 13, not {chosen!r}")
        return int(chosen)
    driver = _driver_version()
    usable = [version for version in _EXTRAS if version <= driver] or list(_EXTRAS)
    return next((version for version in usable if _files("nvrtc", version)), usable[0])


def require(name: str) -> None:
    """Raise an error that says what to install if a library is missing. It is not loaded."""
    if not _files(name, cuda_version()):
        raise MissingLibraryError(name, cuda_version())


def load(name: str) -> str:
    """Load "nvrtc" or "cublas", and return the name by which the loader now knows it."""
    library = f"lib{name}.so.{cuda_version()}"
    try:
        ctypes.CDLL(library, os.RTLD_NOLOAD)  # A second copy would get this one's companion.
    except OSError:
        require(name)
        for pattern in (_COMPANIONS[name], library):
            for path in _files(name, cuda_version()):
                if path.match(pattern):
                    ctypes.CDLL(str(path))
    return library


@functools.cache
def _files(name: str, version: int) -> list[Path]:
    package = _PACKAGES[name] + ("-cu12" if version == 12 else "")
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return [Path(file.locate()) for file in importlib.metadata.files(package) or ()]
    return []


def _driver_version() -> int:
    """Return CUDA's major version as the driver gives it, or 0. The driver is not started."""
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000
