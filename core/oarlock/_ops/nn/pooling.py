"""The largest element or the mean of each window of an image, and their gradients."""

# The gradients of these ops are each other, which mypy cannot follow through a decorator.
# mypy: disable-error-code="has-type"

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import require_shape
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.indexing.gathering import take, take_gradient
from oarlock._ops.nn.layouts import channels_first, restored, spatial_size
from oarlock._ops.nn.windows import (
    Slide,
    Table,
    as_padding,
    checked_images,
    col2im,
    im2col,
    in_format,
    per_axis,
    require_ints,
    require_size,
    sample_images,
    slides,
)


def pool_slides(
    caller: str,
    size: Shape,
    *,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape | None,
    ceil_mode: bool,
    exclusive: bool = True,
    divisor: float | None = None,
) -> list[Slide]:
    require_ints(caller, "kernel_size", kernel_size, len(size), 1)
    if divisor is not None and not divisor > 0:
        raise ValueError(f"{caller}: the divisor must be positive, got {divisor}")
    result = slides(caller, size, kernel_size, stride, padding, ceil_mode=ceil_mode)
    if padding and any(max(item.before, item.after) >= item.size for item in result):
        raise ValueError(
            f"{caller}: padding must be less than kernel_size {kernel_size}, got {padding}"
        )
    return result


def pooled_shape(caller: str, x: Shape, **geometry: Any) -> Shape:
    down, across = pool_slides(caller, checked_images(caller, "x", x)[2:], **geometry)
    return *x[:2], down.windows, across.windows


def _max_grad_shape(y_grad: Shape, x: Shape, **geometry: Any) -> Shape:
    caller = "max_pool2d_grad"
    require_shape(caller, "y_grad", y_grad, pooled_shape(caller, x, **geometry))
    return x


def _average_grad_shape(y_grad: Shape, *, size: Shape, **geometry: Any) -> Shape:
    caller = "avg_pool2d_grad"
    require_ints(caller, "size", size, 2, 1)
    x = *checked_images(caller, "y_grad", y_grad)[:2], *size
    require_shape(caller, "y_grad", y_grad, pooled_shape(caller, x, **geometry))
    return x


def _resized_shape(caller: str, x: Shape, *, size: Shape) -> Shape:
    require_size(caller, size)
    if 0 in checked_images(caller, "x", x)[2:]:
        raise ValueError(f"{caller}: the images must not be empty, got shape {x}")
    return *x[:2], *size


def sample_pools(shape: Shape) -> Iterator[tuple[Shape, Shape, dict[str, Any]]]:
    for kernel_size, stride, padding, ceil_mode in [
        ((3, 3), (2, 2), (1, 1, 1, 1), False),
        ((2, 3), (1, 3), (0, 1, 2, 0), True),
    ]:
        geometry = {
            "kernel_size": kernel_size,
            "stride": stride,
            "padding": padding,
            "ceil_mode": ceil_mode,
        }
        for x in sample_images(shape):
            yield x, pooled_shape("pool", x, **geometry), geometry


def _max_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(make(x), **geometry) for x, _, geometry in sample_pools(shape))


def _max_grad_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for x, y, geometry in sample_pools(shape):
        yield call(make.within(y, -1, 1), make(x), **geometry)


def sample_averages(shape: Shape) -> Iterator[tuple[Shape, Shape, dict[str, Any]]]:
    for x, y, geometry in sample_pools(shape):
        yield x, y, geometry | {"exclusive": not geometry["ceil_mode"], "divisor": None}


def _average_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(make(x), **geometry) for x, _, geometry in sample_averages(shape))


def _average_grad_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(make(y), x[2:], **geometry) for x, y, geometry in sample_averages(shape))


def _adaptive_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    return (call(make(x), size) for x in sample_images(shape) for size in [(1, 1), (5, 3)])


def _adaptive_mean_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield from _adaptive_samples(make, shape)
    if len(shape) == 1 and shape[0] > 0:  # Sample images are too small to have long sums.
        yield call(make((1, 1, 1, *shape), 1, 4), (1, 2))
        yield call(make((1, 1, *shape, 1), 1, 4), (2, 1))


def _covered_positions(x: Tensor, geometry: dict[str, Any]) -> Tensor:
    """Return each window's positions in a flat image. Padding repeats the nearest of them."""
    rows, columns = (
        asarray(slide.table().clip(0, slide.length - 1))
        for slide in pool_slides("max_pool2d", x.shape[2:], **geometry)
    )
    return (rows[:, None, :, None] * x.shape[3] + columns[:, None]).flatten(2)


def _maxima(x: Tensor, **geometry: Any) -> Tensor:
    return take(x.flatten(2), _covered_positions(x, geometry), 2).max(-1)


def _positions(x: Tensor, **geometry: Any) -> Tensor:
    covered = _covered_positions(x, geometry)
    winners = take(x.flatten(2), covered, 2).argmax(-1)
    return take(
        covered, winners + arange(0, covered.size, covered.shape[2]).reshape(winners.shape[2:])
    )


