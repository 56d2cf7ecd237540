"""Convolution, pooling and batch normalisation, computed in double precision."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_numpy._support import Array, Kernels, convert, in_double, np

Pair = Sequence[int]


def computed_in_double(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*operands: Array | None, **attributes: Any) -> Any:
        dtype = operands[0].dtype  # type: ignore[union-attr]
        result = kernel(*(x if x is None else in_double(x) for x in operands), **attributes)
        if isinstance(result, tuple):
            return tuple(convert(item, dtype) for item in result)
        return convert(result, dtype)

    return run


class _Windows:
    """The windows along an axis: `positions` has a row for each, and may point outside it."""

    def __init__(self, axis: int, length: int, size: int, geometry: dict[str, Any]) -> None:
        stride, padding = geometry["stride"][axis], geometry["padding"]
        taps = np.arange(size) * geometry.get("dilation", (1, 1))[axis]
        if padding is None:
            total = max((length - 1) // stride * stride + taps[-1] + 1 - length, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = padding[2 * axis : 2 * axis + 2]
        stop = length + after - taps[-1]
        if geometry.get("ceil_mode"):
            stop = min(stop + stride - 1, length)
        self.positions = np.arange(-before, stop, stride)[:, None] + taps
        self.inside = (self.positions >= 0) & (self.positions < length)
        self.in_padded = self.positions < length + after


class _Grid:
    """The windows of an image, with the axes (window row, window column, row, column)."""

    def __init__(self, size: Pair, window: Pair, geometry: dict[str, Any]) -> None:
        down, across = (_Windows(axis, size[axis], window[axis], geometry) for axis in (0, 1))
        self.size = size
        self.inside = down.inside[:, None, :, None] & across.inside[:, None]
        self.in_padded = down.in_padded[:, None, :, None] & across.in_padded[:, None]
        flat = down.positions[:, None, :, None] * size[1] + across.positions[:, None]
        self.positions = np.where(self.inside, flat, 0)

    def gather(self, x: Array, fill: float = 0) -> Array:
        flat = x.reshape(*x.shape[:2], self.size[0] * self.size[1])
        return np.where(self.inside, flat[:, :, self.positions], fill)

    def scatter(self, windows: Array) -> Array:
        flat = np.zeros((*windows.shape[:2], self.size[0] * self.size[1]))
        np.add.at(flat, np.s_[:, :, self.positions], np.where(self.inside, windows, 0))
        return flat.reshape(*flat.shape[:2], *self.size)


def _grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _merged(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def _along(vector: Array | None, like: Array, default: float = 0) -> Array:
    return default if vector is None else vector.reshape(len(vector), *[1] * (like.ndim - 2))


def _conv2d(x: Array, weight: Array, bias: Array | None, *, groups: int, **geometry: Any) -> Array:
    windows = _grouped(_Grid(x.shape[2:], weight.shape[2:], geometry).gather(x), 1, groups)
    y = _merged(np.einsum("ngchwij,gfcij->ngfhw", windows, _grouped(weight, 0, groups)), 1)
    return y + _along(bias, y)


def _conv2d_input_grad(
    y_grad: Array, weight: Array, *, size: Pair, groups: int, **geometry: Any
) -> Array:
    operands = _grouped(y_grad, 1, groups), _grouped(weight, 0, groups)
    windows = _merged(np.einsum("ngfhw,gfcij->ngchwij", *operands), 1)
    return _Grid(size, weight.shape[2:], geometry).scatter(windows)


def _conv2d_weight_grad(
    y_grad: Array, x: Array, *, size: Pair, groups: int, **geometry: Any
) -> Array:
    windows = _grouped(_Grid(x.shape[2:], size, geometry).gather(x), 1, groups)
    return _merged(np.einsum("ngfhw,ngchwij->gfcij", _grouped(y_grad, 1, groups), windows), 0)


def _fused_conv2d(
    x: Array,
    weight: Array,
    scale: Array | None,
    bias: Array | None,
    residual: Array | None,
    *,
    relu: bool,
    **geometry: Any,
) -> Array:
    y = _conv2d(x, weight, None, **geometry)
    y = y * _along(scale, y, 1) + _along(bias, y) + (0 if residual is None else residual)
    return np.maximum(y, 0) if relu else y


def _max_pool2d(x: Array, *, kernel_size: Pair, **geometry: Any) -> Array:
    return _Grid(x.shape[2:], kernel_size, geometry).gather(x, -np.inf).max((4, 5))


def _max_pool2d_positions(x: Array, *, kernel_size: Pair, **geometry: Any) -> Array:
    grid = _Grid(x.shape[2:], kernel_size, geometry)
    windows = grid.gather(in_double(x), -np.inf)
    wins = grid.inside & ((windows == windows.max((4, 5), keepdims=True)) | np.isnan(windows))
    return np.where(wins, grid.positions, x.size).min((4, 5)).astype(np.int64)


def _max_pool2d_grad(y_grad: Array, x: Array, *, kernel_size: Pair, **geometry: Any) -> Array:
    grid = _Grid(x.shape[2:], kernel_size, geometry)
    winners = _max_pool2d_positions(x, kernel_size=kernel_size, **geometry)[..., None, None]
    return grid.scatter(np.where(grid.positions == winners, y_grad[..., None, None], 0))


def _divisors(grid: _Grid, geometry: dict[str, Any]) -> Array:
    counted = grid.inside if geometry["exclusive"] else grid.in_padded
    return geometry["divisor"] or counted.sum((2, 3))


def _avg_pool2d(x: Array, *, kernel_size: Pair, **geometry: Any) -> Array:
    grid = _Grid(x.shape[2:], kernel_size, geometry)
    return grid.gather(x).sum((4, 5)) / _divisors(grid, geometry)


def _avg_pool2d_grad(y_grad: Array, *, size: Pair, kernel_size: Pair, **geometry: Any) -> Array:
    grid = _Grid(size, kernel_size, geometry)
    return grid.scatter((y_grad / _divisors(grid, geometry))[..., None, None])


def _adaptive_windows(size: Pair, counts: Pair) -> Iterator[tuple[Any, Any]]:
    """Yield the index of each result, and that of its window."""
    for place in np.ndindex(*counts):
        spans = (
            slice(i * length // count, -(-(i + 1) * length // count))
            for i, length, count in zip(place, size, counts, strict=True)
        )
        yield (..., *(slice(i, i + 1) for i in place)), (..., *spans)


def _adaptive_avg_pool2d(x: Array, *, size: Pair) -> Array:
    y = np.empty((*x.shape[:2], *size))
    for result, window in _adaptive_windows(x.shape[2:], size):
        y[result] = x[window].mean((2, 3), keepdims=True)
    return y


def _adaptive_avg_pool2d_grad(y_grad: Array, *, size: Pair) -> Array:
    x_grad = np.zeros((*y_grad.shape[:2], *size))
    for result, window in _adaptive_windows(size, y_grad.shape[2:]):
        x_grad[window] += y_grad[result] / x_grad[window][0, 0].size
    return x_grad


def _summed(x: Array) -> Array:
    return x.sum((0, *range(2, x.ndim)))


def _averaged(x: Array) -> Array:
    return _summed(x) / (x.size // x.shape[1])


def _batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
) -> Array:
    normal = (x - _along(mean, x)) / np.sqrt(_along(variance, x) + epsilon)
    return normal * _along(weight, x, 1) + _along(bias, x)


def _batch_norm_training(
    x: Array, weight: Array | None, bias: Array | None, *, epsilon: float
) -> tuple[Array, ...]:
    mean = _averaged(x)
    variance = _averaged((x - _along(mean, x)) ** 2)
    return _batch_norm(x, mean, variance, weight, bias, epsilon=epsilon), mean, variance


def _batch_norm_grad(
    y_grad: Array, x: Array, mean: Array, variance: Array, weight: Array | None, *, epsilon: float
) -> tuple[Array, ...]:
    normal = _batch_norm(x, mean, variance, None, None, epsilon=epsilon)
    kept = y_grad - _along(_averaged(y_grad), x) - normal * _along(_averaged(y_grad * normal), x)
    x_grad = kept * _along(weight, x, 1) / np.sqrt(_along(variance, x) + epsilon)
    return x_grad, _summed(y_grad * normal), _summed(y_grad)


def _upsample_nearest(x: Array, *, factors: Pair) -> Array:
    for axis, factor in enumerate(factors):
        x = np.repeat(x, factor, axis)
    return x.copy()


KERNELS: Kernels = {
    "upsample_nearest": _upsample_nearest,
    "conv2d": computed_in_double(_conv2d),
    "conv2d_input_grad": computed_in_double(_conv2d_input_grad),
    "conv2d_weight_grad": computed_in_double(_conv2d_weight_grad),
    "fused_conv2d": computed_in_double(_fused_conv2d),
    "max_pool2d": computed_in_double(_max_pool2d),
    "max_pool2d_positions": _max_pool2d_positions,
    "max_pool2d_grad": computed_in_double(_max_pool2d_grad),
    "avg_pool2d": computed_in_double(_avg_pool2d),
    "avg_pool2d_grad": computed_in_double(_avg_pool2d_grad),
    "adaptive_avg_pool2d": computed_in_double(_adaptive_avg_pool2d),
    "adaptive_avg_pool2d_grad": computed_in_double(_adaptive_avg_pool2d_grad),
    "batch_norm": computed_in_double(_batch_norm),
    "batch_norm_training": computed_in_double(_batch_norm_training),
    "batch_norm_grad": computed_in_double(_batch_norm_grad),
}
