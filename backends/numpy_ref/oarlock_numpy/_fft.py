"""Fourier transforms, by NumPy's pocketfft."""

from oarlock_numpy._support import Array, Kernels, np


def _transform(name: str, x: Array, n: int | None, axis: int, scaling: float) -> Array:
    """NumPy's `norm` names the direction that is scaled, so its meaning flips for an inverse."""
    norms = ["backward", "ortho", "forward"][:: -1 if name.startswith("i") else 1]
    if x.shape[axis] == 0:  # NumPy cannot zero-pad an empty axis.
        x = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return getattr(np.fft, name)(x, n, axis, norms[int(2 * scaling)])


KERNELS: Kernels = {
    "fft": lambda x, *, inverse, **rest: _transform("ifft" if inverse else "fft", x, **rest),
    "rfft": lambda x, **attributes: _transform("rfft", x, **attributes),
    "irfft": lambda x, **attributes: _transform("irfft", x, **attributes),
}
