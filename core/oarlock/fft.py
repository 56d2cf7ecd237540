"""Discrete Fourier transforms: the Array API standard's extension.

`n`, or `s` for several axes, is the length of the signal, which is cut or padded with zeros to fit.
`norm` says which direction divides by that length: "backward", "forward", or "ortho" for the
square root in both.
"""

from oarlock._ops.linalg.transforms import (
    fft,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
