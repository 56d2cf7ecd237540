"""What convolution and pooling share: windows that slide over images of shape (N, C, H, W).

Their ops take pairs for (height, width), and a `padding` of (top, bottom, left, right). A padding
of None is "SAME": the least that gives `ceil(length / stride)` windows, with any odd one after.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from oarlock._declare.samples import Shape
from oarlock._declare.shapes import is_code
from oarlock._interchange.arrays import asarray
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.indexing.gathering import concat, index_add, take
from oarlock._ops.nn.layouts import CHANNELS_LAST, channels_first, restored

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# For each window along an axis, the positions that it covers.
Table: TypeAlias = "NDArray[np.int64]"

_LIMIT = 2**31


class Slide(NamedTuple):
    """The windows along one axis. `windows` is negative if it is not known yet."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    def table(self) -> Table:
        import numpy as np

        starts = np.arange(self.windows) * self.stride - self.before
        return starts[:, None] + np.arange(self.size) * self.dilation


def checked_images(caller: str, name: str, shape: Shape, rank: int = 2) -> Shape:
    """`rank` counts the spatial axes."""
    if len(shape) != rank + 2:
        raise ValueError(f"{caller}: {name} must have {rank + 2} axes, got shape {shape}")
    return shape


def require_ints(caller: str, name: str, values: Shape, count: int, least: int) -> None:
    if len(values) != count or not all(least <= value < _LIMIT for value in values):
        raise ValueError(
            f"{caller}: {name} must be {count} ints from {least} to 2**31 - 1, got {values}"
        )


def require_size(caller: str, size: Shape) -> None:
    """For a height and a width that a graph may compute from its open lengths."""
    require_ints(caller, "size", tuple(1 if is_code(n) else n for n in size), 2, 1)


def positive_part(number: int) -> int:
    """Return `max(number, 0)`, in a way that an open length can follow."""
    return max(number, 0) if type(number) is int else (number + abs(number)) // 2


def same_padding(length: int, span: int, step: int) -> tuple[int, int]:
    total = positive_part(span - 1 - (length - 1) % step)
    return total // 2, total - total // 2


def slides(
    caller: str,
    lengths: Shape,
    sizes: Shape,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape | None = None,
    ceil_mode: bool = False,
) -> list[Slide]:
    """Return the windows along each spatial axis. Any length or size may be unknown."""
    rank = len(lengths)
    dilation = (1,) * rank if dilation is None else dilation
    require_ints(caller, "stride", stride, rank, 1)
    require_ints(caller, "dilation", dilation, rank, 1)
    if padding is not None:
        require_ints(caller, "padding", padding, 2 * rank, 0)
    result = []
    for axis, (length, size, step) in enumerate(zip(lengths, sizes, stride, strict=True)):
        span = (size - 1) * dilation[axis] + 1
        if padding is None:
            before, after = same_padding(length, span, step)
        else:
            before, after = padding[2 * axis : 2 * axis + 2]
        windows = (before + length + after - span + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (windows - 1) * step >= before + length:
            windows -= 1  # It would hold nothing of the image.
        if length < 0 or size < 0:
            is_same = size >= 0 and step == 1 and before + after == span - 1
            windows = length if is_same else UNKNOWN
        elif min(length, size, windows) < 1 or span >= _LIMIT:
            raise ValueError(
                f"{caller}: a window must fit in the padded image, and neither may be empty; got "
                f"a window of {sizes} with dilation {dilation} for an image of {lengths} with "
                f"padding {'SAME' if padding is None else padding}"
            )
        result.append(Slide(length, size, step, dilation[axis], before, after, windows))
    return result


def _indices(table: Table, length: int) -> Tensor:
    """A position outside the image becomes `length`."""
    positions = table.clip(-1, length)
    positions[positions < 0] = length
    return asarray(positions)


def im2col(x: Tensor, axis: int, table: Table) -> Tensor:
    """Replace an axis by two, of the windows and within each. Outside `x` there are zeros."""
    border = zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return take(concat([x, border], axis), _indices(table, x.shape[axis]), axis)


def col2im(windows: Tensor, axis: int, table: Table, length: int) -> Tensor:
    """The transpose of `im2col`: add each element to the position that it stands for."""
    total = zeros((*windows.shape[:axis], length + 1, *windows.shape[axis + 2 :]), windows.dtype)
    total = index_add(
        total, _indices(table, length).flatten(), axis, windows.flatten(axis, axis + 1)
    )
    return total[(*[slice(None)] * axis, slice(length))]


def sample_images(shape: Shape) -> list[Shape]:
    """Return a shape of 4 axes as it is, or else any modest images that take after it."""
    if len(shape) < 2:
        return []
    if 0 in shape:
        return [(0, 2, 3, 3)]
    modest = [length if length <= 20 else 12 + length % 9 for length in shape[-4:]]
    return [shape if len(shape) == 4 else (2, 2, *modest)[-4:]]


def _ints(caller: str, name: str, given: Any) -> Shape:
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"{caller}: {name} must be an int or ints, got {given!r}") from None


