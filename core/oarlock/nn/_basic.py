"""The layers that most networks use."""

from oarlock._arguments import checked_count
from oarlock._native import Tensor
from oarlock._ops.nn import linear
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike


class Linear(Layer):
    """`x @ weight + bias`, where `weight` has shape `(in_features, out_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        rows = checked_count("Linear", "in_features", in_features, 0)
        columns = checked_count("Linear", "out_features", out_features, 0)
        self.weight = self.create_parameter([rows, columns], weight_attr)
        self.bias = self.create_parameter([columns], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}".format(*self.weight.shape)
