"""Normalisation layers."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._base.dtypes import DTypeLike, as_dtype, float32
from oarlock._native import Tensor
from oarlock._ops.nn.layouts import ALL_FORMATS
from oarlock._static.initializers import Constant
from oarlock.nn import functional as F
from oarlock.nn._functions import _Function
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, ParamAttr


def _checked_shape(caller: str, given: int | Sequence[int]) -> tuple[int, ...]:
    lengths = given if isinstance(given, Sequence) else [given]
    return tuple(checked_count(caller, "normalized_shape", length) for length in lengths)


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
        self._shape = _checked_shape("LayerNorm", normalized_shape)
        self._epsilon = checked_number("LayerNorm", "epsilon", epsilon)
        flat = [math.prod(self._shape)]
        self.weight = self.create_parameter(flat, weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter(flat, bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._shape}, epsilon={self._epsilon}"


class RMSNorm(Layer):
    """`functional.rms_norm`. `weight` is flat, as LayerNorm's is."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._shape = _checked_shape("RMSNorm", normalized_shape)
        self._epsilon = checked_number("RMSNorm", "epsilon", epsilon)
        flat = [math.prod(self._shape)]
        self.weight = self.create_parameter(flat, weight_attr, default_initializer=Constant(1))

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self._shape, self.weight, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._shape}, epsilon={self._epsilon}"


class _ByChannel(Layer):
    """What batch and instance normalisation share."""

    _axes: tuple[int, ...]  # The numbers of axes that an input may have.
    _formats: tuple[str, ...] = ALL_FORMATS  # They say only where the channels are.

    def __init__(
        self,
        num_features: int,
        momentum: float,
        epsilon: float,
        data_format: str,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        caller = type(self).__name__
        self._num_features = checked_count(caller, "num_features", num_features)
        require_choice(caller, "data_format", data_format, *self._formats)
        self._data_format = data_format
        self._momentum = checked_number(caller, "momentum", momentum, 0, 1)
        self._epsilon = checked_number(caller, "epsilon", epsilon)

    def _vector(self, attr: AttrLike, start: float) -> Any:
        return self.create_parameter(
            [self._num_features], attr, default_initializer=Constant(start)
        )

    def _bias(self, attr: AttrLike) -> Any:
        return self.create_parameter([self._num_features], attr, is_bias=True)

    def _require_axes(self, input: Tensor) -> None:
        if input.ndim not in self._axes:
            wanted = " or ".join(("two", "three", "four", "five")[n - 2] for n in self._axes)
            raise ValueError(
                f"{type(self).__name__}: input must have {wanted} axes, got shape {input.shape}"
            )


class _BatchNorm(_ByChannel):
    def _create(
        self,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        use_global_stats: bool | None,
        names: tuple[str | None, str | None] = (None, None),
    ) -> None:
        self._use_global_stats = use_global_stats
        self.weight, self.bias = self._vector(weight_attr, 1), self._bias(bias_attr)
        for statistic, start in ("_mean", 0), ("_variance", 1):
            attr = ParamAttr(names[start], Constant(start), trainable=False)
            self.register_buffer(statistic, self._vector(attr, start))

    def forward(self, input: Tensor) -> Tensor:
        self._require_axes(input)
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


class BatchNorm1D(_BatchNorm):
    """As BatchNorm2D, for rows of shape (N, C) or for sequences."""

    _axes = (2, 3)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr, use_global_stats)


class BatchNorm2D(_BatchNorm):
    """`functional.batch_norm`, with the running statistics in the buffers `_mean` and `_variance`.

    `momentum` is the weight of their old values in each update: 1 minus PyTorch's momentum.
    """

    _axes, _formats = (4,), ("NCHW", "NHWC")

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
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr, use_global_stats)


class BatchNorm3D(_BatchNorm):
    """As BatchNorm2D, for volumes."""

    _axes = (5,)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr, use_global_stats)


class BatchNorm(_BatchNorm):
    """As BatchNorm2D, for two to five axes, and then the function of `functional` that `act` names.

    `is_test` starts it in evaluation mode. With `trainable_statistics` it uses each batch's own
    statistics in that mode too, and with `use_global_stats` it never does.
    """

    _axes = (2, 3, 4, 5)

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        *,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        dtype = as_dtype(dtype, "BatchNorm")
        super().__init__(
            num_channels, momentum, epsilon, data_layout, float32 if dtype.itemsize < 4 else dtype
        )
        act = act and act.replace("hard_", "hard")  # Paddle's older spellings.
        if act is not None and act not in F.__all__:
            raise ValueError(f"BatchNorm: act must name a function of nn.functional, got {act!r}")
        self._act = act
        is_global = True if use_global_stats else False if trainable_statistics else None
        self._create(param_attr, bias_attr, is_global, (moving_mean_name, moving_variance_name))
        if is_test:
            self.eval()

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        return y if self._act is None else getattr(F, self._act)(y)


class _InstanceNorm(_ByChannel):
    def _create(self, weight_attr: AttrLike, bias_attr: AttrLike) -> None:
        self.scale, self.bias = self._vector(weight_attr, 1), self._bias(bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._require_axes(input)
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNorm):
    """As InstanceNorm2D, for sequences."""

    _axes = (2, 3)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr)


class InstanceNorm2D(_InstanceNorm):
    """`functional.instance_norm`. As in Paddle, its weight is named `scale`.

    It keeps no running statistics, so `momentum` has nothing to update.
    """

    _axes, _formats = (4,), ("NCHW", "NHWC")

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr)


class InstanceNorm3D(_InstanceNorm):
    """As InstanceNorm2D, for volumes."""

    _axes = (5,)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr)


class GroupNorm(Layer):
    """`functional.group_norm`. Without `affine` it has no `weight` and no `bias`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype="float32" if dtype is None else dtype)
        self._num_groups = checked_count("GroupNorm", "num_groups", num_groups)
        self._num_channels = checked_count("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_groups must divide the {num_channels} channels, got {num_groups}"
            )
        self._epsilon = checked_number("GroupNorm", "epsilon", epsilon)
        require_choice("GroupNorm", "data_format", data_format, *ALL_FORMATS)
        self._data_format = data_format
        weight_attr, bias_attr = (weight_attr, bias_attr) if affine else (False, False)
        shape = [self._num_channels]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter(shape, bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        return (
            f"num_groups={self._num_groups}, num_channels={self._num_channels}, "
            f"epsilon={self._epsilon}"
        )


NORMS = (LayerNorm, RMSNorm, GroupNorm, _ByChannel)


class LocalResponseNorm(_Function, function=F.local_response_norm):
    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k, data_format=data_format)
