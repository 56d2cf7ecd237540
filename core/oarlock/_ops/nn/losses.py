"""Losses, composed of ops."""

from collections.abc import Callable

from oarlock._base.arguments import checked_number, require_choice
from oarlock._base.dtypes import float32, int64
from oarlock._declare.catalog import composite
from oarlock._declare.shapes import broadcast_shape, checked_axis, is_known_as, may_equal
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.elementwise.maths import logaddexp, sigmoid
from oarlock._ops.indexing.gathering import take, take_along_axis
from oarlock._ops.nn.basic import log_softmax, relu
from oarlock._ops.nn.distances import cosine_similarity, pairwise_distance
from oarlock._ops.nn.labels import softmax_cross_entropy
from oarlock._ops.shape.views import moveaxis

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "hinge_embedding_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
    "triplet_margin_loss",
]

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
    return _weighted_mean(losses, shares)


def _weighted_mean(losses: Tensor, shares: Tensor) -> Tensor:
    # Half precision could hold neither the total nor the count.
    wide = losses.dtype if losses.dtype.itemsize > 2 else float32
    count = shares.sum(dtype=wide)
    return (losses.sum(dtype=wide) / (count == 0).where(1, count)).astype(losses.dtype, copy=False)


@composite(method=False)
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: object = "mean",
) -> Tensor:
    """As `cross_entropy`, of logarithms of probabilities, with the classes along axis 1."""
    caller = "nll_loss"
    if input.ndim < 2:
        raise ValueError(f"{caller}: input must be (batch, classes, ...), got shape {input.shape}")
    if label.dtype.kind not in ("int", "uint"):
        raise TypeError(f"{caller}: label must hold integers, got {label.dtype.name}")
    if input.ndim == label.ndim == 2 and is_known_as(label.shape[1], 1):
        label = label.squeeze(1)
    _require_shape(caller, "label", label, (input.shape[0], *input.shape[2:]))
    label = label.astype(int64, copy=False)
    shares = counts = label != ignore_index
    # A negative label must not count from the end.
    chosen = counts.where((label < 0).where(input.shape[1], label), 0)
    losses = counts.where(-take_along_axis(input, chosen.unsqueeze(1), 1).squeeze(1), 0)
    if weight is not None:
        _require_shape(caller, "weight", weight, (input.shape[1],))
        shares = counts.where(take(weight, chosen), 0)
        losses = _times(shares, losses)
    if reduction == "mean":
        return _weighted_mean(losses, shares)
    return _reduced(caller, losses, reduction)


def _loss(
    caller: str,
    reduction: object,
    formula: Callable[..., Tensor],
    input: Tensor,
    *others: Tensor | None,
) -> Tensor:
    """Reduce a formula's losses. Half precision may hold the result, but not each term."""
    dtype = result_type(input, *(item for item in others if item is not None))
    operands = (None if item is None else item.astype(dtype, copy=False) for item in others)
    reduced = in_float32(lambda *wide: _reduced(caller, formula(*wide), reduction))
    return reduced(input.astype(dtype, copy=False), *operands)


