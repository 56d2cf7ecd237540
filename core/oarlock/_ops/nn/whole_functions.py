"""The composed functions that a backend may run whole, with samples for the conformance kit."""

from collections.abc import Iterable
from typing import Any

from oarlock._base.dtypes import int64
from oarlock._declare.samples import Inputs, Raises, Sample, Sampler, Shape, call


def _activation(*settings: dict[str, Any]) -> Sampler:
    return lambda make, shape: (call(make(shape), **item) for item in ({}, *settings))


def _loss(low: float, high: float, *settings: dict[str, Any]) -> Sampler:
    """The input is from `low` to `high`, and the label is a probability."""
    others = {"reduction": "sum"}, {"reduction": "none"}
    return lambda make, shape: (
        call(make.within(shape, low, high), make.within(shape, 0.05, 0.95), **item)
        for item in ({}, *others, *settings)
    )


def _weighted_loss(low: float, high: float, *weights: str) -> Sampler:
    def samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
        settings = ({name: make.within(shape[-1:], 0.5, 2)} for name in weights)
        return _loss(low, high, *settings)(make, shape)

    return samples


def _glu(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if shape:
        yield call(make((*shape[:-1], 2 * shape[-1])))
        yield call(make((2 * shape[0], *shape[1:])), axis=0)


def _prelu(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), make.within((1,), -1, 1))
    if len(shape) > 1:
        yield call(make(shape), make.within(shape[1:2], -1, 1))
        yield call(make(shape), make.within(shape[-1:], -1, 1), data_format="NHWC")


def _dropout(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape), 7, 0)
    yield call(make(shape), -(2**40), 2**33 + 1, p=0.2, mode="downscale_in_infer")
    yield call(make(shape), 7, 1, p=1.0)
    if shape:
        yield call(make(shape), 7, 2, p=0.3, axis=(0,))


def _classes(axis: int, make: Inputs, shape: Shape) -> Iterable[Sample]:
    shape = (*shape, 3) if len(shape) == 1 else shape
    if shape and (count := shape[axis]):
        x, rest = make.within(shape, -4, 0), list(shape)
        del rest[axis]
        label = make.labels(tuple(rest), count)
        yield call(x, label)
        yield call(x, label, make.within((count,), 0.5, 2), ignore_index=0)
        yield from (call(x, label, ignore_index=1, reduction=item) for item in ("sum", "none"))


def _cross_entropy(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield from _classes(-1, make, shape)
    if len(shape) > 1 and 0 not in shape:
        x = make.within(shape, -90, 90)
        yield call(x, make.labels(shape[1:], shape[0]), axis=0, label_smoothing=0.1)
        yield call(x, make.within(shape, 0, 1 / shape[-1]), soft_label=True)


def _bad_labels(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for label in (*make.ones_but_for(shape, 3, int64), *make.ones_but_for(shape, -1, int64)):
        yield call(make.within((*shape, 3), -4, 0), label)


def _group_norm(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) > 1 and 0 not in shape[1:]:
        x = make.within((shape[0], 2 * shape[1], *shape[2:], 5), -4, 4)
        weight, bias = (make.within(x.shape[1:2], -2, 2) for _ in range(2))
        yield call(x, 1)
        yield call(x, 2, 0.1, weight, bias)


def _along_axes(count: int, *settings: dict[str, Any]) -> Sampler:
    return lambda make, shape: (
        call(*(make.within(shape, -4, 4) for _ in range(count)), **item)
        for item in ({}, {"axis": 0}, *settings)
        if len(shape) > 1 and 0 not in shape
    )


WHOLE_FUNCTIONS: dict[str, Sampler] = {
    "celu": _activation({"alpha": 0.5}),
    "elu": _activation({"alpha": 0.5}),
    "glu": _glu,
    "hardshrink": _activation({"threshold": 2.0}),
    "hardtanh": _activation({"min": -2.0, "max": 0.5}),
    "leaky_relu": _activation({"negative_slope": 1.5}),
    "log_sigmoid": _activation(),
    "mish": _activation(),
    "prelu": _prelu,
    "relu6": _activation(),
    "selu": _activation({"scale": 2.0, "alpha": 0.5}),
    "softplus": _activation({"beta": 2.0, "threshold": 4.0}),
    "softshrink": _activation({"threshold": 2.0}),
    "softsign": _activation(),
    "tanhshrink": _activation(),
    "thresholded_relu": _activation({"threshold": 2.0, "value": -1.0}),
    "dropout": _dropout,
    "binary_cross_entropy": _weighted_loss(0.05, 0.95, "weight"),
    "binary_cross_entropy_with_logits": _weighted_loss(-4, 4, "weight", "pos_weight"),
    "cross_entropy": _cross_entropy,
    "kl_div": _loss(-4, 0, {"log_target": True}),
    "l1_loss": _loss(-4, 4),
    "mse_loss": _loss(-4, 4),
    "nll_loss": lambda make, shape: _classes(1, make, shape),
    "smooth_l1_loss": _loss(-4, 4, {"delta": 2.0}, {"delta": 2.0, "is_huber": False}),
    "cosine_similarity": _along_axes(2),
    "group_norm": _group_norm,
    "normalize": _along_axes(1, {"p": 1.0}),
}
# Their labels keep their own dtype, and one that is out of range must raise.
CLASSIFYING = dict.fromkeys(["cross_entropy", "nll_loss"], Raises(IndexError, _bad_labels))
DRAWN = ("seed", "draw")  # The operands that `dropout`'s op has beside the function's.
