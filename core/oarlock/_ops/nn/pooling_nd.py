"""Pooling in one and three dimensions on the ops for two, adaptive maxima, and unpooling.

A sequence is an image of one row. A volume is pooled slice by slice, and then through its depth.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from oarlock._declare.catalog import composite
from oarlock._declare.samples import Shape
from oarlock._declare.shapes import is_open, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.indexing.gathering import flat_positions, index_copy, take
from oarlock._ops.nn.layouts import (
    CHANNELS_FIRST,
    as_lengths,
    channels_first,
    require_elements,
    restored,
    spatial_size,
)
from oarlock._ops.nn.pooling import (
    _adaptive_avg_pool2d,
    _avg_pool2d,
    _max_pool2d,
    max_pool2d_positions,
    pool_geometry,
    pool_slides,
)
from oarlock._ops.nn.windows import on_plane, padding_on_plane

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

# The spatial axes that serve as an image's height and width, as `on_plane` takes them.
_Plane: TypeAlias = tuple[int | None, int | None]
_SLICES: _Plane = 1, 2
_DEPTH: _Plane = 0, None


def _by_planes(x: Tensor, pool: Callable[[Tensor, _Plane], Tensor]) -> Tensor:
    if x.ndim == 3:
        return pool(x.expand_dims(2), (None, 0)).squeeze(2)
    if x.ndim == 4:
        return pool(x, (0, 1))
    slices = pool(x.flatten(1, 2), _SLICES)
    y = pool(slices.reshape(*x.shape[:3], math.prod(slices.shape[2:])), _DEPTH)
    return y.reshape(*y.shape[:3], *slices.shape[2:])


def _mean_by_planes(x: Tensor, pool: Callable[[Tensor, _Plane], Tensor]) -> Tensor:
    return in_float32(_by_planes)(x, pool=pool) if x.ndim == 5 else _by_planes(x, pool)


def _sliding(
    caller: str,
    x: Tensor,
    given: tuple[object, object, object],
    ceil_mode: bool,
    data_format: object,
    divisor: float | None = None,
) -> Callable[[_Plane], tuple[Shape, Shape, Shape | None, bool]]:
    """Check a pool's settings, and return a function that gives them for a plane."""
    size, stride, padding = pool_geometry(caller, *given, data_format, x.ndim - 2)
    geometry: dict[str, Any] = {"kernel_size": size, "stride": stride, "padding": padding}
    pool_slides(caller, shown(x.shape[2:]), **geometry, ceil_mode=ceil_mode, divisor=divisor)
    return lambda axes: (
        on_plane(size, axes),
        on_plane(stride, axes),
        padding_on_plane(padding, axes),
        ceil_mode,
    )


def _picked(x: Tensor, positions: Tensor, rank: int) -> Tensor:
    """Return the elements at flat positions in the last `rank` axes of `x`."""
    leading, size = x.shape[:-rank], math.prod(x.shape[-rank:])
    starts = arange(math.prod(leading)).reshape(*leading, *[1] * (positions.ndim - len(leading)))
    return take(x, positions + starts * size)


def _max_pool(
    rank: int,
    x: Tensor,
    given: tuple[object, object, object],
    return_mask: bool,
    ceil_mode: bool,
    data_format: object,
    caller: str,
) -> Any:
    x = channels_first(caller, x, data_format, rank)
    settings = _sliding(caller, x, given, ceil_mode, data_format)
    found: list[Tensor] = []

    def pool(images: Tensor, axes: _Plane) -> Tensor:
        if return_mask:
            found.append(max_pool2d_positions(images, *settings(axes)))
        return _max_pool2d(images, *settings(axes))

    y = _by_planes(x, pool)
    if not return_mask:
        return restored(y, data_format)
    positions = found.pop()
    if found:  # Those are among the maxima of the slices.
        in_slices = found[0].reshape(*x.shape[:3], math.prod(y.shape[3:]))
        starts = arange(x.shape[2])[:, None] * math.prod(x.shape[3:])
        positions = _picked(in_slices + starts, positions, 2)
    return restored(y, data_format), restored(positions.reshape(y.shape), data_format)