@composite(method=False)
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return each squared difference."""
    _require_no_growth("square_error_cost", "label", label, input.shape)
    return mse_loss(input, label, "none")


@composite(method=False)
def l1_loss(input: Tensor, label: Tensor, reduction: object = "mean") -> Tensor:
    """Return the sizes of the differences. `reduction` is as in `mse_loss`."""
    _require_no_growth("l1_loss", "label", label, input.shape)
    return _loss("l1_loss", reduction, lambda x, y: (x - y).abs(), input, label)


@composite(method=False)
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: object = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
) -> Tensor:
    """Return half the squared differences up to `delta`, and from there on a straight line.

    Unless `is_huber`, that is divided by `delta`, so that the line's slope is 1.
    """
    caller = "smooth_l1_loss"
    _require_no_growth(caller, "label", label, input.shape)
    if checked_number(caller, "delta", delta) == 0 and not is_huber:
        return l1_loss(input, label, reduction)

    def formula(input: Tensor, label: Tensor) -> Tensor:
        size = (input - label).abs()
        near = size.clip(max=delta)
        losses = near * (size - 0.5 * near)
        return losses if is_huber else losses / delta

    return _loss(caller, reduction, formula, input, label)


def _log_of_chance(chance: Tensor) -> Tensor:
    """It is at least -100, and its slope at most 1e12."""
    fixed = chance.detach()
    near_zero = fixed.log().clip(min=-100) + (chance - fixed) * 1e12
    return (fixed < 1e-12).where(near_zero, chance.clip(min=1e-12).log())


@composite(method=False)
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: object = "mean"
) -> Tensor:
    """Return the cross entropy of probabilities and labels, at most 100 for each, times `weight`.

    An input that is not from 0 to 1 gives NaN.
    """
    caller = "binary_cross_entropy"
    _require_shape(caller, "label", label, input.shape)
    if weight is not None:
        _require_no_growth(caller, "weight", weight, input.shape)

    def formula(input: Tensor, label: Tensor, weight: Tensor | None) -> Tensor:
        losses = (label - 1) * _log_of_chance(1 - input) - label * _log_of_chance(input)
        return losses if weight is None else losses * weight

    return _loss(caller, reduction, formula, input, label, weight)


@composite(method=False)
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """Return `-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`."""
    _require_shape("log_loss", "label", label, input.shape)

    def formula(input: Tensor, label: Tensor) -> Tensor:
        return (label - 1) * (1 - input + epsilon).log() - label * (input + epsilon).log()

    return _loss("log_loss", "none", formula, input, label)


@composite(method=False)
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: object = "sum",
) -> Tensor:
    """Return the binary cross entropy, times the chance of the wrong answer to the power `gamma`.

    Positive labels count `alpha`, and others `1 - alpha`. All is divided by `normalizer`.
    """
    caller = "sigmoid_focal_loss"
    _require_shape(caller, "label", label, logit.shape)
    checked_number(caller, "alpha", alpha, 0, 1)
    checked_number(caller, "gamma", gamma)
    if normalizer is not None:
        _require_shape(caller, "normalizer", normalizer, (1,) if normalizer.ndim else ())

    def formula(logit: Tensor, label: Tensor, normalizer: Tensor | None) -> Tensor:
        wrong = label * sigmoid(-logit) + (1 - label) * sigmoid(logit)
        # At 0, a power below 1 has no slope.
        focus = wrong.clip(min=1e-30) ** gamma * (alpha * label + (1 - alpha) * (1 - label))
        losses = focus * binary_cross_entropy_with_logits(logit, label, reduction="none")
        return losses if normalizer is None else losses / normalizer.reshape(())

    return _loss(caller, reduction, formula, logit, label, normalizer)


@composite(method=False)
def kl_div(
    input: Tensor, label: Tensor, reduction: object = "mean", log_target: bool = False
) -> Tensor:
    """Return `label * (log(label) - input)`, or 0 where `label` is not above 0.

    With `log_target`, `label` is a logarithm too. "batchmean" is the sum over the first length.
    """
    require_choice("kl_div", "reduction", reduction, *REDUCTIONS, "batchmean")
    _require_shape("kl_div", "label", label, input.shape)
    is_batchmean = reduction == "batchmean"

    def formula(input: Tensor, label: Tensor) -> Tensor:
        chance = label.exp() if log_target else label
        never = chance <= 0
        logarithm = label if log_target else never.where(1, label).log()
        losses = chance * never.where(0, logarithm - input)
        return losses / input.shape[0] if is_batchmean and input.ndim else losses

    return _loss("kl_div", "sum" if is_batchmean else reduction, formula, input, label)


@composite(method=False)
def soft_margin_loss(input: Tensor, label: Tensor, reduction: object = "mean") -> Tensor:
    """Return `log(1 + exp(-label * input))`, for labels of 1 and -1."""
    _require_shape("soft_margin_loss", "label", label, input.shape)
    return _loss("soft_margin_loss", reduction, lambda x, y: logaddexp(-y * x, 0), input, label)


@composite(method=False)
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: object = "mean"
) -> Tensor:
    """Return `relu(margin - label * (input - other))`, for labels of 1 and -1."""
    caller = "margin_ranking_loss"
    _require_no_growth(caller, "label", label, broadcast_shape(caller, [input.shape, other.shape]))
    return _loss(caller, reduction, lambda a, b, y: relu(margin - y * (a - b)), input, other, label)


def _by_sign(label: Tensor, if_one: Tensor, if_minus_one: Tensor) -> Tensor:
    return (label == 1).where(if_one, (label == -1).where(if_minus_one, 0))


@composite(method=False)
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: object = "mean"
) -> Tensor:
    """Return `input` where `label` is 1, and `relu(margin - input)` where it is -1."""
    caller = "hinge_embedding_loss"
    _require_no_growth(caller, "label", label, input.shape)
    return _loss(caller, reduction, lambda x: _by_sign(label, x, relu(margin - x)), input)


@composite(method=False)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: object = "mean"
) -> Tensor:
    """Return `1 - cosine` for rows whose label is 1, and `relu(cosine - margin)` for -1."""
    caller = "cosine_embedding_loss"
    _require_shape(caller, "input2", input2, input1.shape)
    _require_no_growth(caller, "label", label, input1.shape[:-1] or (1,))

    def formula(first: Tensor, second: Tensor) -> Tensor:
        cosine = cosine_similarity(first, second, -1)
        return _by_sign(label, 1 - cosine, relu(cosine - margin))

    return _loss(caller, reduction, formula, input1, input2)


@composite(method=False)
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: object = "mean",
) -> Tensor:
    """Return how far each row is from being nearer to `positive` than to `negative` by `margin`.

    With `swap`, the distance from `positive` to `negative` counts instead where it is less.
    """
    caller = "triplet_margin_loss"
    checked_number(caller, "margin", margin)
    _require_shape(caller, "positive", positive, input.shape)
    _require_shape(caller, "negative", negative, input.shape)

    def formula(input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        far = pairwise_distance(input, negative, p, epsilon)
        far = far.minimum(pairwise_distance(positive, negative, p, epsilon)) if swap else far
        return relu(pairwise_distance(input, positive, p, epsilon) - far + margin)

    return _loss(caller, reduction, formula, input, positive, negative)
