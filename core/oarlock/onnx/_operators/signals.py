"""Fourier transforms. ONNX holds a complex number as a last axis of two."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import oarlock as ol
from oarlock._declare.shapes import is_open
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.onnx._operators.common import Flag, axis_of, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import ElementType, Number

# Up to this length, a transform of a real signal is a product with a matrix. Every backend has
# that, while few have a kernel for `fft`, or complex numbers.
_MOST_FOR_PRODUCT = 1024
_TRANSFORMS = [["fft", "rfft"], ["ifft", "irfft"]]  # By `inverse`, then by `onesided`.


def _matrix(name: str, count: int, parts: int, length: int | None) -> NDArray[Any]:
    """Return the transform of each unit vector, as (count * parts, results, their parts)."""
    units = np.kron(np.eye(count), np.array([[1], [1j]][:parts]))
    rows = getattr(np.fft, name)(units, length)
    return np.stack([rows.real, rows.imag] if np.iscomplexobj(rows) else [rows], -1)


def _transform(x: Tensor, length: Any, inverse: int, onesided: int) -> Tensor:
    """Transform the last axis but one."""
    *rows, count, parts = x.shape
    name, wide = _TRANSFORMS[inverse][onesided], at_least_float32(x)
    if int(parts) not in ((1,) if name == "rfft" else (1, 2)):
        raise ValueError(f"the last axis cannot have length {parts} for this transform")
    length = None if length is None else int(length)
    is_real = parts == 1 or name == "irfft"
    if is_real and not is_open(count) and max(count, length or 0) <= _MOST_FOR_PRODUCT:
        matrix = _matrix(name, count, parts, length)
        y = ol.flatten(wide, -2) @ ol.to_tensor(matrix.reshape(len(matrix), -1), wide.dtype)
        return in_dtype(ol.reshape(y, [*rows, *matrix.shape[1:]]), x.dtype)
    real, *imaginary = ol.unstack(wide, -1)
    y = getattr(ol.fft, name)(real if name == "rfft" else real + sum(imaginary) * 1j, length)
    return in_dtype(ol.stack([y] if name == "irfft" else [ol.real(y), ol.imag(y)], -1), x.dtype)


@built_in("DFT", since=20)
def dft(
    x: Tensor,
    dft_length: Number | None = None,
    axis: Number | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Tensor:
    axis = axis_of(x, -2 if axis is None else axis)
    if axis == x.ndim - 1:
        raise ValueError("axis cannot be the last, which holds the real and imaginary parts")
    return ol.moveaxis(
        _transform(ol.moveaxis(x, axis, -2), dft_length, inverse, onesided), -2, axis
    )


@built_in("DFT")
def dft_along_first(
    x: Tensor,
    dft_length: Number | None = None,
    *,
    axis: int = 1,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Tensor:
    return dft(x, dft_length, axis, inverse=inverse, onesided=onesided)


@built_in("STFT")
def stft(
    x: Tensor,
    frame_step: Number,
    window: Tensor | None = None,
    frame_length: Number | None = None,
    *,
    onesided: Flag = 1,
) -> Tensor:
    signal = x[..., None] if x.ndim == 2 else x
    if frame_length is None:
        frame_length = signal.shape[1] if window is None else window.shape[0]
    starts = ol.arange((signal.shape[1] - frame_length) // frame_step + 1) * frame_step
    frames = ol.take(signal, starts[:, None] + ol.arange(frame_length), 1)
    frames = frames if window is None else frames * window[:, None]
    return _transform(frames, None, 0, onesided)


@built_in("MelWeightMatrix")
def mel_weight_matrix(
    bands: Number,
    dft_length: Number,
    sample_rate: Number,
    lowest: Number,
    highest: Number,
    *,
    output_datatype: ElementType = 1,
) -> Tensor:
    """Triangles between bins that are evenly spaced in mels."""
    low, high = (ol.log1p(ol.full((), hertz, ol.float64) / 700) for hertz in (lowest, highest))
    hertz = 700 * ol.expm1(
        low + ol.arange(bands + 2, dtype=ol.float64) * (high - low) / (bands + 2)
    )
    edges = ol.floor((dft_length + 1) * hertz / sample_rate)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = ol.arange(dft_length // 2 + 1, dtype=ol.float64)[:, None]
    slopes = ol.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    weights = ol.where((left < bins) & (bins < right), slopes, 0)
    return in_dtype(ol.where(bins == centre, 1, weights), output_datatype)
