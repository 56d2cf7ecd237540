"""Fourier transforms."""

from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock.paddle._arguments import Function, export

__all__ = ["fft2", "hfft2", "hfftn", "ifft2", "ihfft2", "ihfftn", "irfft2", "rfft2"]

_OPPOSITE = {"backward": "forward", "forward": "backward"}


def hfftn(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    return ol.fft.irfftn(ol.conj(x), s, axes, _OPPOSITE.get(norm, norm))


def ihfftn(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
    return ol.conj(ol.fft.rfftn(x, s, axes, _OPPOSITE.get(norm, norm)))


def _of_images(transform: Function) -> Function:
    def call(x: Tensor, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Any:
        return transform(x, s, axes, norm)

    return call


fft2, ifft2, rfft2, irfft2, hfft2, ihfft2 = map(
    _of_images, (ol.fft.fftn, ol.fft.ifftn, ol.fft.rfftn, ol.fft.irfftn, hfftn, ihfftn)
)
export(globals(), ol.fft)
