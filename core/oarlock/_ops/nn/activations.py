"""Activations, and dropout."""

from oarlock._base.arguments import checked_number, require_choice
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Ints
from oarlock._declare.samples import call, unary
from oarlock._declare.shapes import checked_axes
from oarlock._native import Tensor
from oarlock._ops.creation.random import rand
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.maths import expm1, logaddexp, sigmoid

__all__ = ["dropout", "elu", "hardsigmoid", "hardswish", "leaky_relu", "silu", "softplus"]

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
    varying = range(x.ndim) if axis is None else checked_axes("dropout", axis, x.ndim)
    upscales = mode == "upscale_in_train"
    if p == 0 or not training:
        return x if upscales or p == 0 else x * (1 - p)
    shape = [length if item in varying else 1 for item, length in enumerate(x.shape)]
    is_kept = rand(shape) >= p
    if not upscales or p == 1:
        return is_kept.where(x, 0)
    if x.dtype.kind == "float" and x.dtype.itemsize < 4:  # It may not hold the factor.
        return is_kept.where(x.astype("float32") * (1 / (1 - p)), 0).astype(x.dtype)
    return is_kept.where(x * (1 / (1 - p)), 0)
