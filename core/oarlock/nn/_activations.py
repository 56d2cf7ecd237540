"""Activations as layers."""

from oarlock._base.arguments import checked_count, require_choice
from oarlock._native import Tensor
from oarlock._ops.nn.layouts import ALL_FORMATS
from oarlock._static.initializers import Constant
from oarlock.nn import functional as F
from oarlock.nn._functions import _Function, _WithNoSettings
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, required


class ReLU6(_WithNoSettings, function=F.relu6):
    pass


class Swish(_WithNoSettings, function=F.swish):
    pass


class Mish(_WithNoSettings, function=F.mish):
    pass


class Hardswish(_WithNoSettings, function=F.hardswish):
    pass


class Hardsigmoid(_WithNoSettings, function=F.hardsigmoid):
    pass


class Tanhshrink(_WithNoSettings, function=F.tanhshrink):
    pass


class Softsign(_WithNoSettings, function=F.softsign):
    pass


class LogSigmoid(_WithNoSettings, function=F.log_sigmoid):
    pass


class SELU(_Function, function=F.selu):
    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)


class CELU(_Function, function=F.celu):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class GLU(_Function, function=F.glu):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class Hardtanh(_Function, function=F.hardtanh):
    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)


class Hardshrink(_Function, function=F.hardshrink):
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class Softshrink(_Function, function=F.softshrink):
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class ThresholdedReLU(_Function, function=F.thresholded_relu):
    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(threshold=threshold, value=value)


class Maxout(_Function, function=F.maxout):
    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(groups=groups, axis=axis)


class PReLU(Layer):
    """`functional.prelu`, whose slopes are trained, and start at `init`."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        require_choice("PReLU", "data_format", data_format, *ALL_FORMATS)
        self._data_format = data_format
        self._weight = self.create_parameter(
            [checked_count("PReLU", "num_parameters", num_parameters)],
            required("PReLU", weight_attr),
            default_initializer=Constant(init),
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return f"num_parameters={len(self._weight)}, data_format={self._data_format!r}"
