"""Layers with no state, each of which calls a function with its settings."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oarlock._native import Tensor
from oarlock._ops.shape.views import flatten
from oarlock.nn import functional as F
from oarlock.nn._layer import Layer

IntOrPair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[Any]


class _Function(Layer):
    _function: Callable[..., Any]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            cls._function = staticmethod(function)
            cls.__doc__ = f"Calls `{function.__name__}` with these settings.\n\n{function.__doc__}"

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return self._function(*inputs, **named, **self._settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings.items())


class _WithNoSettings(_Function):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ReLU(_WithNoSettings, function=F.relu):
    pass


class Sigmoid(_WithNoSettings, function=F.sigmoid):
    pass


class Tanh(_WithNoSettings, function=F.tanh):
    pass


class Silu(_Function, function=F.silu):
    def __init__(self, *, name: str | None = None) -> None:
        super().__init__()


class GELU(_Function, function=F.gelu):
    def __init__(self, approximate: bool = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class LeakyReLU(_Function, function=F.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(negative_slope=negative_slope)


class ELU(_Function, function=F.elu):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class Softplus(_Function, function=F.softplus):
    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Softmax(_Function, function=F.softmax):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class LogSoftmax(_Function, function=F.log_softmax):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class Flatten(_Function, function=flatten):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(start_axis=start_axis, stop_axis=stop_axis)


class MaxPool2D(_Function, function=F.max_pool2d):
    def __init__(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class AvgPool2D(_Function, function=F.avg_pool2d):
    def __init__(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AdaptiveAvgPool2D(_Function, function=F.adaptive_avg_pool2d):
    def __init__(
        self, output_size: IntOrPair, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, data_format=data_format)


class MSELoss(_Function, function=F.mse_loss):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class CrossEntropyLoss(_Function, function=F.cross_entropy):
    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        *,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            label_smoothing=label_smoothing,
        )
        self.register_buffer("weight", weight, persistable=False)

    def forward(self, input: Tensor, label: Tensor) -> Any:  # type: ignore[override]
        return super().forward(input, label, weight=self.weight)


class BCEWithLogitsLoss(_Function, function=F.binary_cross_entropy_with_logits):
    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight, persistable=False)
        self.register_buffer("pos_weight", pos_weight, persistable=False)

    def forward(self, logit: Tensor, label: Tensor) -> Any:  # type: ignore[override]
        return super().forward(logit, label, weight=self.weight, pos_weight=self.pos_weight)