def per_axis(caller: str, name: str, given: object, rank: int = 2) -> Shape:
    """One int serves every spatial axis."""
    if type(given) is int:
        return (given,) * rank
    values = _ints(caller, name, given if isinstance(given, Sequence) else [given])
    return values * rank if len(values) == 1 else values


def as_padding(caller: str, given: object, data_format: object, rank: int = 2) -> Shape | None:
    """Read any of Paddle's spellings."""
    if type(given) is int:
        return (given,) * (2 * rank)
    if isinstance(given, str):
        if given.upper() not in ("SAME", "VALID"):
            raise ValueError(f"{caller}: padding must be 'SAME', 'VALID' or ints, got {given!r}")
        return None if given.upper() == "SAME" else (0,) * (2 * rank)
    if isinstance(given, Sequence) and len(given) == rank + 2 and isinstance(given[0], Sequence):
        pairs = [_ints(caller, "padding", pair) for pair in given]
        batch, channels = pairs.pop(0), pairs.pop(-1 if data_format in CHANNELS_LAST else 0)
        if any(batch + channels) or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"{caller}: padding must be pairs, with zeros for the batch and the channels, "
                f"got {given}"
            )
        return sum(pairs, ())
    values = per_axis(caller, "padding", given, rank)
    return sum(zip(values, values, strict=True), ()) if len(values) == rank else values


def padding_pairs(
    padding: Shape | None, lengths: Shape, sizes: Shape, stride: Shape, dilation: Shape
) -> list[tuple[int, int]]:
    """Return what goes before and after each axis, whose length may be open."""
    if padding is not None:
        return list(zip(padding[::2], padding[1::2], strict=True))
    axes = zip(lengths, sizes, stride, dilation, strict=True)
    return [same_padding(length, (size - 1) * gap + 1, step) for length, size, step, gap in axes]


def window_positions(length: int, size: int, stride: int, dilation: int) -> Tensor:
    """As a Slide's table, for an axis that has its padding already and may be open."""
    windows = positive_part(length - (size - 1) * dilation - 1) // stride + 1
    table = arange(windows)[:, None] * stride + arange(size) * dilation
    return take(arange(length), table)  # A run refuses a length that holds no window.


def on_plane(values: Shape, axes: tuple[int | None, int | None], other: int = 1) -> Shape:
    """Return the settings of two spatial axes, for an op on images. None is an axis left alone."""
    return tuple(other if axis is None else values[axis] for axis in axes)


def padding_on_plane(padding: Shape | None, axes: tuple[int | None, int | None]) -> Shape | None:
    if padding is None:
        return None
    (top, left), (bottom, right) = (on_plane(padding[side::2], axes, 0) for side in (0, 1))
    return top, bottom, left, right


def in_format(
    caller: str, data_format: object, function: Callable[..., Tensor], x: Tensor, *others: object
) -> Tensor:
    """Call an op that takes and gives NCHW."""
    if data_format == "NCHW":
        return function(x, *others)
    return restored(function(channels_first(caller, x, data_format, 2), *others), data_format)
