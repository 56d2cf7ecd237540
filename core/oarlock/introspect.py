"""Listing the ops and backends, for tools such as the `oarlock` command."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from oarlock._base.dtypes import DType, as_dtype, int32, int64
from oarlock._base.places import GPU_KIND, HOST_KIND, refused_gpus
from oarlock._declare.catalog import OpInfo
from oarlock._declare.samples import Sample
from oarlock._dispatch import discovery
from oarlock._dispatch.backend import Backend
from oarlock._dispatch.discovery import find_op
from oarlock._dispatch.limits import Limits
from oarlock._ops.primitives import PRIMITIVES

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
    """A backend, or a plugin that is not loaded. `kernels` gives the dtypes of each of its ops."""

    name: str
    state: Literal["available", "unavailable", "failed", "disabled"]
    reason: str | None
    place: str | None
    role: str | None
    details: dict[str, str]
    kernels: dict[str, list[DType]]
    compilations: dict[str, Callable[[], object]] = field(default_factory=dict, repr=False)
    limits: Limits = field(default_factory=Limits)
    has_compiler: bool = False

    @property
    def missing_primitives(self) -> dict[str, list[DType]]:
        """The kernels that a device still needs before a float32 model can stay on it."""
        if self.place in (None, HOST_KIND):
            return {}
        held_as = {int64: int32} if self.limits.index_bits == 32 else {}
        needed = {op: [held_as.get(x, x) for x in dtypes] for op, dtypes in PRIMITIVES.items()}
        return {
            op: missing
            for op, dtypes in sorted(needed.items())
            if (missing := [item for item in dtypes if item not in self.kernels.get(op, ())])
        }


def ops() -> list[OpInfo]:
    """Return every op, ordered by name."""
    return sorted(discovery.all_ops().values(), key=lambda info: info.name)


def backends() -> list[BackendInfo]:
    """Return every backend, and then every plugin that failed to load or is disabled.

    It opens a GPU, if none is open, since only that shows whether one is busy or full.
    """
    return [_with_gpus_tried(_describe(backend)) for backend in discovery.all_backends()] + [
        BackendInfo(name, state, reason, None, None, {}, {})
        for name, (state, reason) in discovery.unloaded_plugins().items()
    ]


def find_backend(name: str) -> BackendInfo:
    """Return the backend with this name. ValueError, with the nearest names, if none.

    It opens no GPU, so that one in exclusive mode stays free for another process.
    """
    return _describe(discovery.find_backend(name))


def find_dtype(name: str) -> DType:
    """Return the dtype with this name, in any case. TypeError, with the nearest names, if none."""
    return as_dtype(name)


def _with_gpus_tried(info: BackendInfo) -> BackendInfo:
    if (info.place, info.role, info.state) != (GPU_KIND, "default", "available"):
        return info
    reasons, any_opens = refused_gpus()
    if any_opens:
        return replace(info, details=info.details | reasons)
    return replace(info, state="unavailable", reason=next(iter(reasons.values())))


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
        details={str(key): str(value) for key, value in backend.details.items()},
        kernels=kernels,
        compilations=dict(backend.compilations),
        limits=backend.limits,
        has_compiler=backend._compiler is not None,
    )
