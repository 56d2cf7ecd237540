"""Resizing sequences, images and volumes, one axis at a time."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from oarlock._base.arguments import require_choice
from oarlock._declare.catalog import composite
from oarlock._declare.samples import Shape
from oarlock._declare.shapes import is_known_as
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, full
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.indexing.gathering import take
from oarlock._ops.nn.layouts import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    as_lengths,
    channels_first,
    is_symbolic,
    require_elements,
    restored,
    spatial_size,
)
from oarlock._ops.nn.pooling_nd import adaptive_means
from oarlock._ops.nn.resampling import resample, upsample_nearest
from oarlock._ops.nn.windows import positive_part

__all__ = ["interpolate", "upsample"]

# Each mode's number of spatial axes, if it has one.
_RANKS = {"nearest": None, "area": None, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_SEQUENCE_FORMATS = {"NCW": "NCL", "NWC": "NLC"}


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel, whose slope is `a` at a distance of 1."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance < 1).where(near, (distance < 2).where(far, 0))


def _within(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """Beyond its ends, `x` repeats them."""
    return positions.astype("int64").maximum(0).minimum(x.shape[axis] - 1)


def _blended(x: Tensor, axis: int, centres: Tensor, is_cubic: bool) -> Tensor:
    centres = (centres if is_cubic else centres.maximum(0))[:, None]
    below = centres.floor()
    steps = arange(-1, 3, dtype=x.dtype) if is_cubic else arange(2, dtype=x.dtype)
    distances = (centres - below - steps).abs()
    weights = cubic(distances, -0.75) if is_cubic else 1 - distances
    return resample(x, _within(x, axis, below + steps), weights, axis)


def _filtered(x: Tensor, axis: int, count: int, step: Any, is_cubic: bool) -> Tensor:
    """Where it shrinks, the kernel widens to cover every element. What lies outside is left out."""
    width = (full((), 1, x.dtype) * step).maximum(1)
    reach = width * (2 if is_cubic else 1)
    centres = (arange(count, dtype=x.dtype)[:, None] + 0.5) * step
    first = (centres - reach + 0.5).floor().maximum(0)
    last = (centres + reach - 0.5).floor().minimum(x.shape[axis] - 1)
    most = (2 * reach).astype("int64") + 1 if is_symbolic(step) else _most_taps(step, is_cubic)
    positions = first + arange(most, dtype=x.dtype)
    distances = (positions + 0.5 - centres).abs() / width
    weights = cubic(distances, -0.5) if is_cubic else (1 - distances).maximum(0)
    weights = (positions <= last).where(weights, 0)
    positions = _within(x, axis, positions.minimum(last))
    return resample(x, positions, weights / weights.sum(1, keepdims=True), axis)


def _most_taps(step: float, is_cubic: bool) -> int:
    radius = 2 if is_cubic else 1
    return 2 * (radius + positive_part(math.ceil(step * radius) - radius)) + 1


def _factors(caller: str, given: Any, rank: int) -> list[Any]:
    if is_symbolic(given):
        given = list(given.flatten().unstack())
    elif hasattr(given, "tolist"):
        given = given.tolist()
    factors = list(given) if isinstance(given, Sequence) else [given]
    factors = [item.item() if type(item) is Tensor else item for item in factors]
    if not all(isinstance(item, Real) or is_symbolic(item) for item in factors):
        raise TypeError(f"{caller}: scale_factor must be a number or numbers, got {given!r}")
    known = [item for item in factors if type(item) in (int, float)]
    if len(factors) not in (1, rank) or not all(0 < item < math.inf for item in known):
        raise ValueError(f"{caller}: scale_factor must be {rank} positive numbers, got {given}")
    return factors * (rank // len(factors))


def _is_power_of_two(factor: Any) -> bool:
    """The steps of other factors are rounded, and so do not always repeat each element evenly."""
    return type(factor) in (int, float) and 1 <= factor < 2**31 and math.frexp(factor)[0] == 0.5


def _scaled(caller: str, lengths: Shape, factors: list[Any]) -> Shape:
    products = [length * factor for length, factor in zip(lengths, factors, strict=True)]
    whole = [item.astype("int64") if is_symbolic(item) else math.floor(item) for item in products]
    size = as_lengths(caller, "scale_factor", whole)
    if any(is_known_as(length, 0) for length in size):
        raise ValueError(f"{caller}: a scale_factor of {factors} leaves nothing of {lengths}")
    return size


def _steps(
    lengths: Shape, counts: Shape, factors: list[Any] | None, align_corners: bool
) -> list[Any]:
    """Return how far apart the result's elements lie in each axis. The arithmetic has no branches,
    since lengths may be open."""
    axes = list(zip(lengths, counts, strict=True))
    if align_corners:
        return [(old - 1) * (new > 1) / (positive_part(new - 2) + 1) for old, new in axes]
    if factors is None:
        return [old / new for old, new in axes]
    if any(type(item) in (int, float) and not 1 <= item < 2 for item in factors):
        return [1 / factor for factor in factors]
    is_unchanged = math.prod(old == new for old, new in axes)  # Then the result is a copy.
    return [is_unchanged + (1 - is_unchanged) / factor for factor in factors]


def require_resizing(
    caller: str,
    size: object,
    scale_factor: object,
    mode: object,
    align_corners: bool,
    align_mode: int,
) -> None:
    """Check the settings that do not depend on the tensor."""
    mode = mode.lower() if isinstance(mode, str) else mode
    require_choice(caller, "mode", mode, *_RANKS)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{caller}: give either size or scale_factor")
    if align_mode not in (0, 1):
        raise ValueError(f"{caller}: align_mode must be 0 or 1, got {align_mode}")
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(f"{caller}: align_corners must be False in the mode {mode!r}")


@composite(method=False, aliases={"x": "input"})
def interpolate(
    x: Tensor,
    size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Return `x` with its spatial axes resized to `size`, or by `scale_factor`, rounding down.

    `mode` is "nearest", "area", "linear", "bilinear", "bicubic" or "trilinear". Element `i` of the
    result lies at `(i + 0.5) * step - 0.5` in `x`, or at `i * step` for "nearest" and for the
    linear modes with `align_mode=1`. `step` is `1 / scale_factor`, or the ratio of the lengths if
    `size` or `recompute_scale_factor` is given. With `align_corners`, the first and the last
    elements coincide instead. `antialias` smooths an image as it shrinks, as Pillow does.

    >>> F.interpolate(ol.asarray([[[0.0, 4]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    caller, mode, rank = "interpolate", mode.lower(), x.ndim - 2
    require_resizing(caller, size, scale_factor, mode, align_corners, align_mode)
    if not 1 <= rank <= 3 or _RANKS[mode] not in (None, rank):
        wanted = "3 to 5" if (spatial := _RANKS[mode]) is None else spatial + 2
        raise ValueError(f"{caller}: x must have {wanted} axes for {mode!r}, got shape {x.shape}")
    if antialias and _RANKS[mode] != 2:
        raise ValueError(f"{caller}: antialias needs 'bilinear' or 'bicubic', got {mode!r}")
    if recompute_scale_factor and size is not None:
        raise ValueError(f"{caller}: recompute_scale_factor needs a scale_factor, not a size")
    data_format = CHANNELS_FIRST[rank - 1] if data_format is None else data_format.upper()
    data_format = _SEQUENCE_FORMATS.get(data_format, data_format)
    planar = channels_first(caller, x, data_format, rank)
    require_elements(caller, planar)
    lengths = planar.shape[2:]
    factors = None if scale_factor is None else _factors(caller, scale_factor, rank)
    counts = (
        _scaled(caller, lengths, factors)
        if factors
        else spatial_size(caller, "size", size, lengths)
    )
    if mode == "area":
        return restored(adaptive_means(planar, counts), data_format)

    dtype = x.dtype if mode == "nearest" or x.dtype.kind in ("float", "complex") else "float32"
    if mode != "nearest" and x.dtype.kind == "complex":
        raise TypeError(f"{caller}: x must be real for {mode!r}, got {x.dtype.name}")
    y = x if mode == "nearest" else at_least_float32(x)
    steps = _steps(lengths, counts, None if recompute_scale_factor else factors, align_corners)
    first_axis = 1 if data_format in CHANNELS_LAST else 2
    if mode == "nearest" and x.dtype.kind == "float" and all(map(_is_power_of_two, factors or [0])):
        repeats = [1] * x.ndim
        repeats[first_axis : first_axis + rank] = map(int, factors or ())
        return upsample_nearest(x, repeats)
    # Gathering along the last axis costs most for each element, so it comes while there are fewest.
    for axis, (count, step) in reversed([*enumerate(zip(counts, steps, strict=True), first_axis)]):
        if type(step) is float and step == 1:
            continue
        if mode == "nearest":
            y = take(y, _within(y, axis, arange(count, dtype="float32") * step), axis)
        elif antialias:
            y = _filtered(y, axis, count, step, mode == "bicubic")
        else:
            shift = 0 if align_corners or (align_mode == 1 and mode != "bicubic") else 0.5
            centres = (arange(count, dtype=y.dtype) + shift) * step - shift
            y = _blended(y, axis, centres, mode == "bicubic")
    return y.astype(dtype, copy=y is x)


@composite(method=False)
def upsample(
    x: Tensor,
    size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
) -> Tensor:
    """As `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)
