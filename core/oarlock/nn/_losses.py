"""Losses and distances as layers."""

from typing import Any

from oarlock._native import Tensor
from oarlock.nn import functional as F
from oarlock.nn._functions import _Function


class _Weighted(_Function):
    def __init__(self, weight: Tensor | None, **settings: Any) -> None:
        super().__init__(**settings)
        self.register_buffer("weight", weight, persistable=False)

    def forward(self, input: Tensor, label: Tensor) -> Any:  # type: ignore[override]
        return super().forward(input, label, weight=self.weight)


class BCELoss(_Weighted, function=F.binary_cross_entropy):
    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight, reduction=reduction)


class NLLLoss(_Weighted, function=F.nll_loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction)


class L1Loss(_Function, function=F.l1_loss):
    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class SmoothL1Loss(_Function, function=F.smooth_l1_loss):
    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)


class KLDivLoss(_Function, function=F.kl_div):
    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class SoftMarginLoss(_Function, function=F.soft_margin_loss):
    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class MarginRankingLoss(_Function, function=F.margin_ranking_loss):
    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)


class HingeEmbeddingLoss(_Function, function=F.hinge_embedding_loss):
    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)


class CosineEmbeddingLoss(_Function, function=F.cosine_embedding_loss):
    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(margin=margin, reduction=reduction)


class TripletMarginLoss(_Function, function=F.triplet_margin_loss):
    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(margin=margin, p=p, epsilon=epsilon, swap=swap, reduction=reduction)


class CosineSimilarity(_Function, function=F.cosine_similarity):
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(axis=axis, eps=eps)


class PairwiseDistance(_Function, function=F.pairwise_distance):
    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(p=p, epsilon=epsilon, keepdim=keepdim)
