"""numpy_ref: every op in every dtype, written to be obviously right rather than fast."""

from oarlock.plugin import Registry, hookimpl
from oarlock_numpy import (
    _chain,
    _creation,
    _elementwise,
    _fft,
    _images,
    _indexing,
    _linalg,
    _map,
    _nn,
    _random,
    _reductions,
    _training,
)
from oarlock_numpy._support import Kernels, quiet

__all__ = ["oarlock_register"]


@hookimpl
def oarlock_register(registry: Registry) -> None:
    backend = registry.backend("numpy_ref", place="cpu", role="reference")
    kernels: Kernels = {}
    for family in (
        _chain,
        _creation,
        _elementwise,
        _fft,
        _images,
        _indexing,
        _linalg,
        _nn,
        _random,
        _reductions,
        _training,
    ):
        kernels |= family.KERNELS
    for op, function in kernels.items():
        backend.kernel(op, strided=True)(quiet(function))
    _map.register(backend, kernels)