def _avg_pool(
    rank: int,
    x: Tensor,
    given: tuple[object, object, object],
    ceil_mode: bool,
    exclusive: bool,
    divisor: float | None,
    data_format: object,
) -> Tensor:
    caller = f"avg_pool{rank}d"
    x = channels_first(caller, x, data_format, rank)
    settings = _sliding(caller, x, given, ceil_mode, data_format, divisor)

    def pool(images: Tensor, axes: _Plane) -> Tensor:
        is_divided = divisor is not None and axes == _DEPTH
        return _avg_pool2d(images, *settings(axes), exclusive, 1.0 if is_divided else divisor)

    return restored(_mean_by_planes(x, pool), data_format)


def adaptive_means(x: Tensor, size: Shape) -> Tensor:
    def pool(images: Tensor, axes: _Plane) -> Tensor:
        return _adaptive_avg_pool2d(
            images, on_plane(size, axes, images.shape[2 + (axes == _DEPTH)])
        )

    return _mean_by_planes(x, pool)


def _adaptive_avg_pool(rank: int, x: Tensor, output_size: object, data_format: object) -> Tensor:
    caller = f"adaptive_avg_pool{rank}d"
    x = channels_first(caller, x, data_format, rank)
    require_elements(caller, x)
    size = spatial_size(caller, "output_size", output_size, x.shape[2:])
    return restored(adaptive_means(x, size), data_format)


