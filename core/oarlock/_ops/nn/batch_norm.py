"""Batch normalisation. Its ops take the channels along axis 1, and a vector for each statistic."""

# The gradients of these ops are each other, which mypy cannot follow through a decorator.
# mypy: disable-error-code="has-type"

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from oarlock._base.dtypes import float32
from oarlock._base.grad_mode import no_grad
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.maths import rsqrt
from oarlock._ops.nn.layouts import ALL_FORMATS, CHANNELS_LAST
from oarlock._ops.nn.windows import sample_images


class Normalised(NamedTuple):
    y: Tensor
    mean: Tensor
    variance: Tensor


class Gradients(NamedTuple):
    x_grad: Tensor
    weight_grad: Tensor
    bias_grad: Tensor


def checked_channels(caller: str, x: Shape, epsilon: float, **vectors: Shape | None) -> Shape:
    if len(x) < 2:
        raise ValueError(f"{caller}: x must have a batch and channels, got shape {x}")
    if not epsilon >= 0:
        raise ValueError(f"{caller}: epsilon must not be negative, got {epsilon}")
    for name, shape in vectors.items():
        require_shape(caller, name, shape, x[1:2])
    return x


def _inference_shape(
    x: Shape,
    mean: Shape,
    variance: Shape,
    weight: Shape | None,
    bias: Shape | None,
    *,
    epsilon: float,
) -> Shape:
    return checked_channels(
        "batch_norm", x, epsilon, mean=mean, variance=variance, weight=weight, bias=bias
    )


def _training_shapes(
    x: Shape, weight: Shape | None, bias: Shape | None, *, epsilon: float
) -> list[Shape]:
    return [
        checked_channels("batch_norm_training", x, epsilon, weight=weight, bias=bias),
        x[1:2],
        x[1:2],
    ]


def _grad_shapes(
    y_grad: Shape, x: Shape, mean: Shape, variance: Shape, weight: Shape | None, *, epsilon: float
) -> list[Shape]:
    require_shape("batch_norm_grad", "y_grad", y_grad, x)
    checked_channels("batch_norm_grad", x, epsilon, mean=mean, variance=variance, weight=weight)
    return [x, x[1:2], x[1:2]]


def _samples(operands: str, make: Inputs, shape: Shape) -> Iterable[Sample]:
    """Yield images with every one of these operands, then rows without the optional ones."""
    for x in (item for images in sample_images(shape) for item in (images, images[2:])):
        is_full = len(x) == 4
        made = {
            "y_grad": make.within(x, -1, 1),
            "x": make(x),
            "mean": make.within(x[1:2], -2, 2),
            "variance": make.within(x[1:2], 1, 4),
            "weight": make.within(x[1:2], -2, 2) if is_full else None,
            "bias": make.within(x[1:2], -2, 2) if is_full else None,
        }
        yield call(*(made[name] for name in operands.split()), epsilon=1e-5 if is_full else 0.1)


def _training_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield from _samples("x weight bias", make, shape)
    yield from (call(make.far_from_zero(x), None, None, 1e-5) for x in sample_images(shape))


def _widened(x: Tensor) -> Tensor:
    return x.astype(float32) if x.dtype.itemsize < 4 else x


def _along(vector: Tensor, like: Tensor) -> Tensor:
    return vector.reshape(vector.size, *[1] * (like.ndim - 2))


def _summed(x: Tensor) -> Tensor:
    return x.sum((0, *range(2, x.ndim)))


def _averaged(x: Tensor) -> Tensor:
    return x.mean((0, *range(2, x.ndim)))


def _per_element(total: Tensor, x: Tensor) -> Tensor:
    return _along(total, x) * (x.shape[1] / max(x.size, 1))


