"""Padding with a constant, or with a tensor's own elements."""

from collections.abc import Sequence
from typing import Any

from oarlock._base.arguments import require_choice
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import is_known_as, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, full, zeros
from oarlock._ops.indexing.gathering import concat, take
from oarlock._ops.nn.layouts import CHANNELS_LAST, along, as_lengths, require_format
from oarlock._ops.nn.windows import positive_part

__all__ = ["pad", "zeropad2d"]

PAD_MODES = "constant", "reflect", "replicate", "circular"


def _margin(x: Tensor, axis: int, width: int, is_after: bool, mode: str, value: Any) -> Tensor:
    if mode == "constant":
        return full((*x.shape[:axis], width, *x.shape[axis + 1 :]), value, x.dtype)
    # Each element's distance from the edge that it is copied from, going outward.
    if mode == "replicate":
        distances = zeros(width, "int64")
    elif mode == "reflect":
        distances = arange(width) + 1
    else:
        steps, length = arange(width), x.shape[axis]
        distances = steps - (steps / length).astype("int64") * length
    is_from_end = is_after != (mode == "circular")
    positions = -1 - distances if is_from_end else distances
    return take(x, positions if is_after else positions.flip(), axis)


def _require_room(caller: str, length: int, pair: tuple[int, int], mode: str) -> None:
    if is_open(length) or any(type(width) is not int for width in pair):
        return
    if length + sum(min(width, 0) for width in pair) < 0:
        raise ValueError(f"{caller}: a padding of {pair} removes more than a length of {length}")
    if mode != "constant" and length < (max(pair) + 1 if mode == "reflect" else 1):
        raise ValueError(f"{caller}: a length of {length} is too short to {mode} by {pair}")


def padded(
    caller: str,
    x: Tensor,
    pairs: Sequence[tuple[int, int]],
    first_axis: int = 2,
    mode: str = "constant",
    value: Any = 0,
) -> Tensor:
    """Pad consecutive axes. A negative width crops. With nothing to do, it returns `x` itself."""
    for axis, pair in reversed(list(enumerate(pairs, first_axis))):
        if all(is_known_as(width, 0) for width in pair):
            continue
        _require_room(caller, length := x.shape[axis], pair, mode)
        before, after = map(positive_part, pair)
        parts = [x]
        start, dropped = before - pair[0], after - pair[1]
        if not is_known_as(start + dropped, 0):
            shape = *x.shape[:axis], length - start - dropped, *x.shape[axis + 1 :]
            # Broadcasting makes a run refuse a negative length, which a slice would not.
            parts = [x[along(axis, slice(start, length - dropped))].broadcast_to(shape)]
        if not is_known_as(before, 0):
            parts.insert(0, _margin(x, axis, before, False, mode, value))
        if not is_known_as(after, 0):
            parts.append(_margin(x, axis, after, True, mode, value))
        x = concat(parts, axis)
    return x


@composite(method=False, aliases={"x": "input"})
def pad(
    x: Tensor,
    pad: object,
    mode: str = "constant",
    value: object = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:
    """Return `x` padded with `value`, or in the mode "reflect", "replicate" or "circular".

    `pad` has a width before and a width after for each padded axis, and a negative one crops. Its
    pairs start at the last axis: `[left, right, top, bottom]`. If there is a pair for each spatial
    axis, `data_format` says where those are. If there is one for every axis of `x`, they start at
    the first axis, unless `pad_from_left_axis` is False.

    >>> F.pad(ol.asarray([[[1, 2, 3]]]), [2, 1], "reflect").tolist()
    [[[3, 2, 1, 2, 3, 2]]]
    """
    require_choice("pad", "mode", mode, *PAD_MODES)
    widths = as_lengths("pad", "pad", pad)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"pad: pad must have at most {x.ndim} pairs of ints, got {widths}")
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    if len(pairs) < x.ndim or not pad_from_left_axis:
        pairs.reverse()
    first_axis = x.ndim - len(pairs)
    if data_format is not None:
        is_spatial = first_axis == 2 and 1 <= len(pairs) <= 3
        data_format = data_format.upper()
        named_rank = min(max(len(data_format) - 2, 1), 3)
        require_format("pad", data_format, len(pairs) if is_spatial else named_rank)
        first_axis -= is_spatial and data_format in CHANNELS_LAST
    y = padded("pad", x, pairs, first_axis, mode, value)
    return x.clone() if y is x else y


@composite(method=False)
def zeropad2d(x: Tensor, padding: object, data_format: str = "NCHW") -> Tensor:
    """Return images with zeros around them. `padding` is `[left, right, top, bottom]`."""
    widths = as_lengths("zeropad2d", "padding", padding)
    if x.ndim != 4 or len(widths) != 4:
        raise ValueError(
            f"zeropad2d: x must have 4 axes and padding 4 ints, got shape {x.shape} and {widths}"
        )
    return pad(x, widths, data_format=data_format)
