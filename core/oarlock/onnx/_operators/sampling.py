"""Reading images between their pixels."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.nn.resizing import cubic
from oarlock._ops.shape.lengths import with_shape
from oarlock.nn import functional as F
from oarlock.onnx._lengths import larger
from oarlock.onnx._operators.common import Flag, along, in_dtype
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Numbers

_Taps = list[tuple[Tensor, Tensor]]  # Each neighbour's position along an axis, and its weight.


def _linear_taps(at: Tensor) -> _Taps:
    below = ol.floor(at)
    return [(below, 1 - (at - below)), (below + 1, at - below)]


def _cubic_taps(at: Tensor) -> _Taps:
    near = [ol.floor(at) + step for step in range(-1, 3)]
    return [(position, cubic(ol.abs(at - position), -0.75)) for position in near]


_TAPS: dict[str, Callable[[Tensor], _Taps]] = {
    "nearest": lambda at: [(ol.round(at), ol.ones((), at.dtype))],
    "linear": _linear_taps,
    "cubic": _cubic_taps,
}


def _weighted_sum(x: Tensor, taps: Sequence[_Taps]) -> Tensor:
    """Return images (N, C, ...) at points (N, ...). Outside the images there are zeros."""
    rows, lengths = ol.flatten(ol.moveaxis(x, 1, -1), 0, -2), x.shape[2:]
    checked = []
    for axis, (length, near) in enumerate(zip(lengths, taps, strict=True)):
        inside = [ol.clip(in_dtype(position, ol.int64), 0, length - 1) for position, _ in near]
        checked.append(
            [
                (at * math.prod(lengths[axis + 1 :]), ol.where(at == position, weight, 0))
                for at, (position, weight) in zip(inside, near, strict=True)
            ]
        )
    starts = along(ol.arange(x.shape[0]) * math.prod(lengths), 0, taps[0][0][0].ndim)
    corners = (zip(*corner, strict=True) for corner in itertools.product(*checked))
    terms = (
        ol.take(rows, sum(offsets, starts), 0) * functools.reduce(operator.mul, weights)[..., None]
        for offsets, weights in corners
    )
    return ol.moveaxis(functools.reduce(operator.add, terms), -1, 1)


def sampled_linearly(x: Tensor, points: Sequence[Tensor]) -> Tensor:
    """`points` has the coordinates along each spatial axis, in elements."""
    return _weighted_sum(x, list(map(_linear_taps, points)))


def _kept_inside(at: Tensor, length: Any, padding_mode: str, align_corners: int) -> Tensor:
    if padding_mode == "reflection":
        low, span = (0, larger(length - 1, 1)) if align_corners else (-0.5, length)
        phase = (at - low) % (2 * span)
        at = ol.minimum(phase, 2 * span - phase) + low
    return at if padding_mode == "zeros" else ol.clip(at, 0, length - 1)


@built_in("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if not 3 <= x.ndim == grid.ndim <= 5:
        raise ValueError(
            f"X and grid must both have 3, 4 or 5 axes, got {x.shape} and {grid.shape}"
        )
    grid = with_shape("GridSample", "grid", grid, [x.shape[0], *grid.shape[1:-1], x.ndim - 2])
    kind, taps = mode.removeprefix("bi"), []
    for length, points in zip(
        x.shape[2:], ol.unstack(at_least_float32(grid), -1)[::-1], strict=True
    ):
        at = (points + 1) / 2 * (length - 1) if align_corners else ((points + 1) * length - 1) / 2
        inside = functools.partial(
            _kept_inside, length=length, padding_mode=padding_mode, align_corners=align_corners
        )
        near = _TAPS[kind](at if kind == "cubic" else inside(at))
        taps.append([(inside(at), weight) for at, weight in near] if kind == "cubic" else near)
    return in_dtype(_weighted_sum(at_least_float32(x), taps), x.dtype)


@built_in("AffineGrid")
def affine_grid(theta: Tensor, size: Numbers, *, align_corners: Flag = 0) -> Tensor:
    return F.affine_grid(theta, size, bool(align_corners))
