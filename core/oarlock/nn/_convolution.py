"""Convolution layers."""

import math
from collections.abc import Callable
from typing import Any

from oarlock._base.arguments import checked_count, require_choice
from oarlock._base.dtypes import DTypeLike
from oarlock._native import Tensor
from oarlock._ops.nn.layouts import CHANNELS_LAST, channels_first, require_format
from oarlock._ops.nn.padding import PAD_MODES, padded
from oarlock._ops.nn.windows import as_padding, padding_pairs, per_axis, require_ints
from oarlock._static.initializers import Normal
from oarlock.nn import functional as F
from oarlock.nn._functions import IntOrPair, Padding
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, required


class _Filters(Layer):
    """What a convolution and its transpose share."""

    _rank: int
    _function: Callable[..., Tensor]
    weight: Any
    bias: Any

    def __init__(
        self,
        channels: tuple[int, int],
        geometry: tuple[IntOrPair, IntOrPair, Padding, IntOrPair],
        groups: int,
        data_format: str,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype="float32" if dtype is None else dtype)
        caller = type(self).__name__
        self._in_channels = inputs = checked_count(caller, "in_channels", channels[0])
        self._out_channels = outputs = checked_count(caller, "out_channels", channels[1])
        self._groups = checked_count(caller, "groups", groups)
        if inputs % groups or outputs % groups:
            raise ValueError(
                f"{caller}: groups must divide the {inputs} and the {outputs} channels, "
                f"got {groups}"
            )
        require_format(caller, data_format, self._rank)
        self._data_format = data_format
        kernel_size, stride, self._padding, dilation = geometry
        self._kernel_size = self._counts("kernel_size", kernel_size)
        self._stride = self._counts("stride", stride)
        self._dilation = self._counts("dilation", dilation)

    def _counts(self, name: str, given: IntOrPair) -> tuple[int, ...]:
        caller = type(self).__name__
        values = per_axis(caller, name, given, self._rank)
        checked_count(caller, name, min(values, default=0))
        require_ints(caller, name, values, self._rank, 1)
        return values

    def _described(self, inputs: int, outputs: int) -> str:
        return (
            f"{inputs}, {outputs}, kernel_size={tuple(self.weight.shape[2:])}, "
            f"stride={self._stride}, padding={self._padding!r}, dilation={self._dilation}, "
            f"groups={self._groups}, data_format={self._data_format!r}"
        )


class _Convolution(_Filters):
    _padding_mode = "zeros"

    def _create(self, padding_mode: str, weight_attr: AttrLike, bias_attr: AttrLike) -> None:
        caller, inputs, outputs = type(self).__name__, self._in_channels, self._out_channels
        require_choice(caller, "padding_mode", padding_mode, "zeros", *PAD_MODES[1:])
        self._padding_mode = padding_mode
        spread = Normal(0, math.sqrt(2 / (inputs * math.prod(self._kernel_size))))
        self.weight = self.create_parameter(
            [outputs, inputs // self._groups, *self._kernel_size],
            required(caller, weight_attr),
            default_initializer=spread,
        )
        self.bias = self.create_parameter([outputs], bias_attr, is_bias=True)

    def _padded(self, x: Tensor) -> Tensor:
        caller, data_format, rank = type(self).__name__, self._data_format, self._rank
        lengths = channels_first(caller, x, data_format, rank).shape[2:]
        if (padding := as_padding(caller, self._padding, data_format, rank)) is not None:
            require_ints(caller, "padding", padding, 2 * rank, 0)
        pairs = padding_pairs(padding, lengths, self._kernel_size, self._stride, self._dilation)
        return padded(caller, x, pairs, 2 - (data_format in CHANNELS_LAST), self._padding_mode)

    def forward(self, x: Tensor) -> Tensor:
        x, padding = (x, self._padding) if self._padding_mode == "zeros" else (self._padded(x), 0)
        return self._function(
            x,
            self.weight,
            self.bias,
            self._stride,
            padding,
            self._dilation,
            self._groups,
            self._data_format,
        )

    def extra_repr(self) -> str:
        outputs, inputs = self.weight.shape[:2]
        mode = "" if self._padding_mode == "zeros" else f", padding_mode={self._padding_mode!r}"
        return self._described(inputs * self._groups, outputs) + mode


class _Transposed(_Filters):
    def _create(
        self, output_padding: IntOrPair, weight_attr: AttrLike, bias_attr: AttrLike
    ) -> None:
        self._output_padding = output_padding
        self.weight = self.create_parameter(
            [self._in_channels, self._out_channels // self._groups, *self._kernel_size],
            required(type(self).__name__, weight_attr),
        )
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: IntOrPair | Tensor | None = None) -> Tensor:
        """`output_size` takes the place of the layer's `output_padding`."""
        return self._function(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self._output_padding if output_size is None else 0,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )

    def extra_repr(self) -> str:
        described = self._described(self._in_channels, self._out_channels)
        return f"{described}, output_padding={self._output_padding}"


class Conv1D(_Convolution):
    """As Conv2D, for `functional.conv1d`."""

    _rank, _function = 1, staticmethod(F.conv1d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format, dtype)
        self._create(padding_mode, weight_attr, bias_attr if bias else False)


class Conv2D(_Convolution):
    """`functional.conv2d`, with a `weight` of shape `(out, in // groups, *kernel_size)`.

    `padding_mode` is "zeros", or one of the other modes of `functional.pad`.
    """

    _rank, _function = 2, staticmethod(F.conv2d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format, dtype)
        self._create(padding_mode, weight_attr, bias_attr if bias else False)


class Conv3D(_Convolution):
    """As Conv2D, for `functional.conv3d`."""

    _rank, _function = 3, staticmethod(F.conv3d)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format, dtype)
        self._create(padding_mode, weight_attr, bias_attr if bias else False)


class Conv1DTranspose(_Transposed):
    """`functional.conv1d_transpose`. `weight` has shape `(in, out // groups, *kernel_size)`."""

    _rank, _function = 1, staticmethod(F.conv1d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        output_padding: IntOrPair = 0,
        groups: int = 1,
        dilation: IntOrPair = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)


class Conv2DTranspose(_Transposed):
    """`functional.conv2d_transpose`. `weight` has shape `(in, out // groups, *kernel_size)`."""

    _rank, _function = 2, staticmethod(F.conv2d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        output_padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)


class Conv3DTranspose(_Transposed):
    """`functional.conv3d_transpose`. `weight` has shape `(in, out // groups, *kernel_size)`."""

    _rank, _function = 3, staticmethod(F.conv3d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: Padding = 0,
        output_padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__((in_channels, out_channels), geometry, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)
