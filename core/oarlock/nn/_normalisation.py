"""Normalisation layers."""

import math
from collections.abc import Sequence

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._native import Tensor
from oarlock._static.initializers import Constant
from oarlock.nn import functional as F
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, ParamAttr


class LayerNorm(Layer):
    """`functional.layer_norm`. As in Paddle, `weight` and `bias` are flat."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        lengths = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self._shape = tuple(checked_count("LayerNorm", "normalized_shape", n) for n in lengths)
        self._epsilon = checked_number("LayerNorm", "epsilon", epsilon)
        flat = [math.prod(self._shape)]
        self.weight = self.create_parameter(flat, weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter(flat, bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._shape}, epsilon={self._epsilon}"


class BatchNorm2D(Layer):
    """`functional.batch_norm`, with the running statistics in the buffers `_mean` and `_variance`.

    `momentum` is the weight of their old values in each update: 1 minus PyTorch's momentum.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [checked_count("BatchNorm2D", "num_features", num_features)]
        require_choice("BatchNorm2D", "data_format", data_format, "NCHW", "NHWC")
        self._momentum = checked_number("BatchNorm2D", "momentum", momentum, 0, 1)
        self._epsilon = checked_number("BatchNorm2D", "epsilon", epsilon)
        self._data_format = data_format
        self._use_global_stats = use_global_stats
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter(shape, bias_attr, is_bias=True)
        for statistic, start in ("_mean", 0), ("_variance", 1):
            attr = ParamAttr(initializer=Constant(start), trainable=False)
            self.register_buffer(statistic, self.create_parameter(shape, attr))

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ValueError(f"BatchNorm2D: input must have four axes, got shape {input.shape}")
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )

    def extra_repr(self) -> str:
        return f"num_features={len(self._mean)}, momentum={self._momentum}, epsilon={self._epsilon}"
