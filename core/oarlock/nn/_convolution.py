"""The convolution layer."""

import math

from oarlock._base.arguments import checked_count, require_choice
from oarlock._native import Tensor
from oarlock._ops.nn.windows import as_pair
from oarlock._static.initializers import Normal
from oarlock.nn import functional as F
from oarlock.nn._functions import IntOrPair, Padding
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, required


class Conv2D(Layer):
    """`functional.conv2d`, with a `weight` of shape `(out, in // groups, *kernel_size)`."""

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
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        inputs = checked_count("Conv2D", "in_channels", in_channels)
        outputs = checked_count("Conv2D", "out_channels", out_channels)
        self._groups = checked_count("Conv2D", "groups", groups)
        if inputs % groups or outputs % groups:
            raise ValueError(
                f"Conv2D: groups must divide the {inputs} and the {outputs} channels, got {groups}"
            )
        require_choice("Conv2D", "data_format", data_format, "NCHW", "NHWC")
        window = as_pair("Conv2D", "kernel_size", kernel_size)
        self._stride = as_pair("Conv2D", "stride", stride)
        self._dilation = as_pair("Conv2D", "dilation", dilation)
        for name, pair in (
            ("kernel_size", window),
            ("stride", self._stride),
            ("dilation", self._dilation),
        ):
            checked_count("Conv2D", name, min(pair))
        self._padding = padding
        self._data_format = data_format
        spread = Normal(0, math.sqrt(2 / (inputs * math.prod(window))))
        self.weight = self.create_parameter(
            [outputs, inputs // groups, *window],
            required("Conv2D", weight_attr),
            default_initializer=spread,
        )
        self.bias = self.create_parameter([outputs], bias_attr if bias else False, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self._dilation,
            self._groups,
            self._data_format,
        )

    def extra_repr(self) -> str:
        outputs, inputs, *window = self.weight.shape
        return (
            f"{inputs * self._groups}, {outputs}, kernel_size={tuple(window)}, "
            f"stride={self._stride}, padding={self._padding!r}, dilation={self._dilation}, "
            f"groups={self._groups}, data_format={self._data_format!r}"
        )
