"""Activations, and dropout."""

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import alias, composite, op
from oarlock._declare.parameters import Indices, Ints
from oarlock._declare.samples import call, unary
from oarlock._declare.shapes import checked_axes, checked_axis, is_known_as, is_open, may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange
from oarlock._ops.creation.random import _rand, next_draw, rand
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.maths import expm1, logaddexp, sigmoid, tanh
from oarlock._ops.nn.basic import relu, softmax
from oarlock._ops.nn.layouts import ALL_FORMATS, channels_first, restored

__all__ = [
    "celu",
    "dropout",
    "dropout2d",
    "dropout3d",
    "elu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_sigmoid",
    "maxout",
    "mish",
    "prelu",
    "relu6",
    "selu",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "swish",
    "tanhshrink",
    "thresholded_relu",
]

DROPOUT_MODES = ("upscale_in_train", "downscale_in_infer")


@composite(method=False)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Return `x` where it is above 0, and `negative_slope * x` elsewhere."""
    bounded = x if negative_slope else x.clip(min=-1.0)  # Not 0 * inf.
    return (x > 0).where(x, bounded * float(negative_slope))


@composite(method=False)
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is above 0, and `alpha * (exp(x) - 1)` elsewhere."""
    return (x > 0).where(x, expm1(x.clip(max=0)) * alpha)


# Beyond this the sigmoid is 0 or 1, and an infinity would give NaN.
_SIGMOID_REACH = 1000


def _silu_gradient(grad: Tensor, x: Tensor) -> Tensor:
    x = x.clip(-_SIGMOID_REACH, _SIGMOID_REACH)
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