def _adaptive_windows(length: int, count: int) -> Tensor:
    """Return the positions in each window. A short one repeats its last."""
    starts = to_tensor([i * length // count for i in range(count)])
    lasts = to_tensor([((i + 1) * length - 1) // count for i in range(count)])
    return (starts[:, None] + arange((length - 1) // count + 2)).minimum(lasts[:, None])


def _adaptive_max_pool(rank: int, x: Tensor, output_size: object, return_mask: bool) -> Any:
    caller, data_format = f"adaptive_max_pool{rank}d", CHANNELS_FIRST[rank - 1]
    lengths = channels_first(caller, x, data_format, rank).shape[2:]
    require_elements(caller, x)
    size = spatial_size(caller, "output_size", output_size, lengths)
    axes = list(zip(lengths, size, strict=True))
    if not any(is_open(length) or is_open(count) or length % count for length, count in axes):
        window = [length // count for length, count in axes]
        return _max_pool(rank, x, (window, window, 0), return_mask, False, data_format, caller)
    y = x if x.dtype.kind == "float" else x.astype("float32")
    positions = arange(math.prod(lengths)).reshape(lengths).broadcast_to(x.shape)
    for axis, (length, count) in reversed(list(enumerate(axes, 2))):
        if count is length and is_open(length):
            continue
        table = _adaptive_windows(length, count)
        winners = take(y.detach().moveaxis(axis, -1), table, -1).argmax(-1) + table[:, 0]
        y = _picked(y.moveaxis(axis, -1), winners, 1).moveaxis(-1, axis)
        if return_mask:
            positions = _picked(positions.moveaxis(axis, -1), winners, 1).moveaxis(-1, axis)
    return (y.clone(), positions.clone()) if return_mask else y.clone()


def _max_unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    given: tuple[object, object, object],
    data_format: object,
    output_size: object,
) -> Tensor:
    caller = f"max_unpool{rank}d"
    require_shape(caller, "indices", indices.shape, x.shape)
    x, indices = (channels_first(caller, item, data_format, rank) for item in (x, indices))
    window, stride, padding = pool_geometry(caller, *given, data_format, rank)
    if padding is None:
        raise ValueError(f"{caller}: padding cannot be 'SAME', which leaves the size undecided")
    geometry: dict[str, Any] = {"kernel_size": window, "stride": stride, "padding": padding}
    axes = zip(
        x.shape[2:], pool_slides(caller, (-1,) * rank, **geometry, ceil_mode=False), strict=True
    )
    size = tuple((n - 1) * item.stride + item.size - item.before - item.after for n, item in axes)
    if output_size is not None:
        wanted = as_lengths(caller, "output_size", output_size)
        wanted = wanted[2:] if len(wanted) == rank + 2 and data_format in CHANNELS_FIRST else wanted
        wanted = wanted[1:-1] if len(wanted) == rank + 2 else wanted
        wanted = spatial_size(caller, "output_size", wanted, size)
        gaps = zip((new - old for new, old in zip(wanted, size, strict=True)), stride, strict=True)
        if any(type(gap) is int and abs(gap) >= step for gap, step in gaps):
            raise ValueError(
                f"{caller}: output_size must differ from {size} by less than the stride {stride}, "
                f"got {wanted}"
            )
        size = wanted
    planes, area = math.prod(x.shape[:2]), math.prod(size)
    numbers = arange(planes).reshape(*x.shape[:2], *[1] * rank)
    targets = flat_positions([numbers, indices], [planes, area]).flatten()
    y = index_copy(zeros(planes * area, x.dtype), targets, 0, x.flatten())
    return restored(y.reshape(*x.shape[:2], *size), data_format)


@composite(method=False)
def max_pool1d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """As `max_pool2d`, for sequences of shape (N, C, L)."""
    geometry = kernel_size, stride, padding
    return _max_pool(1, x, geometry, return_mask, ceil_mode, "NCL", "max_pool1d")


@composite(method=False)
def max_pool3d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: object = "NCDHW",
) -> Any:
    """As `max_pool2d`, for volumes."""
    geometry = kernel_size, stride, padding
    return _max_pool(3, x, geometry, return_mask, ceil_mode, data_format, "max_pool3d")


@composite(method=False)
def avg_pool1d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """As `avg_pool2d`, for sequences of shape (N, C, L). `exclusive` comes first here."""
    return _avg_pool(1, x, (kernel_size, stride, padding), ceil_mode, exclusive, None, "NCL")


@composite(method=False)
def avg_pool3d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: object = "NCDHW",
) -> Tensor:
    """As `avg_pool2d`, for volumes."""
    geometry = kernel_size, stride, padding
    return _avg_pool(3, x, geometry, ceil_mode, exclusive, divisor_override, data_format)


@composite(method=False)
def adaptive_avg_pool1d(x: Tensor, output_size: object) -> Tensor:
    """As `adaptive_avg_pool2d`, for sequences of shape (N, C, L)."""
    return _adaptive_avg_pool(1, x, output_size, "NCL")


@composite(method=False)
def adaptive_avg_pool3d(x: Tensor, output_size: object, data_format: object = "NCDHW") -> Tensor:
    """As `adaptive_avg_pool2d`, for volumes."""
    return _adaptive_avg_pool(3, x, output_size, data_format)


@composite(method=False)
def adaptive_max_pool1d(x: Tensor, output_size: object, return_mask: bool = False) -> Any:
    """As `adaptive_max_pool2d`, for sequences.

    >>> F.adaptive_max_pool1d(ol.asarray([[[1.0, 2, 5, 4, 3]]]), 3).tolist()
    [[[2.0, 5.0, 4.0]]]
    """
    return _adaptive_max_pool(1, x, output_size, return_mask)


@composite(method=False)
def adaptive_max_pool2d(x: Tensor, output_size: object, return_mask: bool = False) -> Any:
    """As `max_pool2d`, with the windows of `adaptive_avg_pool2d`."""
    return _adaptive_max_pool(2, x, output_size, return_mask)


@composite(method=False)
def adaptive_max_pool3d(x: Tensor, output_size: object, return_mask: bool = False) -> Any:
    """As `adaptive_max_pool2d`, for volumes."""
    return _adaptive_max_pool(3, x, output_size, return_mask)


@composite(method=False)
def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    data_format: object = "NCL",
    output_size: object = None,
) -> Tensor:
    """As `max_unpool2d`, for sequences."""
    return _max_unpool(1, x, indices, (kernel_size, stride, padding), data_format, output_size)


@composite(method=False)
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    data_format: object = "NCHW",
    output_size: object = None,
) -> Tensor:
    """Return zeros, with each of `x` at its position in `indices`, the mask from `max_pool2d`.

    The size is the least that those settings pool to that of `x`, unless `output_size` is given.
    """
    return _max_unpool(2, x, indices, (kernel_size, stride, padding), data_format, output_size)


@composite(method=False)
def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    data_format: object = "NCDHW",
    output_size: object = None,
) -> Tensor:
    """As `max_unpool2d`, for volumes."""
    return _max_unpool(3, x, indices, (kernel_size, stride, padding), data_format, output_size)
