"""Registering the kernels of every family."""

from oarlock.plugin import Backend
from oarlock_numpy import (
    _chain,
    _channels_last,
    _creation,
    _elementwise,
    _fft,
    _images,
    _indexing,
    _linalg,
    _map,
    _nn,
    _quantized,
    _random,
    _reductions,
    _training,
)
from oarlock_numpy._support import Kernels, quiet


def register(backend: Backend) -> None:
    kernels: Kernels = {}
    for family in (
        _chain,
        _channels_last,
        _creation,
        _elementwise,
        _fft,
        _images,
        _indexing,
        _linalg,
        _nn,
        _quantized,
        _random,
        _reductions,
        _training,
    ):
        kernels |= family.KERNELS
    for op, function in kernels.items():
        backend.kernel(op, strided=True)(quiet(function))
    _map.register(backend, kernels)
