"""The windows of convolution and pooling, as ONNX's attributes describe them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.nn.windows import same_padding
from oarlock.onnx._lengths import chosen
from oarlock.onnx._operators.common import pairs_of

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int] | None


class Axis(NamedTuple):
    """The windows along one spatial axis. The length, and padding that follows it, may be open."""

    length: Any
    size: int
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, ceil_mode: bool = False) -> Tensor:
        """Return a row for each window. A position in the padding is outside the axis."""
        room = self.before + self.length + self.after - self.span
        count = (room + (self.stride - 1) * ceil_mode) // self.stride + 1
        if ceil_mode:  # No window starts in the padding after the axis.
            count = chosen((count - 1) * self.stride >= self.before + self.length, count - 1, count)
        starts = ol.arange(count) * self.stride - self.before
        return starts[:, None] + ol.arange(self.size) * self.dilation


def axes_of(
    lengths: Sequence[Any],
    sizes: Sequence[int],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad = "NOTSET",
) -> list[Axis]:
    rank = len(lengths)
    columns = sizes, strides or [1] * rank, dilations or [1] * rank
    if not rank or any(len(item) != rank or min(item) < 1 for item in columns):
        raise ValueError(
            f"the kernel, strides and dilations must be positive for each of {rank} spatial axes, "
            f"got {columns}"
        )
    if auto_pad not in ("NOTSET", "") and any(pads or ()):
        raise ValueError(f"it cannot have both pads and auto_pad={auto_pad!r}")
    pairs = pairs_of(pads or [0] * 2 * rank, rank)
    found = [
        Axis._make([*items, *pair]) for *items, pair in zip(lengths, *columns, pairs, strict=True)
    ]
    if not auto_pad.startswith("SAME"):
        return found
    halves = (same_padding(item.length, item.span, item.stride) for item in found)
    return [with_halves(item, pair, auto_pad) for item, pair in zip(found, halves, strict=True)]


def with_halves(axis: Axis, halves: tuple[Any, Any], auto_pad: AutoPad) -> Axis:
    """Pad with the smaller and the larger half of a total."""
    before, after = halves if auto_pad == "SAME_UPPER" else halves[::-1]
    return axis._replace(before=before, after=after)


def fixed_padding(axes: Sequence[Axis]) -> list[int] | None:
    """Return the padding as our ops take it, or None if it is open or negative."""
    widths = [width for item in axes for width in (item.before, item.after)]
    return widths if all(type(width) is int and width >= 0 for width in widths) else None