@op(
    rules.AS_FLOAT,
    "elementwise",
    unary(),
    decomposition=in_float32(lambda x: x.clip(min=-_SIGMOID_REACH) * sigmoid(x)),
    method=False,
    gradient=lambda grad, x: in_float32(_silu_gradient)(grad, x),
)
def silu(x: Tensor) -> Tensor:
    """Return `x * sigmoid(x)`."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    lambda make, shape: [call(make(shape)), call(make(shape), slope=-0.2, offset=0.3)],
    decomposition=in_float32(lambda x, *, slope, offset: (x * slope + offset).clip(0, 1)),
    method=False,
    accuracy=accuracy.rounded_beside(lambda offset: offset),
)
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Tensor:
    """Return `clip(slope * x + offset, 0, 1)`.

    >>> F.hardsigmoid(ol.asarray([-4, 0, 4])).tolist()
    [0.0, 0.5, 1.0]
    >>> F.hardsigmoid(ol.asarray([-1, 2]), slope=0.125, offset=0.25).tolist()
    [0.125, 0.5]
    """


def _hardswish_gradient(grad: Tensor, x: Tensor) -> Tensor:
    slope = (x >= 3).where(1, x.clip(-3, 3) / 3 + 0.5)
    return (x <= -3).where(0, grad * slope)


@op(
    rules.AS_FLOAT,
    "elementwise",
    unary(),
    # The first bound keeps minus infinity from giving NaN.
    decomposition=in_float32(lambda x: x.clip(min=-3) * ((x + 3).clip(0, 6) / 6)),
    method=False,
    gradient=_hardswish_gradient,
)
def hardswish(x: Tensor) -> Tensor:
    """Return `x * clip(x + 3, 0, 6) / 6`. Its slope is 0 at -3, and 1 at 3.

    >>> F.hardswish(ol.asarray([-ol.inf, -4, -1.5, 0, 1.5, 4, ol.inf])).tolist()
    [-0.0, -0.0, -0.375, 0.0, 1.125, 4.0, inf]
    >>> x = ol.to_tensor([-3.0, 0, 3], stop_gradient=False)
    >>> ol.grad(F.hardswish(x), x)[0].tolist()
    [0.0, 0.5, 1.0]
    """


@composite(method=False)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    scaled = x * float(beta)
    return (scaled > threshold).where(x, logaddexp(scaled, 0) / beta)


swish = alias("swish", silu)


@composite(method=False)
def relu6(x: Tensor) -> Tensor:
    """Return `x` held between 0 and 6."""
    return relu(x).clip(max=6)


@composite(method=False)
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0) -> Tensor:
    """Return `x` held between `min` and `max`."""
    if not min <= max:
        raise ValueError(f"hardtanh: min must not be above max, got {min} and {max}")
    return x.clip(float(min), float(max))


@composite(method=False)
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    """Return `x` where it is above `threshold`, and `value` elsewhere."""
    return (x <= threshold).where(float(value), x)


@composite(method=False)
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """Return 0 where `x` is within `threshold` of it, and `x` elsewhere."""
    return (x.abs() <= checked_number("hardshrink", "threshold", threshold)).where(0.0, x)


@composite(method=False)
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """Return `x` moved toward 0 by `threshold`, but not past it."""
    threshold = checked_number("softshrink", "threshold", threshold)
    return x - x.clip(-threshold, threshold)


@composite(method=False)
def tanhshrink(x: Tensor) -> Tensor:
    """Return `x - tanh(x)`."""
    return in_float32(lambda x: x - tanh(x))(x)


@composite(method=False)
def softsign(x: Tensor) -> Tensor:
    """Return `x / (1 + abs(x))`."""

    def ratio(x: Tensor) -> Tensor:
        x = x.clip(-1e18, 1e18)  # Already 1 there, and an infinity would give NaN.
        return x / (1 + x.abs())

    return in_float32(ratio)(x)


@composite(method=False)
def log_sigmoid(x: Tensor) -> Tensor:
    """Return the logarithm of `sigmoid(x)`, also where that is too small to represent."""
    return in_float32(lambda x: -logaddexp(-x, 0))(x)


@composite(method=False)
def mish(x: Tensor) -> Tensor:
    """Return `x * tanh(softplus(x))`."""

    def gated(x: Tensor) -> Tensor:
        x = x.clip(min=-_SIGMOID_REACH)
        return x * tanh(x.clip(max=20).exp().log1p())  # The gate is 1 from 20 on.

    return in_float32(gated)(x)


@composite(method=False)
def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """Return `scale * elu(x, alpha)`."""
    return in_float32(lambda x: elu(x, alpha) * scale)(x)


@composite(method=False)
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return `x` where it is above 0, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0")
    return in_float32(lambda x: (x > 0).where(x, expm1(x.clip(max=0) / alpha) * alpha))(x)


@composite(method=False)
def prelu(x: Tensor, weight: Tensor, data_format: object = "NCHW") -> Tensor:
    """As `leaky_relu`, with the slopes in `weight`: one, or one for each channel."""
    require_choice("prelu", "data_format", data_format, *ALL_FORMATS)
    if weight.ndim == 0 or (weight.ndim == 1 and is_known_as(weight.shape[0], 1)):
        return (x > 0).where(x, x * weight.reshape(()))
    axis = 1 if str(data_format)[1] == "C" else x.ndim - 1
    if x.ndim < 2 or not may_equal(weight.shape, [x.shape[axis]]):
        raise ValueError(
            f"prelu: weight must have one slope, or one for each channel of x, whose shape is "
            f"{x.shape}, got shape {weight.shape}"
        )
    return (x > 0).where(x, x * weight.reshape([x.shape[axis], *[1] * (x.ndim - 1 - axis)]))


def _in_runs(caller: str, x: Tensor, axis: int, count: int, is_outer: bool) -> Tensor:
    """Make two axes of one. The outer, or else the inner, has the length `count`."""
    length = x.shape[axis]
    if not is_open(length) and length % count:
        raise ValueError(
            f"{caller}: the length of axis {axis} must be a multiple of {count}, got {length}"
        )
    pair = (count, length // count) if is_outer else (length // count, count)
    return x.reshape([*x.shape[:axis], *pair, *x.shape[axis + 1 :]])


@composite(method=False)
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """Return the first half of `x` along an axis, times the sigmoid of the second."""
    axis = checked_axis("glu", axis, x.ndim)
    values, gates = _in_runs("glu", x, axis, 2, is_outer=True).unstack(axis)
    return values * sigmoid(gates)


@composite(method=False)
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    """Return the largest of each `groups` neighbours along an axis."""
    axis, groups = checked_axis("maxout", axis, x.ndim), checked_count("maxout", "groups", groups)
    return _in_runs("maxout", x, axis, groups, is_outer=False).max(axis + 1)


@composite(method=False)
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Tensor:
    """Return `softmax((x + noise) / temperature)`, whose largest is drawn from `softmax(x)`.

    With `hard`, the result is 1 there and 0 elsewhere, but keeps the gradient.
    """
    if not temperature > 0:
        raise ValueError(f"gumbel_softmax: temperature must be above 0, got {temperature}")
    axis = checked_axis("gumbel_softmax", axis, x.ndim)

    def drawn(x: Tensor) -> Tensor:
        noise = -(-rand(x.shape, x.dtype).clip(min=1e-30).log()).log()
        soft = softmax((x + noise) / temperature, axis)
        if not hard:
            return soft
        positions = arange(x.shape[axis]).reshape([x.shape[axis], *[1] * (x.ndim - 1 - axis)])
        is_chosen = positions == soft.argmax(axis, keepdims=True)
        return is_chosen.astype(x.dtype) + (soft - soft.detach())

    return in_float32(drawn)(x)


@composite(method=False)
def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    *,
    mode: object = "upscale_in_train",
) -> Tensor:
    """In `training`, return `x` with each element zeroed by the chance `p`.

    With `axis`, the choice varies along those axes alone. The mean is kept by dividing by `1 - p`
    in training, or with `mode="downscale_in_infer"` by multiplying by it otherwise.
    """
    p = checked_number("dropout", "p", p, 0, 1)
    require_choice("dropout", "mode", mode, *DROPOUT_MODES)
    axis = None if axis is None else checked_axes("dropout", axis, x.ndim)
    if p == 0 or not training:
        return x if mode == "upscale_in_train" or p == 0 else x * (1 - p)
    return dropped(x, *next_draw(), p=p, axis=axis, mode=mode)


def dropped(
    x: Tensor, seed: Indices, draw: Indices, *, p: float, axis: Ints | None, mode: object
) -> Tensor:
    """Return what `dropout` does in training, for one draw of the random stream."""
    varying = range(x.ndim) if axis is None else checked_axes("dropout", axis, x.ndim)
    shape = [length if item in varying else 1 for item, length in enumerate(x.shape)]
    is_kept = _rand(seed, draw, shape, None) >= p
    if mode != "upscale_in_train" or p == 1:
        return is_kept.where(x, 0)
    if x.dtype.kind == "float" and x.dtype.itemsize < 4:  # It may not hold the factor.
        return is_kept.where(x.astype("float32") * (1 / (1 - p)), 0).astype(x.dtype)
    return is_kept.where(x * (1 / (1 - p)), 0)


def _dropped_channels(rank: int, x: Tensor, p: float, training: bool, data_format: str) -> Tensor:
    planar = channels_first(f"dropout{rank}d", x, data_format, rank)
    return restored(dropout(planar, p, (0, 1), training), data_format)


@composite(method=False)
def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW"
) -> Tensor:
    """As `dropout`, of whole channels of images."""
    return _dropped_channels(2, x, p, training, data_format)


@composite(method=False)
def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW"
) -> Tensor:
    """As `dropout`, of whole channels of volumes."""
    return _dropped_channels(3, x, p, training, data_format)
