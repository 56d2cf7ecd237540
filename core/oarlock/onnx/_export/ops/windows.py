"""Convolution, pooling and padding."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._base.dtypes import float32
from oarlock._graph.lengths import Dim, add, are_known, multiply, subtract
from oarlock._ops.elementwise.dtype_queries import finfo
from oarlock._ops.nn.windows import same_padding
from oarlock.onnx._export.kernels import Unsupported
from oarlock.onnx._export.keys import WHOLE, part
from oarlock.onnx._export.ops.reductions import position, reduced
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    constant,
    expanded,
    length_of,
    lengths_of,
    op,
    positions,
    reshaped,
    scalar,
    unsqueezed,
    where,
)

Pair = Sequence[int]
_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


def _starts_first(widths: Sequence[Any]) -> list[Any]:
    """Reorder a pair for each axis as ONNX has them: all the starts, and then all the ends."""
    return [*widths[::2], *widths[1::2]]


@rule("bordered", "operator")
def _bordered(x: Wire, value: Wire, *, widths: Sequence[int], mode: str) -> Wire:
    fill = value if mode == "constant" else None
    return op("Pad", x, _starts_first(widths), fill, mode=_PAD_MODES.get(mode, mode))


def _spans(sizes: Sequence[Dim], dilation: Pair) -> list[int]:
    if not are_known(sizes):
        raise Unsupported("with a window of open size")
    return [(size - 1) * step + 1 for size, step in zip(sizes, dilation, strict=True)]  # type: ignore[operator]


def _padding(given: Pair | None, size: Sequence[Any], spans: Pair, stride: Pair) -> list[Any]:
    """Work out "SAME", which runtimes refuse for dilated windows and mistake for long strides."""
    if given is not None:
        return list(given)
    axes = zip(size, spans, stride, strict=True)
    return [
        n
        for length, span, step in axes
        for n in same_padding(length if step > 1 else 1, span, step)
    ]


def _with_fixed_padding(x: Wire, padding: list[Any], fill: float) -> tuple[Wire, list[int]]:
    """Pad the images by a node of its own, if only a run knows by how much."""
    if not any(isinstance(item, Wire) for item in padding):
        return x, _starts_first(padding)
    return op("Pad", x, _starts_first([0, 0, 0, 0, *padding]), fill), [0] * 4


def _slid(operator: str, x: Wire, weight: Wire, *bias: Wire | None, **geometry: Any) -> Wire:
    """Sequences that were made images of one row are given as sequences, which is quicker."""
    is_flat = not any(geometry.get("pads", ())[::2]) and geometry["strides"][0] == 1
    has_new_axis = x.selection is not None and None in x.selection[1]
    if not (has_new_axis and is_flat) or (x.dims[2], weight.dims[2]) != (1, 1):
        return op(operator, x, weight, *bias, **geometry)
    across = {name: item if name == "group" else item[1::2] for name, item in geometry.items()}
    rows = (part(item, [WHOLE, WHOLE, 0, WHOLE]) for item in (x, weight))
    return part(op(operator, *rows, *bias, **across).ranked(3), [WHOLE, WHOLE, None, WHOLE])


@rule("conv2d", "operator")
def _conv2d(
    x: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    stride: Pair,
    padding: Pair | None,
    dilation: Pair,
    groups: int,
) -> Wire:
    if padding is None:
        padding = _padding(None, lengths_of(x)[2:], _spans(weight.dims[2:], dilation), stride)
    x, pads = _with_fixed_padding(x, list(padding), 0)
    sizes = {"kernel_shape": weight.dims[2:]} if are_known(weight.dims[2:]) else {}
    geometry = {"strides": stride, "pads": pads, "dilations": dilation, "group": groups}
    return _slid("Conv", x, weight, bias, **geometry, **sizes)


def _left_over(size: Number, widths: list[Any], windows: Dim, span: int, step: int) -> int | None:
    """Return what the last window leaves of the padded image, unless only a run knows."""
    if not isinstance(size, Wire):
        return (size + sum(widths) - span) % step
    if size.form is None or any(isinstance(item, Wire) for item in widths):
        return None
    covered = add(multiply(windows, step), span - step - sum(widths))
    left = subtract(size.form, covered)
    return left if isinstance(left, int) and 0 <= left < step else None


@rule("conv2d_input_grad", "operator")
def _conv2d_input_grad(
    y: Wire,
    weight: Wire,
    *,
    size: Sequence[Number],
    stride: Pair,
    padding: Pair | None,
    dilation: Pair,
    groups: int,
) -> Wire:
    spans = _spans(weight.dims[2:], dilation)
    widths = _padding(padding, size, spans, stride)
    geometry = {"strides": stride, "dilations": dilation, "group": groups}
    left = [
        _left_over(size[i], widths[2 * i : 2 * i + 2], y.dims[2 + i], spans[i], stride[i])
        for i in range(2)
    ]
    if None in left:
        whole = op("ConvTranspose", y, weight, output_padding=[n - 1 for n in stride], **geometry)
        ends = [before + length for before, length in zip(widths[::2], size, strict=True)]
        return op("Slice", whole, widths[::2], ends, [2, 3])
    return _slid(
        "ConvTranspose", y, weight, pads=_starts_first(widths), output_padding=left, **geometry
    )


def _pool_padding(
    x: Wire, kernel_size: Pair, stride: Pair, padding: Pair | None, ceil_mode: bool
) -> list[Any]:
    """Return a padding that gives these windows without `ceil_mode`, on which runtimes differ."""
    widths = _padding(padding, lengths_of(x)[2:], kernel_size, stride)
    if ceil_mode and padding is not None:
        widths[1::2] = map(lambda n, k, s: min(n + s, k) - 1, padding[1::2], kernel_size, stride)
    return widths


@rule("max_pool2d", "operator")
def _max_pool2d(x: Wire, **geometry: Any) -> Wire:
    """MaxPool passes over NaN, and may make minus infinity finite.

    So each element gets a mark, which is NaN for NaN, 0 for minus infinity and otherwise 1. So does
    each window, and its result is divided by that.
    """
    window = {"kernel_shape": geometry["kernel_size"], "strides": geometry["stride"]}
    x, pads = _with_fixed_padding(x, _pool_padding(x, **geometry), -math.inf)
    marks = op("HardSigmoid", x, alpha=0.5, beta=finfo(x.dtype).max)
    share = op("AveragePool", marks, pads=pads, **window)
    mark = op("HardSigmoid", share, alpha=2.0 * math.prod(geometry["kernel_size"]), beta=0.0)
    return op("MaxPool", x, pads=pads, **window) / mark


@rule("upsample_nearest", "operator")
def _upsample_nearest(x: Wire, *, factors: Sequence[int]) -> Wire:
    if x.dtype.itemsize == 8 or not factors:
        raise Unsupported("in float64, or with no axes")
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op("Resize", x, None, constant(factors, float32), mode="nearest", **rounding)


@rule("max_pool2d_positions", "operator")
def _max_pool2d_positions(x: Wire, **geometry: Any) -> Wire:
    """Gather each window, in which padding repeats the nearest element."""
    widths, (batch, channels, *size) = _pool_padding(x, **geometry), lengths_of(x)
    tables, counts = [], []
    for i, (span, step) in enumerate(zip(geometry["kernel_size"], geometry["stride"], strict=True)):
        counts.append((size[i] + widths[2 * i] + widths[2 * i + 1] - span) // step + 1)
        starts = unsqueezed(positions(counts[-1]) * step - widths[2 * i], [1])
        tables.append(op("Clip", starts + positions(span), 0, scalar(size[i] - 1)))
    covered = unsqueezed(tables[0] * size[1], [1, 3]) + unsqueezed(tables[1], [1])
    covered = reshaped(covered, [*counts, area := math.prod(geometry["kernel_size"])])
    windows = op("Gather", reshaped(x, [batch, channels, size[0] * size[1]]), covered, axis=2)
    winners = position("ArgMax", windows.ranked(5), axis=4, keepdims=True)
    every = expanded(covered, [batch, channels, *counts, area])
    return op("Squeeze", op("GatherElements", every, winners, axis=4), [4])


@rule("avg_pool2d", "operator")
def _avg_pool2d(x: Wire, *, exclusive: bool, divisor: float | None, **geometry: Any) -> Wire:
    widths, size = _pool_padding(x, **geometry), geometry["kernel_size"]
    window = {"kernel_shape": size, "strides": geometry["stride"]}

    def whole_means(images: Wire, padding: list[Any]) -> Wire:
        images, pads = _with_fixed_padding(images, padding, 0)
        return op("AveragePool", images, pads=pads, count_include_pad=1, **window)

    given = _pool_padding(x, size, geometry["stride"], geometry["padding"], ceil_mode=False)
    if divisor is not None:
        return whole_means(x, widths) * (math.prod(size) / scalar(divisor, x.dtype))
    if not exclusive and (not geometry["ceil_mode"] or geometry["padding"] is None):
        return whole_means(x, widths)
    if exclusive and not any(isinstance(item, Wire) for item in widths):
        return op("AveragePool", x, pads=_starts_first(widths), **window)
    # Divide by the share of each window that counts.
    counted = lengths_of(x)[2:]
    rest = widths
    if not exclusive:
        counted = [n + given[2 * i] + given[2 * i + 1] for i, n in enumerate(counted)]
        rest = [whole - part for whole, part in zip(widths, given, strict=True)]
    ones = expanded(constant(1, x.dtype), [1, 1, *counted])
    return whole_means(x, widths) / whole_means(ones, rest)


def _adaptive_means(x: Wire, axis: int, count: Number) -> Wire:
    length, numbers = scalar(length_of(x, axis)), unsqueezed(positions(count), [1])
    starts, ends = numbers * length / count, ((numbers + 1) * length + (count - 1)) / count
    covered = starts + positions(length / count + 2)
    later = range(2, 5 - axis)
    windows = op("Gather", x, op("Min", covered, length - 1), axis=axis)
    sums = reduced("ReduceSum", where(unsqueezed(covered < ends, later), windows, 0), [axis + 1])
    sizes = op("Squeeze", unsqueezed(ends - starts, later), [1])
    return (sums / sizes.to(x.dtype)).ranked(4)


@rule("adaptive_avg_pool2d")
def _adaptive_avg_pool2d(x: Wire, *, size: Sequence[Any]) -> Wire:
    pairs: list[Any] = list(zip(x.dims[2:], size, strict=True))
    if x.dtype.itemsize < 8 and list(size) == [1, 1]:
        return op("GlobalAveragePool", x)
    if x.dtype.itemsize < 8 and all(type(n) is type(m) is int and n % m == 0 for n, m in pairs):
        window = [length // count for length, count in pairs]
        return op("AveragePool", x, kernel_shape=window, strides=window)
    return _adaptive_means(_adaptive_means(x, 3, size[1]), 2, size[0])