def _scale(variance: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    scale = rsqrt(_widened(variance) + epsilon)
    return scale if weight is None else scale * weight


def _inference(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
) -> Tensor:
    y = (x - _along(mean, x)) * _along(_scale(variance, weight, epsilon), x)
    return y if bias is None else y + _along(bias, x)


def _training(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, epsilon: float
) -> Normalised:
    wide = _widened(x)
    mean = _averaged(wide)
    centred = wide - _along(mean, x)
    variance = _averaged(centred * centred)
    y = _batch_norm(wide, mean, variance, weight, bias, epsilon)
    return Normalised(*(item.astype(x.dtype, copy=False) for item in (y, mean, variance)))


def _normal(x: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    return _batch_norm(x, mean, variance, None, None, epsilon)


def _grads(
    y_grad: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    *,
    epsilon: float,
) -> Gradients:
    y_grad, variance = _widened(y_grad), _widened(variance)
    normal = _normal(x, mean, variance, epsilon)
    weight_grad, bias_grad = _summed(y_grad * normal), _summed(y_grad)
    kept = y_grad - _per_element(bias_grad, x) - normal * _per_element(weight_grad, x)
    results = kept * _along(_scale(variance, weight, epsilon), x), weight_grad, bias_grad
    return Gradients(*(item.astype(x.dtype, copy=False) for item in results))


def _weight_gradient(
    grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    return batch_norm_grad(grad, x, mean, variance, None, epsilon).weight_grad


def _variance_gradient(
    grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, epsilon: float
) -> Tensor:
    slope = _weight_gradient(grad, x, mean, variance, epsilon) * -0.5 / (variance + epsilon)
    return slope if weight is None else slope * weight


@op(
    rules.AS_FLOAT,
    _inference_shape,
    partial(_samples, "x mean variance weight bias"),
    decomposition=in_float32(_inference),
    gradient={
        "x": lambda grad, variance, weight, epsilon: (
            grad * _along(_scale(variance, weight, epsilon), grad)
        ),
        "mean": lambda grad, variance, weight, epsilon: (
            -_summed(grad) * _scale(variance, weight, epsilon)
        ),
        "variance": _variance_gradient,
        "weight": _weight_gradient,
        "bias": lambda grad: _summed(grad),
    },
    accuracy=accuracy.rounded_beside(lambda x, bias: 0 if bias is None else _along(bias, x)),
)
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with channels on axis 1."""


def _training_size(out: Tensor, x: Tensor, epsilon: float) -> Tensor:
    """An error in the mean is relative to `x`, and is scaled along with it."""
    size = _averaged(x.abs())
    if out.ndim == 1:
        return size
    variance = batch_norm_training(x, None, None, epsilon).variance
    return 1 + _along(size * rsqrt(variance + epsilon), x)


@op(
    rules.AS_FLOAT.giving(Result.SAME, Result.SAME, Result.SAME),
    _training_shapes,
    _training_samples,
    decomposition=_training,
    method=False,
    gradient=(
        {
            "shared": lambda grad, x, mean, variance, weight, epsilon: batch_norm_grad(
                grad, x, mean, variance, weight, epsilon
            ),
            "x": lambda grad, shared: shared.x_grad,
            "weight": lambda grad, shared: shared.weight_grad,
            "bias": lambda grad, shared: shared.bias_grad,
        },
        lambda grad, x: _per_element(grad, x),
        lambda grad, x, mean: _per_element(2 * grad, x) * (x - _along(mean, x)),
    ),
    accuracy=accuracy.summed_beside(_training_size),
)
def batch_norm_training(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Normalised:
    """Return `batch_norm` by the mean and the biased variance of each channel, and those two."""


def _through_x(
    grad: Tensor,
    y_grad: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    epsilon: float,
) -> Tensor:
    normal = _normal(x, mean, variance, epsilon)
    first, second = (_along(_averaged(item * normal), x) for item in (y_grad, grad))
    scale = _scale(variance, weight, epsilon) * rsqrt(variance + epsilon)
    return (grad * first + y_grad * second) * _along(-scale, x)


def _grad_size(
    out: Tensor,
    y_grad: Tensor,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    epsilon: float,
) -> Tensor:
    normal, size = _normal(x, mean, variance, epsilon).abs(), y_grad.abs()
    if out.ndim == 1:
        return _summed((size * normal.isfinite().where(1 + normal, 1)) ** 2) ** 0.5
    terms = size + _along(_averaged(size), x) + normal * _along(_averaged(size * normal), x)
    return terms * _along(_scale(variance, weight, epsilon), x)


@op(
    rules.AS_FLOAT.giving(Result.SAME, Result.SAME, Result.SAME),
    _grad_shapes,
    partial(_samples, "y_grad x mean variance weight"),
    decomposition=_grads,
    method=False,
    gradient=(
        {
            "shared": _through_x,
            "y_grad": lambda grad, x, mean, variance, weight, epsilon: (
                batch_norm_grad(grad, x, mean, variance, weight, epsilon).x_grad
            ),
            "x": lambda grad, shared: shared,
            "mean": lambda grad, shared: -_summed(shared),
            "variance": lambda grad, shared, x_grad, x, mean, variance, epsilon: (
                _summed(shared * (x - _along(mean, x)) + grad * x_grad)
                * (-0.5 / (variance + epsilon))
            ),
            "weight": lambda grad, y_grad, x, mean, variance, epsilon: _summed(
                grad * batch_norm_grad(y_grad, x, mean, variance, None, epsilon).x_grad
            ),
        },
        {
            "y_grad": lambda grad, x, mean, variance, epsilon: _batch_norm(
                x, mean, variance, grad, None, epsilon
            ),
            "x": lambda grad, y_grad, variance, epsilon: (
                y_grad * _along(_scale(variance, grad, epsilon), y_grad)
            ),
            "mean": lambda grad, bias_grad, variance, epsilon: (
                -bias_grad * _scale(variance, grad, epsilon)
            ),
            "variance": lambda grad, weight_grad, variance, epsilon: (
                -0.5 * grad * weight_grad / (variance + epsilon)
            ),
        },
        lambda grad, x: _along(grad, x),
    ),
    accuracy=accuracy.summed_beside(_grad_size),
)
def batch_norm_grad(
    y_grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, epsilon: float
) -> Gradients:
    """Return the gradients of `batch_norm_training`, given the statistics that it gave."""


def _train(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    momentum: float,
) -> Tensor:
    require_running("batch_norm", x, running_mean, running_var, epsilon)
    # The statistics serve the gradient, and a variance soon overflows half precision.
    y, *statistics = batch_norm_training(_widened(x), weight, bias, epsilon)
    if 0 not in shown(x.shape):
        update_running((running_mean, running_var), statistics, momentum)
    return y


def require_running(caller: str, x: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> None:
    running = {"running_mean": mean, "running_var": variance}
    for name, item in running.items():
        if item.dtype.kind != "float":
            raise TypeError(f"{caller}: {name} must be floating point, got {item.dtype.name}")
    checked_channels(
        caller, x.shape, epsilon, **{name: item.shape for name, item in running.items()}
    )


def update_running(running: Iterable[Tensor], latest: Iterable[Tensor], momentum: float) -> None:
    with no_grad():
        for item, statistic in zip(running, latest, strict=True):
            blend = item * momentum + statistic * (1 - momentum)
            item[...] = blend.astype(item.dtype, copy=False)


@composite(method=False)
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: object = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    """Return `(x - mean) / sqrt(var + epsilon) * weight + bias` for each channel.

    In training, these are the batch's own mean and biased variance, and each running statistic
    becomes `momentum * itself + (1 - momentum) * the batch's`, in place. Otherwise the running ones
    are used. `use_global_stats`, if given, decides that in place of `training`.
    """
    is_last = data_format in CHANNELS_LAST and x.ndim > 2
    if data_format not in ALL_FORMATS:
        raise ValueError(
            f"batch_norm: data_format must be one of {ALL_FORMATS}, got {data_format!r}"
        )
    operands = x.moveaxis(-1, 1) if is_last else x, running_mean, running_var, weight, bias
    if training if use_global_stats is None else not use_global_stats:
        y = _train(*operands, epsilon, momentum)
    else:
        y = _batch_norm(*operands, epsilon)
    if y.dtype is not x.dtype and x.dtype.kind == "float":
        y = y.astype(x.dtype)  # Statistics may be wider than what they describe.
    return y.moveaxis(1, -1).clone() if is_last else y
