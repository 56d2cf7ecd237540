"""The functions of `oarlock.fft`, composed of the transforms along one axis."""

from collections.abc import Sequence
from typing import Any

from oarlock._base.dtypes import DTypeLike, as_dtype, float32
from oarlock._base.places import PlaceLike
from oarlock._declare.catalog import composite
from oarlock._declare.parameters import Ints
from oarlock._declare.shapes import as_ints, checked_axes, checked_axis, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange
from oarlock._ops.elementwise.complex_numbers import conj, conjugated
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.linalg.fourier import _fft, _irfft, _rfft

_FORWARD_SCALINGS = {"backward": 0, "ortho": 0.5, "forward": 1}


def _scaling(caller: str, norm: object, inverse: bool) -> float:
    if not isinstance(norm, str) or norm not in _FORWARD_SCALINGS:
        raise ValueError(f"{caller}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return 1 - _FORWARD_SCALINGS[norm] if inverse else _FORWARD_SCALINGS[norm]


def _passes(caller: str, x: Tensor, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """Return `n` and `axis` for each pass. With `s` alone, the axes are the last ones."""
    if axes is None:
        axes = range(-(x.ndim if s is None else len(as_ints(s))), 0)
    axes = checked_axes(caller, axes, x.ndim)
    lengths: list[Any] = [None] * len(axes) if s is None else as_ints(s)
    if not axes or len(lengths) != len(axes):
        raise ValueError(
            f"{caller}: there must be at least one axis, and a length in s for each; "
            f"got s={s} and axes {axes}"
        )
    for position, axis in enumerate(axes):
        if lengths[position] == -1:
            lengths[position] = None if is_open(x.shape[axis]) else x.shape[axis]
    return list(zip(lengths, axes, strict=True))


def _along_each(x: Tensor, passes: list[tuple[Any, int]], scaling: float, inverse: bool) -> Tensor:
    for n, axis in reversed(passes):
        x = _fft(x, n, axis, scaling, inverse)
    return x


@composite(method=False)
def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Return the complex spectrum along an axis."""
    axis, scaling = checked_axis("fft", axis, x.ndim), _scaling("fft", norm, inverse=False)
    return _fft(x, n, axis, scaling, inverse=False)


@composite(method=False)
def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Undo `fft`."""
    axis, scaling = checked_axis("ifft", axis, x.ndim), _scaling("ifft", norm, inverse=True)
    return _fft(x, n, axis, scaling, inverse=True)


@composite(method=False)
def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Return the `n // 2 + 1` non-negative frequencies of a real signal."""
    axis, scaling = checked_axis("rfft", axis, x.ndim), _scaling("rfft", norm, inverse=False)
    return _rfft(x, n, axis, scaling)


@composite(method=False)
def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Undo `rfft`. By default the signal has the even length `2 * (x.shape[axis] - 1)`."""
    axis, scaling = checked_axis("irfft", axis, x.ndim), _scaling("irfft", norm, inverse=True)
    return _irfft(x, n, axis, scaling)


@composite(method=False)
def hfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Return the real spectrum of a Hermitian signal, from its first half. `n` is as in `irfft`."""
    axis, scaling = checked_axis("hfft", axis, x.ndim), _scaling("hfft", norm, inverse=False)
    return _irfft(conjugated(x), n, axis, scaling)


@composite(method=False)
def ihfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: object = "backward") -> Tensor:
    """Undo `hfft`."""
    axis, scaling = checked_axis("ihfft", axis, x.ndim), _scaling("ihfft", norm, inverse=True)
    return conj(_rfft(x, n, axis, scaling))


@composite(method=False)
def fftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: object = "backward",
) -> Tensor:
    """As `fft`, along several axes, by default all."""
    passes, scaling = _passes("fftn", x, s, axes), _scaling("fftn", norm, inverse=False)
    return _along_each(x, passes, scaling, inverse=False)


@composite(method=False)
def ifftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: object = "backward",
) -> Tensor:
    """Undo `fftn`."""
    passes, scaling = _passes("ifftn", x, s, axes), _scaling("ifftn", norm, inverse=True)
    return _along_each(x, passes, scaling, inverse=True)


@composite(method=False)
def rfftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: object = "backward",
) -> Tensor:
    """As `rfft` along the last of the axes, and `fft` along the others."""
    passes, scaling = _passes("rfftn", x, s, axes), _scaling("rfftn", norm, inverse=False)
    return _along_each(_rfft(x, *passes[-1], scaling), passes[:-1], scaling, inverse=False)


@composite(method=False)
def irfftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: object = "backward",
) -> Tensor:
    """Undo `rfftn`. Along the last of the axes, the default length is that of `irfft`."""
    passes, scaling = _passes("irfftn", x, s, axes), _scaling("irfftn", norm, inverse=True)
    return _irfft(_along_each(x, passes[:-1], scaling, inverse=True), *passes[-1], scaling)


def _frequencies(caller: str, bins: Tensor, n: int, d: float, dtype: DTypeLike | None) -> Tensor:
    dtype = float32 if dtype is None else as_dtype(dtype, caller)
    if dtype.kind != "float":
        raise TypeError(f"{caller}: dtype must be real floating point, got {dtype.name}")
    if n < 1 or d == 0:
        raise ValueError(f"{caller}: n must be positive and d must not be 0, got {n} and {d}")
    return (bins.astype("float64") / (n * d)).astype(dtype, copy=False)


@composite(method=False)
def fftfreq(
    n: int, /, d: float = 1.0, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """Return the frequency of each result of `fft`, for `n` samples that are `d` apart."""
    bins = concat([arange((n + 1) // 2, device=device), arange(-(n // 2), 0, device=device)])
    return _frequencies("fftfreq", bins, n, d, dtype)


@composite(method=False)
def rfftfreq(
    n: int, /, d: float = 1.0, dtype: DTypeLike | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """As `fftfreq`, for `rfft`."""
    return _frequencies("rfftfreq", arange(n // 2 + 1, device=device), n, d, dtype)


def _halves_swapped(caller: str, x: Tensor, axes: Ints | None, rounds_up: bool) -> Tensor:
    chosen = checked_axes(caller, range(x.ndim) if axes is None else axes, x.ndim)
    for axis in chosen:
        before, cut = [slice(None)] * axis, (x.shape[axis] + int(rounds_up)) // 2
        x = concat([x[(*before, slice(cut, None))], x[(*before, slice(cut))]], axis)
    return x if chosen else x.clone()


@composite(method=False)
def fftshift(x: Tensor, /, axes: Ints | None = None) -> Tensor:
    """Move frequency zero to the middle of some axes, by default all."""
    return _halves_swapped("fftshift", x, axes, rounds_up=True)


@composite(method=False)
def ifftshift(x: Tensor, /, axes: Ints | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _halves_swapped("ifftshift", x, axes, rounds_up=False)
