"""The gradients of activations and normalisations, as ops, so that a kernel makes one pass.

In each, `dy` is the gradient of the function's result. Each is a symmetric linear map of `dy`, so
its gradient for `dy` is the op again.
"""

import math
from collections.abc import Iterable

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.maths import erf, exp, rsqrt, sigmoid
from oarlock._ops.reductions import statistics

# The approximate gelu is `x * (1 + tanh(_SLOPE * (x + _CUBIC * x**3))) / 2`.
_SLOPE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def _relu_again(grad: Tensor, y: Tensor) -> Tensor:
    return relu_grad(grad, y)


@op(
    rules.FLOAT,
    "elementwise",
    lambda make, shape: [call(make(shape), make(shape))],
    decomposition=lambda dy, y: (y > 0).where(dy, 0),
    method=False,
    gradient={"dy": _relu_again, "y": lambda grad: zeros((), grad.dtype)},
    accuracy=accuracy.SELECTED,
)
def relu_grad(dy: Tensor, y: Tensor) -> Tensor:
    """Return `dy` where `y` is above 0, and 0 elsewhere: the gradient of `relu`."""


def _gelu_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make.within(shape, -2, 2), make(shape))
    yield call(make.within(shape, -2, 2), make(shape), approximate=True)


def _density(x: Tensor) -> Tensor:
    return exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _share_and_inner_slope(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `(1 + t) / 2`, `(1 - t) / 2` and the slope of `u`, where `t = tanh(u)`.

    A device's `tanh` may stop one unit short of 1, which `x` would multiply.
    """
    twice = 2 * _SLOPE * x * (1 + _CUBIC * x * x)
    return sigmoid(twice), sigmoid(-twice), _SLOPE * (1 + 3 * _CUBIC * x * x)


def _gelu_grad(dy: Tensor, x: Tensor, *, approximate: bool) -> Tensor:
    x = x.clip(-15, 15)  # The slope is 0 or 1 beyond, and infinity would give NaN.
    if approximate:
        share, rest, inner = _share_and_inner_slope(x)
        return dy * share * (1 + 2 * x * rest * inner)
    return dy * (0.5 * (1 + erf(x * math.sqrt(0.5))) + x * _density(x))


def gelu_gradient(grad: Tensor, x: Tensor, approximate: bool) -> Tensor:
    return gelu_grad(grad, x, approximate)


def _gelu_curvature(x: Tensor, *, approximate: bool) -> Tensor:
    x = x.clip(-15, 15)
    if approximate:
        share, rest, inner = _share_and_inner_slope(x)
        bend = inner + 3 * _SLOPE * _CUBIC * x * x - x * (share - rest) * inner * inner
        return 4 * share * rest * bend
    return _density(x) * (2 - x * x)


@op(
    rules.FLOAT,
    "elementwise",
    _gelu_samples,
    decomposition=in_float32(_gelu_grad),
    method=False,
    gradient={
        "dy": gelu_gradient,
        "x": lambda grad, dy, x, approximate: (
            grad * dy * in_float32(_gelu_curvature)(x, approximate=approximate)
        ),
    },
    accuracy=accuracy.rounded_beside(lambda dy: dy),
)
def gelu_grad(dy: Tensor, x: Tensor, approximate: bool = False) -> Tensor:
    """Return `dy` times the slope of `gelu` at `x`."""


def _rows_shape(caller: str, dy: Shape, other: Shape) -> Shape:
    if not dy or not may_equal(dy, other):
        raise ValueError(
            f"{caller}: the first two operands must have one shape, with at least one axis, "
            f"got {dy} and {other}"
        )
    return tuple(map(max, dy, other))


def _softmax_again(grad: Tensor, y: Tensor) -> Tensor:
    return softmax_grad(grad, y)


def _row_sums(x: Tensor) -> Tensor:
    return x.sum(-1, keepdims=True)


def softmax_curvature(grad: Tensor, dy: Tensor, y: Tensor) -> Tensor:
    """Return the gradient of `softmax_grad` for `y`."""
    return grad * (dy - _row_sums(dy * y)) - dy * _row_sums(grad * y)


@op(
    rules.FLOAT,
    lambda dy, y: _rows_shape("softmax_grad", dy, y),
    lambda make, shape: [call(make.within(shape, -2, 2), make.within(shape, 0, 1))] * bool(shape),
    decomposition=in_float32(lambda dy, y: y * (dy - _row_sums(dy * y))),
    method=False,
    gradient={
        "dy": _softmax_again,
        "y": softmax_curvature,
    },
    accuracy=accuracy.summed_beside(lambda dy, y: y * (dy.abs() + _row_sums(dy.abs() * y))),
)
def softmax_grad(dy: Tensor, y: Tensor) -> Tensor:
    """Return the gradient of `softmax` along the last axis, where `y` is its result."""


def normalised(x: Tensor, axis_count: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return `x` centred and scaled over its last axes, and the scale."""
    axes = tuple(range(-axis_count, 0))
    centred = x - statistics.mean(x, axes, keepdims=True)
    scale = rsqrt(statistics.mean(centred * centred, axes, keepdims=True) + epsilon)
    return centred * scale, scale


def _layer_norm_shape(dy: Shape, x: Shape, weight: Shape | None, *, epsilon: float) -> Shape:
    shape = _rows_shape("layer_norm_grad", dy, x)
    if weight is not None and not may_equal(weight, shape[-1:]):
        raise ValueError(f"layer_norm_grad: weight must have shape {shape[-1:]}, got {weight}")
    if not epsilon >= 0:
        raise ValueError(f"layer_norm_grad: epsilon must not be negative, got {epsilon}")
    return shape


def _layer_norm_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape:
        dy, x = make.within(shape, -2, 2), make(shape)
        yield call(dy, x, make.within(shape[-1:], -2, 2), 0.01)
        yield call(dy, x, epsilon=0.1)
        yield call(dy, make.far_from_zero(shape))


def _row_means(x: Tensor) -> Tensor:
    return x.mean(-1, keepdims=True)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


def _inverse_root(size: Tensor, epsilon: float) -> Tensor:
    """Return `rsqrt(size**2 + epsilon)`, without that square."""
    unit = size + math.sqrt(epsilon)
    return rsqrt((size / unit).square() + (math.sqrt(epsilon) / unit).square()) / unit


def _layer_norm_grad(dy: Tensor, x: Tensor, weight: Tensor | None, *, epsilon: float) -> Tensor:
    # `std` is finite where the mean square is not, if its kernel accumulates in double precision.
    scale = _inverse_root(statistics.std(x, -1, keepdims=True), epsilon)
    normal, dy = (x - _row_means(x)) * scale, _weighted(dy, weight)
    return scale * (dy - _row_means(dy) - normal * _row_means(dy * normal))


def _layer_norm_again(grad: Tensor, x: Tensor, epsilon: float) -> Tensor:
    return layer_norm_grad(grad, x, None, epsilon)


def _layer_norm_curvature(
    grad: Tensor, dy: Tensor, x: Tensor, weight: Tensor | None, epsilon: float
) -> Tensor:
    """`x` acts through the scale, and through the normal values, which the op itself undoes."""
    normal, scale = normalised(x, 1, epsilon)
    dy = _weighted(dy, weight)
    along_dy, along_grad = _row_means(dy * normal), _row_means(grad * normal)
    crossed = _row_means(grad * (dy - _row_means(dy))) - along_dy * along_grad
    through_normal = layer_norm_grad(along_grad * dy + along_dy * grad, x, None, epsilon)
    return -scale * (scale * normal * crossed + through_normal)


def _layer_norm_size(dy: Tensor, x: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    normal, scale = normalised(x, 1, epsilon)
    dy, spread = _weighted(dy, weight).abs(), 1 + normal.abs() + x.abs() * scale
    return scale * (dy + spread * _row_means(dy * spread))


@op(
    rules.FLOAT,
    _layer_norm_shape,
    _layer_norm_samples,
    decomposition=in_float32(_layer_norm_grad),
    method=False,
    gradient={
        "shared": _layer_norm_again,
        "dy": lambda grad, shared, weight: _weighted(shared, weight),
        "x": _layer_norm_curvature,
        "weight": lambda grad, shared, dy: shared * dy,
    },
    accuracy=accuracy.summed_beside(_layer_norm_size),
)
def layer_norm_grad(
    dy: Tensor, x: Tensor, weight: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Return the gradient for `x` of `layer_norm` over the last axis."""
