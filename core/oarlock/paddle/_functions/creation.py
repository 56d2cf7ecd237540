"""New tensors, random ones among them."""

from typing import Any

import oarlock as ol
from oarlock import Tensor

__all__ = """as_tensor from_numpy log_normal logspace manual_seed rand_like randint_like randn_like
standard_normal""".split()

manual_seed, standard_normal = ol.seed, ol.randn


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    return ol.to_tensor(data, dtype, device)


def from_numpy(ndarray: Any) -> Tensor:
    """Return a tensor that shares the array's memory."""
    return ol.asarray(ndarray, device="cpu", copy=False)


def logspace(start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None) -> Tensor:
    powers = ol.linspace(start, stop, num, ol.float64)
    return ol.astype(ol.pow(base, powers), dtype or ol.float32)


def rand_like(input: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    return ol.rand(input.shape, dtype or input.dtype, device=device or input.place)


def randn_like(x: Tensor, dtype: Any = None, *, device: Any = None) -> Tensor:
    return ol.randn(x.shape, dtype or x.dtype, device=device or x.place)


def randint_like(x: Tensor, low: int = 0, high: int | None = None, dtype: Any = None) -> Tensor:
    return ol.astype(ol.randint(low, high, x.shape, device=x.place), dtype or x.dtype)


def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Any = None) -> Tensor:
    return ol.exp(ol.normal(mean, std, () if shape is None else shape))
