"""numpy_ref: every op in every dtype, written to be obviously right rather than fast."""

from oarlock.plugin import Backend, Registry, hookimpl

__all__ = ["oarlock_register"]


@hookimpl
def oarlock_register(registry: Registry) -> None:
    registry.backend("numpy_ref", place="cpu", role="reference", setup=_set_up)


def _set_up(backend: Backend) -> None:
    from oarlock_numpy import _kernels

    _kernels.register(backend)
