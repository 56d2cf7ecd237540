"""The transformer's encoder and decoder."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from oarlock._base.arguments import checked_count
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock.nn import functional as F
from oarlock.nn._attention import MultiHeadAttention
from oarlock.nn._basic import Dropout, Linear
from oarlock.nn._containers import LayerList
from oarlock.nn._layer import Layer
from oarlock.nn._normalisation import LayerNorm
from oarlock.nn._parameters import AttrLike

# For all the parts of a layer, or a list with one for each attention and one for the rest.
Attrs: TypeAlias = AttrLike | Sequence[AttrLike]


def _for_each_part(caller: str, attrs: Attrs, count: int) -> Sequence[AttrLike]:
    if not isinstance(attrs, list | tuple):
        return [attrs] * count  # type: ignore[list-item]
    if len(attrs) != count:
        raise ValueError(f"{caller}: a list of attrs must have {count} entries, got {len(attrs)}")
    return attrs


class _Block(Layer):
    """Attentions and a feed-forward network, each with dropout, a residual and a layer norm.

    `activation` names a function of `nn.functional`. `attn_dropout` and `act_dropout`, for the
    attention weights and the activations, default to `dropout`. `normalize_before` puts each norm
    before its part, and not after the sum.
    """

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        self._config = {
            name: value for name, value in locals().items() if name not in ("self", "__class__")
        }
        super().__init__()
        caller, count = type(self).__name__, len(self._attentions) + 1
        if activation not in F.__all__:
            raise ValueError(f"{caller}: activation must name a function, got {activation!r}")
        self.activation, self.normalize_before = getattr(F, activation), normalize_before
        *pairs, last = zip(
            *(_for_each_part(caller, x, count) for x in (weight_attr, bias_attr)), strict=True
        )
        of_weights, of_activations = (
            dropout if p is None else p for p in (attn_dropout, act_dropout)
        )
        for name, (weight, bias) in zip(self._attentions, pairs, strict=True):
            attention = MultiHeadAttention(
                d_model, nhead, of_weights, weight_attr=weight, bias_attr=bias
            )
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, *last)
        self.dropout = Dropout(of_activations)
        self.linear2 = Linear(dim_feedforward, d_model, *last)
        for number in range(1, count + 1):
            self.add_sublayer(f"norm{number}", LayerNorm(d_model, layer_norm_eps))
        for number in range(1, count + 1):
            self.add_sublayer(f"dropout{number}", Dropout(dropout))

    def _with_residual(self, number: int, x: Tensor, part: Callable[[Tensor], Any]) -> Any:
        """Return the new `x`, and then whatever else the part gives."""
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        given = part(norm(x) if self.normalize_before else x)
        change, *others = given if isinstance(given, tuple) else [given]
        x = x + dropout(change)
        return x if self.normalize_before else norm(x), *others

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    __doc__ = _Block.__doc__
    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The mask and the cache are MultiHeadAttention's. With a cache, it gives the next too."""
        attend = partial(self.self_attn, attn_mask=src_mask, cache=cache)
        x, *caches = self._with_residual(1, src, attend)
        (x,) = self._with_residual(2, x, self._feed_forward)
        return x if cache is None else (x, caches[-1])

    def gen_cache(self, src: Tensor) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    __doc__ = _Block.__doc__
    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """`memory` is the encoder's result. With a `cache`, it gives the next one too."""
        own, fixed = cache or (None, None)
        x, *caches = self._with_residual(
            1, tgt, partial(self.self_attn, attn_mask=tgt_mask, cache=own)
        )
        x, *_ = self._with_residual(
            2, x, lambda y: self.cross_attn(y, memory, memory, memory_mask, fixed)
        )
        (x,) = self._with_residual(3, x, self._feed_forward)
        return x if cache is None else (x, (caches[-1], fixed))

    def gen_cache(self, memory: Tensor) -> Any:
        fixed = self.cross_attn.gen_cache(memory, memory, MultiHeadAttention.StaticCache)
        return self.self_attn.gen_cache(memory), fixed


class _Stack(Layer):
    def __init__(self, first: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.num_layers = checked_count(type(self).__name__, "num_layers", num_layers)
        others = (type(first)(**first._config) for _ in range(num_layers - 1))
        self.layers, self.norm = LayerList([first, *others]), norm

    def _through_all(self, x: Tensor, shared: tuple[Any, ...], caches: Any) -> Any:
        renewed = []
        for position, layer in enumerate(self.layers):
            if caches is None:
                x = layer(x, *shared)
            else:
                x, cache = layer(x, *shared, cache=caches[position])
                renewed.append(cache)
        x = x if self.norm is None else self.norm(x)
        return x if caches is None else (x, renewed)


class TransformerEncoder(_Stack):
    """`encoder_layer`, more with its settings and weights of their own, and then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._through_all(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, more with its settings and weights of their own, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._through_all(tgt, (memory, tgt_mask, memory_mask), cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Return each layer's pair of caches, or with `do_zip` all of each kind."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, with the settings of their layers.

    A list of attrs is for self-attention, cross-attention and the rest. With two entries, the
    first is for both attentions.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        sizes = d_model, nhead, dim_feedforward, dropout, activation
        settings = *sizes, attn_dropout, act_dropout, normalize_before
        weights, biases = map(_for_three_parts, (weight_attr, bias_attr))
        if custom_encoder is None:
            first: Layer = TransformerEncoderLayer(*settings, weights[::2], biases[::2])
            norm = LayerNorm(d_model) if normalize_before else None
            custom_encoder = TransformerEncoder(first, num_encoder_layers, norm)
        if custom_decoder is None:
            first = TransformerDecoderLayer(*settings, weights, biases)
            norm = LayerNorm(d_model) if normalize_before else None
            custom_decoder = TransformerDecoder(first, num_decoder_layers, norm)
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """Return the mask that hides each position's later ones."""
        return full((length, length), -math.inf, self._dtype).triu(1)


def _for_three_parts(attrs: Attrs) -> Sequence[AttrLike]:
    if isinstance(attrs, list | tuple) and 0 < len(attrs) < 3:
        attrs = [attrs[0], attrs[0], attrs[-1]]
    return _for_each_part("Transformer", attrs, 3)
