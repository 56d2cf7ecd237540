"""Losses, composed of ops."""

from oarlock._base.arguments import checked_number, require_choice
from oarlock._base.dtypes import float32
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import broadcast_shape, checked_axis, is_known_as, may_equal
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.elementwise.maths import logaddexp
from oarlock._ops.indexing.gathering import take
from oarlock._ops.nn.basic import log_softmax
from oarlock._ops.nn.labels import softmax_cross_entropy
from oarlock._ops.shape.views import moveaxis

REDUCTIONS = ("mean", "sum", "none")


def _reduced(caller: str, losses: Tensor, reduction: object) -> Tensor:
    require_choice(caller, "reduction", reduction, *REDUCTIONS)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _require_shape(caller: str, name: str, x: Tensor, shape: tuple[int, ...]) -> None:
    if not may_equal(x.shape, shape):
        raise ValueError(f"{caller}: {name} must have shape {shape}, got {x.shape}")


def _require_no_growth(caller: str, name: str, x: Tensor, shape: tuple[int, ...]) -> None:
    """A column against a row would give a loss for every pair, and still train, badly."""
    if not may_equal(broadcast_shape(caller, [x.shape, shape]), shape):
        raise ValueError(f"{caller}: {name} must broadcast to shape {shape}, got {x.shape}")


@composite(method=False)
def mse_loss(input: Tensor, label: Tensor, reduction: object = "mean") -> Tensor:
    """Return the squared differences: their "mean", their "sum", or with "none", each."""
    _require_no_growth("mse_loss", "label", label, input.shape)

    def loss(input: Tensor, label: Tensor) -> Tensor:
        return _reduced("mse_loss", (input - label).square(), reduction)

    if input.dtype.kind in ("float", "complex") and input.dtype.itemsize >= 4:
        return loss(input, label)
    # Integers would wrap, and half precision may hold the mean but not each square.
    return in_float32(loss)(input.astype(result_type(input, label), copy=False), label)


@composite(method=False)
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: object = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the cross entropy of `sigmoid(logit)` and labels from 0 to 1, with no overflow.

    `weight` scales each loss, and `pos_weight` its positive part. `reduction` is as in `mse_loss`.
    """
    caller = "binary_cross_entropy_with_logits"
    _require_shape(caller, "label", label, logit.shape)
    for name, factor in (("weight", weight), ("pos_weight", pos_weight)):
        if factor is not None:
            _require_no_growth(caller, name, factor, logit.shape)
    label = label if label.dtype.kind == "float" else label.astype(logit.dtype)
    positive = label if pos_weight is None else label * pos_weight
    losses = _times(positive, logaddexp(-logit, 0)) + _times(1 - label, logaddexp(logit, 0))
    return _reduced(caller, losses if weight is None else _times(weight, losses), reduction)


def _times(share: Tensor, surprise: Tensor) -> Tensor:
    """What cannot happen costs nothing if it does not."""
    return share * (surprise.isinf() & (share == 0)).where(0, surprise)


def _hard_losses(
    logits: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return each row's loss, and how much it counts in a mean."""
    losses = softmax_cross_entropy(logits, label, ignore_index)
    shares = counts = label != ignore_index
    if weight is not None:
        shares = counts.where(take(weight, counts.where(label, 0)), 0)
        losses = _times(shares, losses)
    if smoothing > 0:
        # What an ignored row holds must not reach the gradient.
        surprises = -log_softmax(counts[..., None].where(logits, 0))
        surprises = surprises if weight is None else _times(weight, surprises)
        losses = (1 - smoothing) * losses + smoothing * counts.where(surprises.mean(-1), 0)
    return losses, shares


def _soft_losses(
    logits: Tensor, label: Tensor, weight: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor | None]:
    if smoothing > 0:
        label = (1 - smoothing) * label + smoothing / logits.shape[-1]
    losses = _times(label, -log_softmax(logits)).sum(-1)
    if weight is None:
        return losses, None
    shares = (label * weight).sum(-1)
    return _times(shares, losses), shares


@composite(method=False)
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: object = "mean",
    soft_label: bool = False,
    axis: int = -1,
    *,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross entropy of `softmax(input, axis)` and the labels.

    `label` has the number of a class for each line along `axis`, which it lacks or has with length
    1. One that is out of range raises IndexError, unless it is `ignore_index`. With `soft_label`,
    it has a probability for each class. `weight` has one for each class. The "mean" is over the
    weights of the labels that are not ignored, and is 0 if there are none.
    """
    caller = "cross_entropy"
    axis = checked_axis(caller, axis, input.ndim)
    if label_smoothing != 0:
        checked_number(caller, "label_smoothing", label_smoothing, 0, 1)
    if weight is not None:
        _require_shape(caller, "weight", weight, (input.shape[axis],))
    logits = input if axis == input.ndim - 1 else moveaxis(input, axis, -1)
    keeps_axis = label.ndim == input.ndim
    if soft_label:
        _require_shape(caller, "label", label, input.shape)
        losses, shares = _soft_losses(logits, moveaxis(label, axis, -1), weight, label_smoothing)
    else:
        if label.dtype.kind not in ("int", "uint"):
            raise TypeError(
                f"{caller}: label must hold integers, or probabilities with soft_label=True, "
                f"got {label.dtype.name}"
            )
        label = label.squeeze(axis) if keeps_axis and is_known_as(label.shape[axis], 1) else label
        losses, shares = _hard_losses(logits, label, weight, ignore_index, label_smoothing)
    if reduction != "mean" or shares is None:
        keeps_axis &= reduction == "none"
        return _reduced(caller, losses.unsqueeze(axis) if keeps_axis else losses, reduction)
    # Half precision could hold neither the total nor the count.
    wide = losses.dtype if losses.dtype.itemsize > 2 else float32
    count = shares.sum(dtype=wide)
    return (losses.sum(dtype=wide) / (count == 0).where(1, count)).astype(losses.dtype, copy=False)
