"""Padding with a constant, or with a tensor's own elements."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias, get_args

from oarlock._base.arguments import require_choice
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import is_known_as, is_open, require_shape
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import arange, full, zeros
from oarlock._ops.indexing.gathering import concat, index_add, take
from oarlock._ops.nn.layouts import CHANNELS_LAST, as_lengths, require_format
from oarlock._ops.nn.windows import positive_part
from oarlock._ops.shape.lengths import along, replaced

__all__ = ["pad", "zeropad2d"]

PadMode: TypeAlias = Literal["constant", "reflect", "replicate", "circular"]
PAD_MODES = get_args(PadMode)


def _margin(x: Tensor, axis: int, width: int, is_after: bool, mode: str, value: Any) -> Tensor:
    if mode == "constant":
        return full(replaced(x.shape, axis, width), value, x.dtype)
    return take(x, _sources(x.shape[axis], width, is_after, mode), axis)


def _sources(length: int, width: int, is_after: int, mode: str) -> Tensor:
    """Return the positions from which a margin is copied."""
    # Each element's distance from the edge that it is copied from, going outward.
    if mode == "replicate":
        distances = zeros(width, "int64")
    elif mode == "reflect":
        distances = arange(width) + 1
    else:
        steps = arange(width)
        distances = steps - (steps / length).astype("int64") * length
    is_from_end = is_after != (mode == "circular")
    positions = -1 - distances if is_from_end else distances
    return positions if is_after else positions.flip()


def _require_room(caller: str, length: int, pair: tuple[int, int], mode: str) -> None:
    if is_open(length) or any(type(width) is not int for width in pair):
        return
    if length + sum(min(width, 0) for width in pair) < 0:
        raise ValueError(f"{caller}: a padding of {pair} removes more than a length of {length}")
    if mode != "constant" and length < (max(pair) + 1 if mode == "reflect" else 1):
        raise ValueError(f"{caller}: a length of {length} is too short to {mode} by {pair}")


def _axis_by_axis(
    caller: str, x: Tensor, pairs: Sequence[tuple[int, int]], first_axis: int, mode: str, value: Any
) -> Tensor:
    for axis, pair in reversed(list(enumerate(pairs, first_axis))):
        if all(is_known_as(width, 0) for width in pair):
            continue
        _require_room(caller, length := x.shape[axis], pair, mode)
        before, after = map(positive_part, pair)
        parts = [x]
        start, dropped = before - pair[0], after - pair[1]
        if not is_known_as(start + dropped, 0):
            shape = replaced(x.shape, axis, length - start - dropped)
            # Broadcasting makes a run refuse a negative length, which a slice would not.
            parts = [x[along(axis, slice(start, length - dropped))].broadcast_to(shape)]
        if not is_known_as(before, 0):
            parts.insert(0, _margin(x, axis, before, False, mode, value))
        if not is_known_as(after, 0):
            parts.append(_margin(x, axis, after, True, mode, value))
        x = concat(parts, axis)
    return x


def _pairs(widths: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(widths[::2], widths[1::2], strict=True))


def _bordered_shape(x: Shape, value: Shape, *, widths: Shape, mode: str) -> Shape:
    require_shape("bordered", "value", value, ())
    if not x or len(widths) != 2 * len(x) or min(widths) < 0:
        raise ValueError(f"bordered: widths must be a pair of counts for each of {x}, got {widths}")
    axes = list(zip(x, _pairs(widths), strict=True))
    for length, pair in axes:
        if any(pair):
            _require_room("bordered", length, pair, mode)
    return tuple(n + sum(pair) if n >= 0 or not any(pair) else UNKNOWN for n, pair in axes)


def _bordered_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for mode in PAD_MODES if shape and min(shape) > 0 else ():
        widths = [
            min(width, n - 1) if mode == "reflect" else width for n in shape for width in (2, 1)
        ]
        yield call(make(shape), make(()), widths, mode)


def _bordered(x: Tensor, value: Tensor, *, widths: Shape, mode: str) -> Tensor:
    y = _axis_by_axis("bordered", x, _pairs(widths), 0, mode, value)
    return x.clone() if y is x else y


def _without_borders(grad: Tensor, x_shape: Shape, widths: Shape, mode: str) -> Tensor:
    for axis, (length, (before, after)) in enumerate(zip(x_shape, _pairs(widths), strict=True)):
        inside = grad[along(axis, slice(before, before + length))]
        if mode != "constant" and before + after:
            margins = [
                grad[along(axis, ends)] for ends in (slice(before), slice(before + length, None))
            ]
            sources = [
                _sources(length, width, is_after, mode)
                for is_after, width in enumerate((before, after))
            ]
            inside = index_add(inside, concat(sources), axis, concat(margins, axis))
        grad = inside
    return grad


def _value_gradient(grad: Tensor, x_shape: Shape, widths: Shape, mode: str) -> Tensor:
    if mode != "constant":
        return zeros((), grad.dtype)
    return bordered(zeros(x_shape, "bool"), full((), True), widths, "constant").where(grad, 0)


@op(
    rules.ANY,
    _bordered_shape,
    _bordered_samples,
    usual_shape="borders",
    decomposition=_bordered,
    fused=True,
    method=False,
    gradient={"x": _without_borders, "value": _value_gradient},
)
def bordered(x: Tensor, value: Tensor, widths: Ints, mode: PadMode) -> Tensor:
    """As `pad`, given a width before and a width after for each axis, from the first.

    None is negative, and `value` is 0-D.

    >>> bordered(ol.asarray([[1, 2]]), ol.asarray(9), [1, 0, 0, 1], "constant").tolist()
    [[9, 9, 9], [1, 2, 9]]
    """


def padded(
    caller: str,
    x: Tensor,
    pairs: Sequence[tuple[int, int]],
    first_axis: int = 2,
    mode: Any = "constant",
    value: Any = 0,
) -> Tensor:
    """Pad consecutive axes. A negative width crops. With nothing to do, it returns `x` itself."""
    widths = [0, 0] * first_axis + [width for pair in pairs for width in pair]
    if not all(type(width) is int and width >= 0 for width in widths) or not any(widths):
        return _axis_by_axis(caller, x, pairs, first_axis, mode, value)
    for length, pair in zip(x.shape[first_axis:], pairs, strict=False):
        if any(pair):
            _require_room(caller, length, pair, mode)
    widths += [0] * (2 * x.ndim - len(widths))
    return bordered(x, full((), value, x.dtype, device=x.place), widths, mode)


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
    pairs = _pairs(widths)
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
