"""The layers that most networks use."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.nn.activations import DROPOUT_MODES
from oarlock._ops.shape.queries import is_tensor
from oarlock.nn import functional as F
from oarlock.nn._few_bits import few_bits_of
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, required, zero_row


class Linear(Layer):
    """`x @ weight + bias`, where `weight` has shape `(in_features, out_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        rows = checked_count("Linear", "in_features", in_features, 0)
        columns = checked_count("Linear", "out_features", out_features, 0)
        self.weight = self.create_parameter([rows, columns], required("Linear", weight_attr))
        self.bias = self.create_parameter([columns], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        if self._derived and (form := few_bits_of(self)):
            return form.linear(self, input)
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        rows, columns = _weight_shape(self)
        return f"in_features={rows}, out_features={columns}{_bits_shown(self)}"


class Embedding(Layer):
    """Looks up rows of `weight`. The id `padding_idx` gives zeros, and its row is not trained.

    With `sparse`, the gradient is SelectedRows, and an optimizer updates only those rows.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        rows = checked_count("Embedding", "num_embeddings", num_embeddings)
        columns = checked_count("Embedding", "embedding_dim", embedding_dim)
        if padding_idx is not None:
            if checked_count("Embedding", "padding_idx", padding_idx, -rows) >= rows:
                raise ValueError(f"Embedding: padding_idx must be below {rows}, got {padding_idx}")
            padding_idx %= rows
        self._padding_idx = padding_idx
        self._sparse = bool(sparse)
        self.weight = self.create_parameter([rows, columns], required("Embedding", weight_attr))
        if padding_idx is not None:
            zero_row(self.weight, padding_idx)

    def forward(self, x: Tensor) -> Tensor:
        if self._derived and (form := few_bits_of(self)):
            found = form.rows(self, x)
        else:
            found = F.embedding(x, self.weight, sparse=self._sparse)
        if self._padding_idx is None:
            return found
        x = x if is_tensor(x) else asarray(x, device=found.place)
        is_padding = (x == self._padding_idx) | (x == self._padding_idx - _weight_shape(self)[0])
        return is_padding[..., None].where(0, found)

    def extra_repr(self) -> str:
        rows, columns = _weight_shape(self)
        options = f"padding_idx={self._padding_idx}, sparse={self._sparse}"
        return f"{rows}, {columns}, {options}{_bits_shown(self)}"


def _weight_shape(layer: Layer) -> Sequence[int]:
    if (form := few_bits_of(layer)) is None:
        return layer.weight.shape  # type: ignore[no-any-return]
    return (len(layer.weight_codes), form.width)[:: -1 if form.is_transposed else 1]


def _bits_shown(layer: Layer) -> str:
    return "" if (form := few_bits_of(layer)) is None else f", bits={form.bits}"


class Dropout(Layer):
    """`functional.dropout`, which follows `train` and `eval`."""

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: int | Sequence[int] | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        require_choice("Dropout", "mode", mode, *DROPOUT_MODES)
        self.p = checked_number("Dropout", "p", p, 0, 1)
        self.axis = axis
        self.mode = mode

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, mode=self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}, axis={self.axis}, mode={self.mode!r}"


class _ChannelDropout(Layer):
    _function: Callable[..., Tensor]

    def __init__(self, p: float, data_format: str) -> None:
        super().__init__()
        self.p, self.data_format = checked_number(type(self).__name__, "p", p, 0, 1), data_format

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.data_format)

    def extra_repr(self) -> str:
        return f"p={self.p}, data_format={self.data_format!r}"


class Dropout2D(_ChannelDropout):
    """`functional.dropout2d`, which follows `train` and `eval`."""

    _function = F.dropout2d

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(p, data_format)


class Dropout3D(_ChannelDropout):
    """`functional.dropout3d`, which follows `train` and `eval`."""

    _function = F.dropout3d

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(p, data_format)


class Identity(Layer):
    """Returns its input. It takes and ignores any settings, so that it can stand for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
