"""The losses that oarlock's own namespace lacks."""

import math
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._ops.nn.losses import _reduced
from oarlock.nn import functional as F
from oarlock.paddle._arguments import not_provided

__all__ = """cross_entropy ctc_loss dice_loss gaussian_nll_loss multi_label_soft_margin_loss
poisson_nll_loss softmax_with_cross_entropy triplet_margin_with_distance_loss""".split()

_IMPOSSIBLE = -1e30  # A log probability of -inf would make NaN of the gradient.


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Without `use_softmax`, `input` holds probabilities."""
    if label_smoothing and label.dtype.kind != "float":
        if axis % input.ndim != input.ndim - 1:
            raise not_provided("label_smoothing of class numbers along another axis than the last")
        classes = ol.squeeze(label, -1) if label.ndim == input.ndim else label
        label = ol.astype(F.one_hot(classes, input.shape[-1]), input.dtype)
    if label_smoothing:
        label, soft_label = F.label_smooth(label, epsilon=label_smoothing), True
    if reduction == "mean" and ignore_index < 0 and weight is None:
        # Paddle then counts the ignored labels too.
        options = ignore_index, "none", soft_label, axis, use_softmax
        return ol.mean(cross_entropy(input, label, None, *options))
    if use_softmax:
        return F.cross_entropy(input, label, weight, ignore_index, reduction, soft_label, axis)
    if weight is not None:
        raise not_provided("cross_entropy with a weight and use_softmax=False")
    if soft_label:
        losses = -ol.sum(label * ol.log(input), axis, keepdims=True)
        return _reduced("cross_entropy", losses, reduction)
    scores = ol.moveaxis(ol.log(input), axis, 1)
    classes = ol.squeeze(label, axis) if label.ndim == input.ndim else label
    losses = F.nll_loss(scores, classes, None, ignore_index, reduction)
    return ol.reshape(losses, label.shape) if reduction == "none" else losses


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    label = label if label.ndim == logits.ndim else ol.unsqueeze(label, axis)
    losses = F.cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (losses, F.softmax(logits, axis)) if return_softmax else losses


def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of logits of shape (steps, batch, classes).

    The mean is of each loss over its label's length. A label too long for its input costs 0.
    """
    if norm_by_times:
        raise not_provided("ctc_loss with norm_by_times")
    count, longest = labels.shape
    # The states are the label's symbols, with a blank before, between and after them.
    states = ol.full([count, 2 * longest + 1], blank, ol.int64, device=labels.place)
    states[:, 1::2] = ol.where(F.sequence_mask(label_lengths, longest, ol.bool), labels, blank)
    may_skip = states != _shifted(states, 2, blank)
    emitted = ol.take_along_axis(F.log_softmax(log_probs), states[None])
    paths = _shifted(ol.full_like(emitted[0], _IMPOSSIBLE), 1, 0)
    for step, scores in enumerate(ol.unstack(emitted)):
        moves = paths, _shifted(paths, 1), ol.where(may_skip, _shifted(paths, 2), _IMPOSSIBLE)
        paths = ol.where(
            step < input_lengths[:, None], ol.logsumexp(ol.stack(moves), 0) + scores, paths
        )
    last = 2 * label_lengths[:, None]
    ends = [ol.take_along_axis(item, last)[:, 0] for item in (paths, _shifted(paths, 1))]
    losses = -ol.logaddexp(*ends)
    losses = ol.where(losses < -_IMPOSSIBLE / 2, losses, 0)
    return _reduced(
        "ctc_loss", losses / label_lengths if reduction == "mean" else losses, reduction
    )


def _shifted(rows: Tensor, count: int, first: Any = _IMPOSSIBLE) -> Tensor:
    return F.pad(rows, [0, 0, count, 0], value=first)[:, :-count]


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    wanted, axes = F.one_hot(ol.squeeze(label, -1), input.shape[-1]), tuple(range(1, input.ndim))
    return ol.mean(1 - 2 * ol.sum(input * wanted, axes) / (ol.sum(input + wanted, axes) + epsilon))


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """A variance below `epsilon` counts as that, and still gets its gradient."""
    variance = variance if variance.ndim == input.ndim else variance[..., None]
    variance = variance + F.relu(epsilon - variance.detach())
    losses = ol.log(variance * math.tau if full else variance) + ol.square(input - label) / variance
    return _reduced("gaussian_nll_loss", losses / 2, reduction)


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    rate, log_rate = (ol.exp(input), input) if log_input else (input, ol.log(input + epsilon))
    losses = rate - label * log_rate
    if full:  # Stirling's estimate of log(label!).
        count = ol.maximum(label, 1)
        estimate = count * ol.log(count) - count + ol.log(math.tau * count) / 2
        losses = losses + ol.where(label > 1, estimate, 0)
    return _reduced("poisson_nll_loss", losses, reduction)


def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(
        input, ol.astype(label, input.dtype), weight, "none"
    )
    return _reduced("multi_label_soft_margin_loss", ol.mean(losses, -1), reduction)


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    distance = distance_function or F.pairwise_distance
    far = distance(input, negative)
    far = ol.minimum(far, distance(positive, negative)) if swap else far
    losses = F.relu(distance(input, positive) - far + margin)
    return _reduced("triplet_margin_with_distance_loss", losses, reduction)
