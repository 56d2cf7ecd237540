"""Short-time Fourier transforms, and the frames that they are made of."""

from oarlock._ops.linalg.short_time import frame, istft, overlap_add, stft

__all__ = ["frame", "istft", "overlap_add", "stft"]
