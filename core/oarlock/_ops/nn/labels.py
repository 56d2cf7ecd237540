"""Labels, which number classes from 0, and their cross entropy."""

from collections.abc import Iterable

from oarlock._base.arguments import checked_number
from oarlock._base.dtypes import float32, int64
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import composite, op
from oarlock._declare.parameters import Indices
from oarlock._declare.samples import Inputs, Raises, Sample, Shape, call
from oarlock._declare.shapes import may_equal
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, ones
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.indexing.gathering import take
from oarlock._ops.nn.basic import log_softmax, softmax
from oarlock._ops.nn.gradients import softmax_grad


def _is_class(label: Tensor, classes: int) -> Tensor:
    """Return a new last axis that is True at each label. IndexError if one is out of range."""
    positions = arange(classes)
    # `take` would count a negative label from the end.
    return take(positions, (label < 0).where(classes, label))[..., None] == positions


@composite(method=False)
def one_hot(x: Tensor, num_classes: int) -> Tensor:
    """Return float32 with a new last axis, which is 1 at each label and 0 elsewhere.

    A label that is not from 0 to `num_classes - 1` raises IndexError.
    """
    if x.dtype.kind not in ("int", "uint"):
        raise TypeError(f"one_hot: x must hold integers, got {x.dtype.name}")
    if type(num_classes) is int and num_classes < 1:
        raise ValueError(f"one_hot: num_classes must be at least 1, got {num_classes}")
    return _is_class(x.astype(int64, copy=False), num_classes).astype(float32)


@composite(method=False)
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    """Return `(1 - epsilon) * label + epsilon * prior_dist`, with the classes on the last axis.

    By default all classes are alike in `prior_dist`.
    """
    checked_number("label_smooth", "epsilon", epsilon, 0, 1)
    if label.ndim == 0:
        raise ValueError("label_smooth: label must have classes on a last axis, got shape ()")
    classes = label.shape[-1]
    if prior_dist is None:
        return (1 - epsilon) * label + epsilon / classes
    if not any(may_equal(prior_dist.shape, shape) for shape in [(classes,), (1, classes)]):
        raise ValueError(
            f"label_smooth: prior_dist must have shape (1, {classes}), got {prior_dist.shape}"
        )
    return (1 - epsilon) * label + epsilon * prior_dist.flatten()


def _loss_shape(caller: str, logits: Shape, **one_for_each_row: Shape) -> Shape:
    if not logits or logits[-1] == 0:
        raise ValueError(f"{caller}: logits must have classes on a last axis, got shape {logits}")
    for name, shape in one_for_each_row.items():
        if not may_equal(shape, logits[:-1]):
            raise ValueError(f"{caller}: {name} must have shape {logits[:-1]}, got {shape}")
    return logits[:-1]


def _loss_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape and shape[-1] > 0:
        logits, label = make(shape), make.labels(shape[:-1], shape[-1])
        yield call(logits, label)
        yield call(logits, label, ignore_index=1)


def _bad_labels(make: Inputs, shape: Shape) -> Iterable[Sample]:
    negative = make.ones_but_for(shape[:1], -1, int64)
    for label in (*make.bad_indices(shape[:1], 3), *negative):
        yield call(make((*shape[:1], 3)), label)


def _loss(logits: Tensor, label: Tensor, *, ignore_index: int) -> Tensor:
    counts = label != ignore_index
    is_class = _is_class(counts.where(label, 0), logits.shape[-1])
    return counts.where(-is_class.where(in_float32(log_softmax)(logits), 0).sum(-1), 0)


def _loss_gradient(grad: Tensor, logits: Tensor, label: Tensor, ignore_index: int) -> Tensor:
    return softmax_cross_entropy_grad(grad, logits, label, ignore_index)


@op(
    rules.FLOAT,
    lambda logits, label, *, ignore_index: _loss_shape("cross_entropy", logits, label=label),
    _loss_samples,
    decomposition=_loss,
    method=False,
    gradient=_loss_gradient,
    accuracy=accuracy.summed_beside(lambda: 1),
    raises=Raises(IndexError, _bad_labels),
)
def softmax_cross_entropy(logits: Tensor, label: Indices, ignore_index: int = -100) -> Tensor:
    """Return `-log_softmax(logits)` at each row's label, or 0 where that is `ignore_index`.

    Classes lie along the last axis. Any other label that is not one of them raises IndexError.
    """


def _gradient_shape(dy: Shape, logits: Shape, label: Shape, *, ignore_index: int) -> Shape:
    _loss_shape("softmax_cross_entropy_grad", logits, dy=dy, label=label)
    return logits


def _gradient_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for args, kwargs in _loss_samples(make, shape):
        yield call(make.within(shape[:-1], -2, 2), *args, **kwargs)


def _gradient(dy: Tensor, logits: Tensor, label: Tensor, *, ignore_index: int) -> Tensor:
    def in_one_precision(dy: Tensor, logits: Tensor) -> Tensor:
        is_class = label[..., None] == arange(logits.shape[-1])
        return dy[..., None] * (softmax(logits) - is_class.astype(logits.dtype))

    return (label != ignore_index)[..., None].where(in_float32(in_one_precision)(dy, logits), 0)


def _through_dy(grad: Tensor, logits: Tensor, label: Tensor, ignore_index: int) -> Tensor:
    errors = softmax_cross_entropy_grad(ones(label.shape, grad.dtype), logits, label, ignore_index)
    return (grad * errors).sum(-1)


def _through_logits(
    grad: Tensor, dy: Tensor, logits: Tensor, label: Tensor, ignore_index: int
) -> Tensor:
    counts = (label != ignore_index)[..., None]
    return counts.where(softmax_grad(grad * dy[..., None], softmax(logits)), 0)


@op(
    rules.FLOAT,
    _gradient_shape,
    _gradient_samples,
    decomposition=_gradient,
    method=False,
    gradient={"dy": _through_dy, "logits": _through_logits},
    accuracy=accuracy.summed_beside(lambda dy: dy[..., None]),
)
def softmax_cross_entropy_grad(
    dy: Tensor, logits: Tensor, label: Indices, ignore_index: int = -100
) -> Tensor:
    """Return the gradient of `softmax_cross_entropy`, given that of its result.

    A label that is out of range matches no class.
    """
