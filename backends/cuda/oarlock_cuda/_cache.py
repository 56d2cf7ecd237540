"""Compiled kernels on disk. An entry is a checksum and then a cubin."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

from oarlock_cuda import _toolkit

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cubin_for(source: str, architecture: int) -> bytes:
    """Return the compiled source. An entry that is missing or damaged is built again."""
    path = entry_path(source, architecture)
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(path, cubin := entry[_CHECKSUM_BYTES:]):
            return cubin
    cubin = _toolkit.compile_source(source, architecture)
    with contextlib.suppress(OSError):  # With no cache, the next process compiles it again.
        store(path, cubin)
    return cubin


def entry_path(source: str, architecture: int) -> Path:
    key = hashlib.sha256(_toolchain_digest() + source.encode()).hexdigest()[:32]
    return _folder() / f"{key}.sm_{architecture}"


def store(path: Path, cubin: bytes) -> None:
    """Write atomically: readers see the whole entry or none of it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, cubin) + cubin)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _checksum(path: Path, cubin: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + cubin).digest()


def _folder() -> Path:
    if chosen := os.environ.get("OARLOCK_CUDA_CACHE"):
        return Path(chosen)
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "oarlock", "cuda"
    )


@functools.cache
def _toolchain_digest() -> bytes:
    """Hash every input of a cubin other than its source and architecture."""
    parts = _toolkit.compiler_version(), _toolkit.OPTIONS, _toolkit.headers()
    return hashlib.sha256(repr(parts).encode()).digest()
