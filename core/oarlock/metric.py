"""Measures of a classifier, which add up over batches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock._base.arguments import checked_count, require_choice
from oarlock._base.dtypes import float32, int64
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange
from oarlock._ops.elementwise.logic import where
from oarlock._recording.variable import Variable

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


class Metric(ABC):
    """Call `update` with each batch, and then `accumulate` for the result."""

    @abstractmethod
    def reset(self) -> None:
        """Forget the batches so far."""

    @abstractmethod
    def update(self, *args: Any) -> Any:
        """Count a batch, from what `compute` gave."""

    @abstractmethod
    def accumulate(self) -> Any:
        """Return the result for all the batches since `reset`."""

    @abstractmethod
    def name(self) -> Any:
        """Return what to call the result."""

    def compute(self, *args: Any) -> Any:
        """The part of the work that is made of ops, and so may be in a program."""
        return args


def _hits(caller: str, scores: Any, label: Any, k: int) -> Tensor:
    """Return whether each of the `k` best classes is the label. Of equals, the first is best."""
    scores, label = (x if isinstance(x, Tensor | Variable) else asarray(x) for x in (scores, label))
    misfit = ValueError(
        f"{caller}: label must have a class, or a one-hot row, for each row of scores, "
        f"got shapes {label.shape} and {scores.shape}"
    )
    if scores.ndim < 2 or label.ndim not in (scores.ndim - 1, scores.ndim):
        raise misfit
    if label.ndim < scores.ndim:
        label = label[..., None]
    is_one_hot = _differ(label.shape[-1:], [1])
    if _differ(label.shape, scores.shape if is_one_hot else scores.shape[:-1]):
        raise misfit
    label = (label.argmax(axis=-1) if is_one_hot else label.squeeze(-1))[..., None]
    scores, place = scores.detach(), scores.place if type(scores) is Tensor else None
    classes, label = arange(scores.shape[-1], device=place), label.astype(int64)
    is_label = classes == label
    own = where(is_label, scores, 0).sum(axis=-1, keepdims=True)
    is_behind = where(classes < label, scores < own, scores <= own)
    rank = (~is_behind).sum(axis=-1, keepdims=True)
    is_known = (is_label & is_behind).any(axis=-1, keepdims=True)  # In range, and not NaN.
    hits: Tensor = (rank == arange(k, device=place)) & is_known
    return hits.astype(float32)


def _differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """An open length differs from none."""
    pairs = zip(first, second, strict=False)
    return any(type(a) is int and type(b) is int and a != b for a, b in pairs)


def accuracy(input: Tensor, label: Tensor, k: int = 1, *, name: str | None = None) -> Tensor:
    """Return the fraction of the rows of scores whose label is among their `k` best classes."""
    return _hits("accuracy", input, label, checked_count("accuracy", "k", k)).sum(axis=-1).mean()


def _on_host(caller: str, value: Any) -> Any:
    if isinstance(value, Variable):
        raise TypeError(f"{caller}: update needs values, so fetch the Variable first")
    return np.asarray(value.numpy() if isinstance(value, Tensor) else value, np.float64)


class Accuracy(Metric):
    """For each `k` of `topk`, how often the label is among the `k` best classes.

    With one `k` the results are floats, and with more they are lists.
    """

    _found: Any
    _count: int

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        if not isinstance(topk, Sequence) or not topk:
            raise TypeError(f"Accuracy: topk must be a tuple such as (1, 5), got {topk!r}")
        self.topk = tuple(checked_count("Accuracy", "each of topk", k) for k in topk)
        self._name = name or "acc"
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """Return a row for each sample, with a 1 at its label's rank if that is high enough."""
        return _hits("Accuracy", pred, label, max(self.topk))

    def update(self, correct: Any, *args: Any) -> Any:
        """Count what `compute` gave, and return the accuracy of this batch alone."""
        hits = _on_host("Accuracy", correct)
        if hits.ndim < 2 or not np.isin(hits, (0, 1)).all() or (hits.sum(axis=-1) > 1).any():
            raise ValueError("Accuracy: update takes the result of compute(pred, label)")
        found = np.array([hits[..., :k].sum() for k in self.topk])
        count = hits[..., 0].size
        self._found, self._count = self._found + found, self._count + count
        return self._fractions(found, count)

    def reset(self) -> None:
        self._found = np.zeros(len(self.topk))
        self._count = 0

    def accumulate(self) -> Any:
        return self._fractions(self._found, self._count)

    def name(self) -> list[str]:
        return [self._name] if self.topk == (1,) else [f"{self._name}_top{k}" for k in self.topk]

    def _fractions(self, found: Any, count: int) -> Any:
        fractions = (found / max(count, 1)).tolist()
        return fractions if len(fractions) > 1 else fractions[0]


class _Binary(Metric):
    """Counts the samples of class 0 and of class 1, in bins of their predicted chance."""

    def __init__(self, name: str, bins: int = 2) -> None:
        self._name = name
        self._counts = np.zeros((2, bins), np.int64)

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch: each sample's predicted chance of class 1, and its class."""
        caller = type(self).__name__
        chances, classes = _on_host(caller, preds), _on_host(caller, labels).ravel()
        if chances.shape == (len(classes), 2):
            chances = chances[:, 1]
        if chances.size != classes.size:
            raise ValueError(
                f"{caller}: got preds of shape {chances.shape} for {classes.size} labels"
            )
        if not ((chances >= 0) & (chances <= 1)).all() or not np.isin(classes, (0, 1)).all():
            raise ValueError(f"{caller}: preds must be from 0 to 1, and labels 0 or 1")
        np.add.at(self._counts, (classes.astype(int), self._bins(chances.ravel()).astype(int)), 1)

    def _bins(self, chances: Any) -> Any:
        raise NotImplementedError

    def reset(self) -> None:
        self._counts = np.zeros_like(self._counts)

    def name(self) -> str:
        return self._name


class Precision(_Binary):
    """Of the samples with a prediction of at least 0.5, the fraction that are of class 1."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def _bins(self, chances: Any) -> Any:
        return chances >= 0.5

    def accumulate(self) -> float:
        return float(self._counts[1, 1] / max(self._counts[:, 1].sum(), 1))


class Recall(_Binary):
    """Of the samples of class 1, the fraction with a prediction above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def _bins(self, chances: Any) -> Any:
        return chances > 0.5

    def accumulate(self) -> float:
        return float(self._counts[1, 1] / max(self._counts[1].sum(), 1))


class Auc(_Binary):
    """The area under the ROC curve, with predictions rounded down to `1 / num_thresholds`.

    It is 0 until both classes have been seen.
    """

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        require_choice("Auc", "curve", curve, "ROC")
        super().__init__(name, checked_count("Auc", "num_thresholds", num_thresholds) + 1)

    def _bins(self, chances: Any) -> Any:
        return chances * (self._counts.shape[1] - 1)

    def accumulate(self) -> float:
        negatives, positives = self._counts.astype(np.float64)
        return float(_roc_area(positives, negatives))


def _roc_area(positives: Any, negatives: Any) -> Any:
    """Take the float64 counts in each bin of the scores, as arrays or as tensors."""
    beaten = negatives.cumsum() - negatives / 2  # A tie counts as half.
    return positives @ beaten / (positives.sum() * negatives.sum()).clip(1)
