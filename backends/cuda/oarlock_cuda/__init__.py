"""cuda: kernels for NVIDIA GPUs. Nothing more of it is loaded until a GPU is asked for."""

from oarlock.plugin import Backend, Registry, hookimpl

__all__ = ["oarlock_register"]


@hookimpl
def oarlock_register(registry: Registry) -> None:
    registry.backend("cuda", place="gpu", role="default", setup=_set_up)


def _set_up(backend: Backend) -> str | None:
    from oarlock_cuda import _launcher

    return _launcher.set_up(backend)
