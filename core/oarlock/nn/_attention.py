"""The attention layer."""

from functools import partial
from typing import Any, NamedTuple

from oarlock._base.arguments import checked_count, checked_number
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange, zeros
from oarlock._ops.indexing.gathering import concat
from oarlock.nn import functional as F
from oarlock.nn._basic import Linear
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike


def _swapped(x: Tensor) -> Tensor:
    """Exchange the axes of heads and positions."""
    return x.moveaxis(-3, -2)


class MultiHeadAttention(Layer):
    """Attention between the projections `q_proj`, `k_proj` and `v_proj`, and then `out_proj`.

    `dropout` drops attention weights. `kdim` and `vdim` are the widths of keys and values.
    With `need_weights`, the attention weights follow the result.
    """

    need_weights = False

    class Cache(NamedTuple):
        """The keys and values so far, as `(batch, heads, length, width)`, which calls add to."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """As Cache, for keys and values that stay the same, such as an encoder's."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        caller = "MultiHeadAttention"
        self.embed_dim = checked_count(caller, "embed_dim", embed_dim)
        self.num_heads = checked_count(caller, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{caller}: num_heads must divide {embed_dim}, got {num_heads}")
        self.need_weights = need_weights
        self.head_dim = embed_dim // num_heads
        self.dropout = checked_number(caller, "dropout", dropout, 0, 1)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(embed_dim if width is None else width, embed_dim, weight_attr, bias_attr)
            for width in (None, kdim, vdim, None)
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Cache | StaticCache | None = None,
        *,
        is_causal: bool = False,
    ) -> Any:
        """Each operand is `(batch, length, width)`. `key` and `value` default to `query`.

        `attn_mask` broadcasts to `(batch, heads, queries, keys)`. One of floats is added to the
        scores, and one of bools or integers is not 0 where a query may look. `is_causal` may be
        given instead, and hides later positions. If there is a `cache`, the next one comes last
        in a tuple with the result.
        """
        if attn_mask is not None and attn_mask.dtype.kind in ("int", "uint"):
            attn_mask = attn_mask != 0
        queries = self._heads(self.q_proj(query))
        if isinstance(cache, self.StaticCache):
            keys, values = map(_swapped, cache)
        else:
            keys = self._heads(self.k_proj(query if key is None else key))
            values = self._heads(self.v_proj(query if value is None else value))
            if cache is not None:
                pairs = zip(cache, (keys, values), strict=True)
                cache = self.Cache(*(concat([old, _swapped(new)], -2) for old, new in pairs))
                keys, values = map(_swapped, cache)
        if is_causal and cache is not None and attn_mask is None:  # The queries are the latest.
            latest = arange(queries.shape[-3], device=queries.place)[:, None] - queries.shape[-3]
            is_causal, attn_mask = False, latest >= arange(-keys.shape[-3], 0, device=queries.place)
        attend = partial(
            F.scaled_dot_product_attention,
            attn_mask=attn_mask,
            dropout_p=self.dropout,
            is_causal=is_causal,
            training=self.training,
        )
        extras: list[Any] = [] if cache is None else [cache]
        if self.need_weights:  # Each key's value is a row of the identity.
            positions = arange(keys.shape[-3], device=keys.place)
            identity = (positions[:, None, None] == positions).astype(values.dtype)
            weights = _swapped(
                attend(queries, keys, identity.broadcast_to([*keys.shape[:-1], keys.shape[-3]]))
            )
            mixed, extras = _swapped(weights @ _swapped(values)), [weights, *extras]
        else:
            mixed = attend(queries, keys, values)
        result = self.out_proj(mixed.reshape([*mixed.shape[:-2], self.embed_dim]))
        return (result, *extras) if extras else result

    def gen_cache(
        self, key: Tensor, value: Tensor | None = None, type: Any = Cache
    ) -> Cache | StaticCache:
        """Return an empty Cache for the batch of `key`, or a StaticCache of the projections.

        Given `value` too, a Cache holds the two as they are.
        """
        if type is self.StaticCache:
            pair = self.k_proj(key), self.v_proj(key if value is None else value)
            return self.StaticCache(*(_swapped(self._heads(x)) for x in pair))
        if value is not None:
            return self.Cache(key, value)
        nothing = zeros(
            (key.shape[0], self.num_heads, 0, self.head_dim), key.dtype, device=key.place
        )
        return self.Cache(nothing, nothing)

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, dropout={self.dropout}"

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape([*x.shape[:-1], self.num_heads, self.head_dim])
