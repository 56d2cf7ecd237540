"""What convolution and pooling share: windows that slide over images of shape (N, C, H, W).

Their ops take pairs for (height, width), and a `padding` of (top, bottom, left, right). A padding
of None is "SAME": the least that gives `ceil(length / stride)` windows, with any odd one after.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from oarlock._declare.samples import Shape
from oarlock._interchange.arrays import asarray
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.gathering import concat, index_add, take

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


def checked_images(caller: str, name: str, shape: Shape) -> Shape:
    if len(shape) != 4:
        raise ValueError(f"{caller}: {name} must have 4 axes, got shape {shape}")
    return shape


def require_ints(caller: str, name: str, values: Shape, count: int, least: int) -> None:
    if len(values) != count or not all(least <= value < _LIMIT for value in values):
        raise ValueError(
            f"{caller}: {name} must be {count} ints from {least} to 2**31 - 1, got {values}"
        )


def slides(
    caller: str,
    lengths: Shape,
    sizes: Shape,
    stride: Shape,
    padding: Shape | None,
    dilation: Shape = (1, 1),
    ceil_mode: bool = False,
) -> list[Slide]:
    """Return the windows down and across an image. Any length or size may be unknown."""
    require_ints(caller, "stride", stride, 2, 1)
    require_ints(caller, "dilation", dilation, 2, 1)
    require_ints(caller, "padding", (0,) * 4 if padding is None else padding, 4, 0)
    result = []
    for axis, (length, size, step) in enumerate(zip(lengths, sizes, stride, strict=True)):
        span = (size - 1) * dilation[axis] + 1
        if padding is None:
            total = max((-(-length // step) - 1) * step + span - length, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = padding[2 * axis : 2 * axis + 2]
        windows = (before + length + after - span + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (windows - 1) * step >= before + length:
            windows -= 1  # It would hold nothing of the image.
        if length < 0 or size < 0:
            windows = UNKNOWN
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


def as_pair(caller: str, name: str, given: object) -> Shape:
    if type(given) is int:
        return given, given
    values = _ints(caller, name, given if isinstance(given, Sequence) else [given])
    return values * 2 if len(values) == 1 else values


def as_padding(caller: str, given: object, data_format: object) -> Shape | None:
    """Read any of Paddle's spellings."""
    if type(given) is int:
        return (given,) * 4
    if isinstance(given, str):
        if given.upper() not in ("SAME", "VALID"):
            raise ValueError(f"{caller}: padding must be 'SAME', 'VALID' or ints, got {given!r}")
        return None if given.upper() == "SAME" else (0,) * 4
    if isinstance(given, Sequence) and len(given) == 4 and isinstance(given[0], Sequence):
        pairs = [_ints(caller, "padding", pair) for pair in given]
        batch, channels = pairs.pop(0), pairs.pop(-1 if data_format == "NHWC" else 0)
        if any(batch + channels) or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"{caller}: padding must be pairs, with zeros for the batch and the channels, "
                f"got {given}"
            )
        return pairs[0] + pairs[1]
    values = as_pair(caller, "padding", given)
    return (values[0], values[0], values[1], values[1]) if len(values) == 2 else values


def in_format(
    caller: str, data_format: object, function: Callable[..., Tensor], x: Tensor, *others: object
) -> Tensor:
    """Call an op that takes and gives NCHW."""
    if data_format == "NCHW":
        return function(x, *others)
    if data_format != "NHWC":
        raise ValueError(f"{caller}: data_format must be 'NCHW' or 'NHWC', got {data_format!r}")
    checked_images(caller, "x", x.shape)
    return function(x.permute_dims((0, 3, 1, 2)), *others).permute_dims((0, 2, 3, 1)).clone()
