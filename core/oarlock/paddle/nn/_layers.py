"""The layers that oarlock's own namespace lacks."""

import inspect
from typing import Any

import oarlock as ol
from oarlock import Tensor, nn
from oarlock._ops.nn.layouts import CHANNELS_FIRST
from oarlock.nn._functions import _Function
from oarlock.nn._normalisation import _BatchNorm
from oarlock.nn._parameters import AttrLike
from oarlock.paddle._arguments import Function, not_provided
from oarlock.paddle.nn import functional

__all__ = ["Bilinear", "Softmax2D", "SyncBatchNorm"]


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation of any rank. Training it on several ranks is not provided."""

    _axes = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, data_format)
        self._create(weight_attr, bias_attr, None)

    def forward(self, input: Tensor) -> Tensor:
        if self.training and ol.distributed.get_world_size() > 1:
            raise not_provided("training a SyncBatchNorm on several ranks")
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, layer: nn.Layer) -> nn.Layer:
        """Return the layer, in which each BatchNorm1D, 2D and 3D has become one of these."""
        for item in layer.sublayers(include_self=True):
            if isinstance(item, nn.BatchNorm1D | nn.BatchNorm2D | nn.BatchNorm3D):
                item.__class__ = cls  # type: ignore[assignment]
        return layer


class Bilinear(nn.Layer):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.bilinear(x1, x2, self.weight, self.bias)


class FusedLinear(nn.Linear):
    def __init__(self, *args: Any, transpose_weight: bool = False, **kwargs: Any) -> None:
        if transpose_weight:
            raise not_provided("FusedLinear with transpose_weight")
        super().__init__(*args, **kwargs)


class Softmax2D(nn.Softmax):
    """Over the channels of an image, or of a batch of them."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(-3)


def _add(name: str, base: type, **members: Any) -> None:
    globals()[name] = type(name, (base,), {"__module__": __name__, **members})
    __all__.append(name)


def _add_caller(name: str, function: Function, operands: int, *, without: str = "") -> None:
    """Add a layer whose settings are the function's parameters after its operands."""
    parameters = list(inspect.signature(function).parameters.values())[operands:]
    follows_mode = any(item.name == "training" for item in parameters)
    signature = inspect.Signature([x for x in parameters if x.name not in ("training", without)])

    def __init__(self: Any, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        settings = signature.bind(*args, **kwargs)
        settings.apply_defaults()
        _Function.__init__(self, **settings.arguments)

    def forward(self: Any, *inputs: Tensor, **named: Any) -> Any:
        mode = {"training": self.training} if follows_mode else {}
        return function(*inputs, **named, **mode, **self._settings)

    _add(name, _Function, __init__=__init__, forward=forward)


def _add_padding(kind: str, mode: str, rank: int, usual_format: str) -> None:
    base = getattr(nn, f"Pad{rank}D")

    def with_value(
        self: Any, padding: Any, value: float, data_format: str = usual_format, name: Any = None
    ) -> None:
        base.__init__(self, padding, mode, value, data_format)

    def without(self: Any, padding: Any, data_format: str = usual_format, name: Any = None) -> None:
        with_value(self, padding, 0.0, data_format)

    _add(f"{kind}Pad{rank}D", base, __init__=with_value if mode == "constant" else without)


_MODES = {
    "Circular": "circular",
    "Constant": "constant",
    "Reflection": "reflect",
    "Replication": "replicate",
}
for _kind, _mode in _MODES.items():
    for _rank, _format in enumerate(CHANNELS_FIRST, 1):
        _add_padding(_kind, _mode, _rank, _format)

for _name, _function, _operands in [
    ("AlphaDropout", "alpha_dropout", 1),
    ("GaussianNLLLoss", "gaussian_nll_loss", 3),
    ("LPPool1D", "lp_pool1d", 1),
    ("LPPool2D", "lp_pool2d", 1),
    ("MultiLabelSoftMarginLoss", "multi_label_soft_margin_loss", 2),
    ("PoissonNLLLoss", "poisson_nll_loss", 2),
    ("RReLU", "rrelu", 1),
    ("TripletMarginWithDistanceLoss", "triplet_margin_with_distance_loss", 3),
]:
    _add_caller(_name, getattr(functional, _function), _operands)
_add_caller("CTCLoss", vars(functional)["ctc_loss"], 4, without="norm_by_times")
_add_caller("Unflatten", ol.unflatten, 1)