def _flat_positions(x: Tensor, *geometry: Any, **named: Any) -> Tensor:
    images, channels, height, width = x.shape
    starts = arange(images * channels).reshape(images, channels, 1, 1) * (height * width)
    return starts + max_pool2d_positions(x, *geometry, **named)


def _max_grad(y_grad: Tensor, x: Tensor, **geometry: Any) -> Tensor:
    return take_gradient(y_grad, x.shape, _flat_positions(x, **geometry), None)


class _Means(NamedTuple):
    """The windows along an axis of this length, and what each one's sum is divided by."""

    length: int
    table: Table
    divisors: Sequence[float]


def _sliding_means(size: Shape, geometry: dict[str, Any]) -> Iterator[_Means]:
    for axis, slide in enumerate(pool_slides("avg_pool2d", size, **geometry)):
        table = slide.table()
        low, high = (0, 0) if geometry["exclusive"] else (slide.before, slide.after)
        divisors = ((table >= -low) & (table < slide.length + high)).sum(1).tolist()
        if geometry["divisor"] is not None:
            divisors = [geometry["divisor"] if axis else 1] * slide.windows
        yield _Means(slide.length, table, divisors)


def _adaptive_means(size: Shape, counts: Shape) -> Iterator[_Means]:
    import numpy as np

    for length, count in zip(size, counts, strict=True):
        spans = [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
        longest = max(map(len, spans))
        table = np.array([[*span, *[-1] * (longest - len(span))] for span in spans])
        yield _Means(length, table, list(map(len, spans)))


def _divided(y: Tensor, down: _Means, across: _Means) -> Tensor:
    return y / (asarray(down.divisors, y.dtype)[:, None] * asarray(across.divisors, y.dtype))


def _averaged(x: Tensor, down: _Means, across: _Means) -> Tensor:
    sums = im2col(im2col(x, 3, across.table).sum(4), 2, down.table).sum(3)
    return _divided(sums, down, across)


def _spread(y_grad: Tensor, down: _Means, across: _Means) -> Tensor:
    result = _divided(y_grad, down, across)
    for axis, (length, table, _) in ((2, down), (3, across)):
        shape = *result.shape[: axis + 1], len(table[0]), *result.shape[axis + 1 :]
        result = col2im(result.expand_dims(axis + 1).broadcast_to(shape), axis, table, length)
    return result.clone()


@op(
    rules.AS_FLOAT,
    partial(pooled_shape, "max_pool2d"),
    _max_samples,
    decomposition=_maxima,
    gradient=lambda grad, x, kernel_size, stride, padding, ceil_mode: max_pool2d_grad(
        grad, x, kernel_size, stride, padding, ceil_mode
    ),
    accuracy=accuracy.SELECTED,
)
def _max_pool2d(
    x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints | None, ceil_mode: bool
) -> Tensor:
    """Return the largest element of each window of images of shape (N, C, H, W). NaN wins.

    `kernel_size` and `stride` are pairs, and `padding` is as for `conv2d`, but never wins.
    """


@op(
    rules.AS_FLOAT.giving(Result.INDEX),
    partial(pooled_shape, "max_pool2d_positions"),
    _max_samples,
    decomposition=_positions,
    method=False,
)
def max_pool2d_positions(
    x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints | None, ceil_mode: bool
) -> Tensor:
    """Return `row * width + column` for each element that `max_pool2d` picks. The first wins."""


@op(
    rules.AS_FLOAT,
    _max_grad_shape,
    _max_grad_samples,
    decomposition=in_float32(_max_grad),
    method=False,
    gradient={
        "y_grad": lambda grad, x, kernel_size, stride, padding, ceil_mode: take(
            grad, _flat_positions(x, kernel_size, stride, padding, ceil_mode)
        ),
        "x": lambda grad: zeros((), grad.dtype),
    },
    accuracy=accuracy.summed_beside(
        lambda y_grad, x, kernel_size, stride, padding, ceil_mode: max_pool2d_grad(
            y_grad.abs(), x, kernel_size, stride, padding, ceil_mode
        )
    ),
)
def max_pool2d_grad(
    y_grad: Tensor,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints | None,
    ceil_mode: bool,
) -> Tensor:
    """Return the gradient of `max_pool2d`: each of `y_grad` goes to the element that was picked."""


@op(
    rules.AS_FLOAT,
    partial(pooled_shape, "avg_pool2d"),
    _average_samples,
    decomposition=in_float32(
        lambda x, **geometry: _averaged(x, *_sliding_means(x.shape[2:], geometry))
    ),
    gradient=lambda grad, x_shape, kernel_size, stride, padding, ceil_mode, exclusive, divisor: (
        avg_pool2d_grad(
            grad, x_shape[2:], kernel_size, stride, padding, ceil_mode, exclusive, divisor
        )
    ),
    accuracy=accuracy.SUMMED,
)
def _avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints | None,
    ceil_mode: bool,
    exclusive: bool,
    divisor: float | None,
) -> Tensor:
    """Return the sum of each window, as `max_pool2d` has them, over `divisor` or else its size.

    That size leaves out the padding if `exclusive`, and always what lies beyond the padding.
    """


