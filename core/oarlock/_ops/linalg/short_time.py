"""The functions of `oarlock.signal`: overlapping frames of a signal, and their spectra."""

from typing import Any, Literal

from oarlock._base.arguments import checked_count, require_choice
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones, zeros
from oarlock._ops.indexing.gathering import concat, index_add, take
from oarlock._ops.indexing.value_checks import unless
from oarlock._ops.linalg.transforms import fft, ifft, irfft, rfft
from oarlock._ops.shape.lengths import as_length, with_shape


def _positions(count: Any, length: Any, hop: int) -> Tensor:
    """Return where each element of each frame is in the signal."""
    return arange(count)[:, None] * hop + arange(length)


def _frame_positions(caller: str, total: Any, length: int, hop: int) -> Tensor:
    if not is_open(total) and total < length:
        raise ValueError(f"{caller}: the signal must fill a frame of {length}, got length {total}")
    # If a run finds the signal too short, it still reads one frame, and so refuses it.
    return _positions(abs(total - length) // hop + 1, length, hop)


def _added_up(frames: Tensor, hop: int) -> Tensor:
    """The last two axes are the frames and their elements."""
    *batch, count, length = frames.shape
    signal = zeros([*batch, (count - 1) * hop + length], frames.dtype)
    return index_add(signal, _positions(count, length, hop).flatten(), -1, frames.flatten(-2))


def _require_end(caller: str, x: Tensor, axis: int, least_rank: int) -> None:
    if axis not in (0, -1):
        raise ValueError(f"{caller}: axis must be 0 or -1, got {axis}")
    if x.ndim < least_rank:
        raise ValueError(f"{caller}: x must have {least_rank} or more axes, got shape {x.shape}")


@composite(method=False)
def frame(x: Tensor, /, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Return the frames that start every `hop_length` along the first or the last axis.

    The last becomes `(frame_length, frames)`, and the first `(frames, frame_length)`.

    >>> ol.signal.frame(ol.arange(5), 3, 2, axis=0).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    _require_end("frame", x, axis, 1)
    length = checked_count("frame", "frame_length", frame_length)
    hop = checked_count("frame", "hop_length", hop_length)
    positions = _frame_positions("frame", x.shape[axis], length, hop)
    return take(x, positions if axis == 0 else positions.mT, axis)


@composite(method=False)
def overlap_add(x: Tensor, /, hop_length: int, axis: int = -1) -> Tensor:
    """Return the sum of frames that are laid out as `frame` gives them, each in its place."""
    _require_end("overlap_add", x, axis, 2)
    hop = checked_count("overlap_add", "hop_length", hop_length)
    if axis == -1:
        return _added_up(x.mT, hop)
    return _added_up(x.moveaxis([0, 1], [-2, -1]), hop).moveaxis(-1, 0).clone()


def _padded(x: Tensor, before: Any, after: Any) -> Tensor:
    left, right = (zeros([*x.shape[:-1], count], x.dtype) for count in (before, after))
    return concat([left, x, right], -1)


def _hop_and_window(
    caller: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The window is centred among zeros, to the length of a frame."""
    n_fft = checked_count(caller, "n_fft", n_fft)
    hop = checked_count(caller, "hop_length", n_fft // 4 if hop is None else hop)
    length = checked_count(caller, "win_length", n_fft if length is None else length)
    if length > n_fft:
        raise ValueError(f"{caller}: win_length must be at most n_fft, {n_fft}, got {length}")
    if window is None:
        window = ones([length], x.real().dtype)
    window = with_shape(caller, "window", window, [length])
    before = (n_fft - length) // 2
    return hop, window if length == n_fft else _padded(window, before, n_fft - length - before)


def _mirrored(x: Tensor, count: int) -> Tensor:
    length = x.shape[-1]
    if not is_open(length) and length <= count:
        raise ValueError(f"stft: to be reflected, x must be longer than {count}, got {length}")
    ends = take(x, arange(count, 0, -1), -1), take(x, arange(-2, -2 - count, -1), -1)
    return concat([ends[0], x, ends[1]], -1)


@composite(method=False)
def stft(
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    """Return the spectra of the windowed frames of a signal, as `(..., frequencies, frames)`.

    By default, frames are `n_fft // 4` apart, the window is all ones, and a real signal gives its
    `onesided` spectrum. `center` pads each end by `n_fft // 2`. `normalized` divides by the root of
    `n_fft`.
    """
    require_choice("stft", "pad_mode", pad_mode, "reflect", "constant")
    if x.ndim not in (1, 2):
        raise ValueError(f"stft: x must be a signal or a batch of them, got shape {x.shape}")
    if x.dtype.kind not in ("float", "complex"):
        raise TypeError(f"stft: x must hold real or complex floats, got {x.dtype.name}")
    hop, window = _hop_and_window("stft", x, n_fft, hop_length, win_length, window)
    if center:
        half = n_fft // 2
        x = _mirrored(x, half) if pad_mode == "reflect" else _padded(x, half, half)
    frames = take(x, _frame_positions("stft", x.shape[-1], n_fft, hop), -1) * window
    is_real = frames.dtype.kind != "complex"
    if onesided and not is_real:
        raise ValueError("stft: a complex signal or window has no onesided spectrum")
    transform = rfft if (is_real if onesided is None else onesided) else fft
    return transform(frames, norm="ortho" if normalized else "backward").mT.clone()


@composite(method=False)
def istft(
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Undo `stft`. The signal is cut to `length`, and the windows must cover every sample."""
    if x.ndim not in (2, 3):
        raise ValueError(f"istft: x must be spectra or a batch of them, got shape {x.shape}")
    if x.dtype.kind != "complex":
        raise TypeError(f"istft: x must be complex, got {x.dtype.name}")
    hop, window = _hop_and_window("istft", x, n_fft, hop_length, win_length, window)
    if onesided if return_complex else window.dtype.kind == "complex":
        raise ValueError(
            "istft: return_complex needs onesided=False, and a complex window needs it"
        )
    bins = n_fft // 2 + 1 if onesided else n_fft
    spectra = with_shape("istft", "x", x, [*x.shape[:-2], bins, x.shape[-1]]).mT
    norm = "ortho" if normalized else "backward"
    if return_complex:
        frames = ifft(spectra, norm=norm)
    else:
        frames = irfft(spectra[..., : n_fft // 2 + 1], n_fft, norm=norm)
    signal = _added_up(frames * window, hop)
    cover = _added_up((window * window).broadcast_to(frames.shape[-2:]), hop)
    start = n_fft // 2 if center else 0
    if length is None:
        kept = slice(start, -start or None)
    else:
        count = as_length("istft", "length", length)
        if type(count) is int:
            checked_count("istft", "length", count, 0)
        kept = slice(start, start + count)
    cover = cover[kept]
    is_bare = (cover.detach().abs() < 1e-11).any()
    return signal[..., kept] / unless(is_bare, "istft: the windows leave a sample out", cover)
