"""Reading images and volumes at the points of a grid."""

import math
from functools import reduce
from itertools import product
from operator import add, mul

from oarlock._base.arguments import require_choice
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import require_shape
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.indexing.gathering import take
from oarlock._ops.nn.layouts import as_lengths, require_elements
from oarlock._ops.nn.padding import padded
from oarlock._ops.shape.arrangement import stack

__all__ = ["affine_grid", "grid_sample"]


def _coordinates(points: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Return where points from -1 to 1 lie along an axis, in elements."""
    shifted = points + 1
    if padding_mode == "reflection":
        shifted = shifted - 4 * (shifted.detach() / 4).floor()
        shifted = (shifted > 2).where(4 - shifted, shifted)
    found = shifted * ((length - 1) / 2) if align_corners else shifted * (length / 2) - 0.5
    low, high = (-2, length + 1) if padding_mode == "zeros" else (0, length - 1)
    return (found <= low).where(low, (found >= high).where(high, found))


def _nearest(found: Tensor) -> Tensor:
    """A tie goes to the even neighbour."""
    above = (found + 0.5).floor()
    return (above - found == 0.5).where((above / 2).floor() * 2, above)


@composite(method=False, aliases={"x": "input"})
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """Return images (N, C, H, W), or volumes, at the points of `grid`: (N, rows, columns, 2).

    A point is (x, y), or (x, y, z), each from -1 to 1. Those are the centres of the outermost
    elements with `align_corners`, and otherwise their edges. `mode` is "bilinear" or "nearest".
    `padding_mode` says what lies outside: "zeros", "border" or "reflection".

    >>> F.grid_sample(ol.asarray([[[[2.0, 4]]]]), ol.asarray([[[[0.0, 0], [2, 0]]]])).tolist()
    [[[[3.0, 2.0]]]]
    """
    caller, rank = "grid_sample", x.ndim - 2
    require_choice(caller, "mode", mode, "bilinear", "nearest")
    require_choice(caller, "padding_mode", padding_mode, "zeros", "border", "reflection")
    if rank not in (2, 3):
        raise ValueError(f"{caller}: x must have 4 or 5 axes, got shape {x.shape}")
    require_shape(caller, "grid", grid.shape, (x.shape[0], *[-1] * rank, rank))
    require_elements(caller, x)
    if (dtype := result_type(x, grid)).kind != "float":
        raise TypeError(f"{caller}: x and grid must be floating point, got {dtype.name}")
    source = at_least_float32(x.astype(dtype, copy=False)).moveaxis(1, -1)
    grid = grid.astype(source.dtype, copy=False)
    margin = int(padding_mode == "zeros")
    source = padded(caller, source, [(margin, margin)] * rank, first_axis=1)
    sizes = source.shape[1:-1]

    taps = []  # For each axis, the offset and the weight of each neighbour.
    for axis, length in enumerate(x.shape[2:]):
        found = _coordinates(grid[..., rank - 1 - axis], length, padding_mode, align_corners)
        below = found.detach().floor()
        near = [(below, 1 - (found - below)), (below + 1, found - below)]
        if mode == "nearest":
            near = [(_nearest(found.detach()), found * 0 + 1)]
        last, stride = sizes[axis] - 1, math.prod(sizes[axis + 1 :])
        taps.append(
            [((at + margin).astype("int64").maximum(0).minimum(last) * stride, w) for at, w in near]
        )

    rows = source.flatten(0, rank)
    # Reshaping makes a run refuse a grid for another number of images.
    starts = arange(x.shape[0]).reshape(grid.shape[0], *[1] * rank) * math.prod(sizes)
    corners = (zip(*corner, strict=True) for corner in product(*taps))
    terms = (
        take(rows, reduce(add, offsets, starts), 0) * reduce(mul, weights)[..., None]
        for offsets, weights in corners
    )
    y: Tensor = reduce(add, terms)
    return y.moveaxis(-1, 1).astype(dtype)


@composite(method=False)
def affine_grid(theta: Tensor, out_shape: object, align_corners: bool = True) -> Tensor:
    """Return the grid for `grid_sample` that moves each point `p` to `theta @ (*p, 1)`.

    `theta` is (N, 2, 3) for an `out_shape` of (N, C, H, W), and (N, 3, 4) for a volume's.
    """
    shape = as_lengths("affine_grid", "out_shape", out_shape)
    size, rank = shape[2:], len(shape) - 2
    if rank not in (2, 3) or any(type(length) is int and length < 1 for length in size):
        raise ValueError(f"affine_grid: out_shape must be 4 or 5 positive ints, got {shape}")
    require_shape("affine_grid", "theta", theta.shape, (shape[0], rank, rank + 1))
    if theta.dtype.kind != "float":
        raise TypeError(f"affine_grid: theta must be floating point, got {theta.dtype.name}")
    wide = at_least_float32(theta)
    columns = [ones(size, wide.dtype)]
    for axis, length in enumerate(size):
        steps = 2 * arange(length, dtype=wide.dtype)
        line = steps / (length - 1 + (length == 1)) if align_corners else (steps + 1) / length
        columns.insert(0, (line - 1)[(..., *[None] * (rank - 1 - axis))].broadcast_to(size))
    points = stack(columns, -1).flatten(0, rank - 1) @ wide.mT
    return points.astype(theta.dtype, copy=False).reshape(shape[0], *size, rank)