@op(
    rules.AS_FLOAT,
    _average_grad_shape,
    _average_grad_samples,
    decomposition=in_float32(
        lambda y_grad, *, size, **geometry: _spread(y_grad, *_sliding_means(size, geometry))
    ),
    method=False,
    gradient=lambda grad, kernel_size, stride, padding, ceil_mode, exclusive, divisor: _avg_pool2d(
        grad, kernel_size, stride, padding, ceil_mode, exclusive, divisor
    ),
    accuracy=accuracy.SUMMED,
)
def avg_pool2d_grad(
    y_grad: Tensor,
    size: Ints,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints | None,
    ceil_mode: bool,
    exclusive: bool,
    divisor: float | None,
) -> Tensor:
    """Return the gradient of `avg_pool2d` for images whose height and width are `size`."""


@op(
    rules.AS_FLOAT,
    partial(_resized_shape, "adaptive_avg_pool2d"),
    _adaptive_mean_samples,
    decomposition=in_float32(lambda x, *, size: _averaged(x, *_adaptive_means(x.shape[2:], size))),
    run_time=["size"],
    gradient=lambda grad, x_shape: adaptive_avg_pool2d_grad(grad, x_shape[2:]),
    accuracy=accuracy.SUMMED,
)
def _adaptive_avg_pool2d(x: Tensor, size: Ints) -> Tensor:
    """Return the means of a grid of windows, `size` in number, that covers each image.

    Window `i` of `n` runs from `floor(i * length / n)` to just before `ceil((i + 1) * length / n)`.
    """


@op(
    rules.AS_FLOAT,
    partial(_resized_shape, "adaptive_avg_pool2d_grad"),
    _adaptive_samples,
    decomposition=in_float32(
        lambda y_grad, *, size: _spread(y_grad, *_adaptive_means(size, y_grad.shape[2:]))
    ),
    method=False,
    gradient=lambda grad, y_grad_shape: _adaptive_avg_pool2d(grad, y_grad_shape[2:]),
    accuracy=accuracy.SUMMED,
)
def adaptive_avg_pool2d_grad(y_grad: Tensor, size: Ints) -> Tensor:
    """Return the gradient of `adaptive_avg_pool2d` for images whose height and width are `size`."""


def pool_geometry(
    caller: str,
    kernel_size: object,
    stride: object,
    padding: object,
    data_format: object,
    rank: int = 2,
) -> tuple[Shape, Shape, Shape | None]:
    size = per_axis(caller, "kernel_size", kernel_size, rank)
    steps = size if stride is None else per_axis(caller, "stride", stride, rank)
    return size, steps, as_padding(caller, padding, data_format, rank)


@composite(method=False)
def max_pool2d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: object = "NCHW",
) -> Any:
    """Return the largest element of each window, and with `return_mask` also its flat position.

    `stride` defaults to `kernel_size`. `padding` is as for `conv2d`, but less than `kernel_size`.
    `ceil_mode` keeps a last window that overhangs, if it starts within the image.
    """
    geometry = *pool_geometry("max_pool2d", kernel_size, stride, padding, data_format), ceil_mode
    y = in_format("max_pool2d", data_format, _max_pool2d, x, *geometry)
    if not return_mask:
        return y
    return y, in_format("max_pool2d", data_format, max_pool2d_positions, x, *geometry)


@composite(method=False)
def avg_pool2d(
    x: Tensor,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: object = "NCHW",
) -> Tensor:
    """Return the mean of each window, as `max_pool2d` has them.

    Padding counts as zeros unless `exclusive`. `divisor_override` replaces each window's size.
    """
    geometry = *pool_geometry("avg_pool2d", kernel_size, stride, padding, data_format), ceil_mode
    return in_format(
        "avg_pool2d", data_format, _avg_pool2d, x, *geometry, exclusive, divisor_override
    )


@composite(method=False)
def adaptive_avg_pool2d(x: Tensor, output_size: object, data_format: object = "NCHW") -> Tensor:
    """Return the means of a grid of windows that covers each image.

    `output_size` is an int or a pair, in which None keeps that length of `x`.
    """
    caller = "adaptive_avg_pool2d"
    if type(output_size) is int:
        return in_format(caller, data_format, _adaptive_avg_pool2d, x, (output_size, output_size))
    x = channels_first(caller, x, data_format, 2)
    size = spatial_size(caller, "output_size", output_size, x.shape[2:])
    return restored(_adaptive_avg_pool2d(x, size), data_format)
