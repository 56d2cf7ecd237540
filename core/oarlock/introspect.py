"""Listing the ops and backends, for tools such as the `oarlock` command."""

from dataclasses import dataclass
from typing import Literal

from oarlock._declare.catalog import OPS, OpInfo, find_op
from oarlock._declare.samples import Sample
from oarlock._dispatch import discovery
from oarlock._dispatch.backend import Backend
from oarlock._dtypes import DType, as_dtype

__all__ = [
    "BackendInfo",
    "OpInfo",
    "Sample",
    "backends",
    "find_backend",
    "find_dtype",
    "find_op",
    "ops",
]


@dataclass(frozen=True)
class BackendInfo:
    """A backend, or a plugin that failed to load. `kernels` gives the dtypes of each of its ops."""

    name: str
    state: Literal["available", "unavailable", "failed"]
    reason: str | None
    place: str | None
    role: str | None
    details: dict[str, str]
    kernels: dict[str, list[DType]]


def ops() -> list[OpInfo]:
    """Return every op, ordered by name."""
    return [OPS[name] for name in sorted(OPS)]


def backends() -> list[BackendInfo]:
    """Return every backend, and then every plugin that failed to load."""
    return [_describe(backend) for backend in discovery.all_backends()] + [
        BackendInfo(name, "failed", error, None, None, {}, {})
        for name, error in discovery.failed_plugins().items()
    ]


def find_backend(name: str) -> BackendInfo:
    """Return the backend with this name. ValueError, with the nearest names, if none."""
    return _describe(discovery.find_backend(name))


def find_dtype(name: str) -> DType:
    """Return the dtype with this name, in any case. TypeError, with the nearest names, if none."""
    return as_dtype(name)


def _describe(backend: Backend) -> BackendInfo:
    reason = backend.unavailable  # First, since asking may add its kernels.
    kernels = {
        info.name: dtypes
        for info in ops()
        if (dtypes := [dtype for dtype in info.dtypes if (info.name, dtype) in backend._kernels])
    }
    return BackendInfo(
        name=backend.name,
        state="unavailable" if reason else "available",
        reason=reason,
        place=backend.place,
        role=backend.role,
        details=dict(backend.details),
        kernels=kernels,
    )
