"""The attention layer."""

from oarlock._base.arguments import checked_count, checked_number
from oarlock._native import Tensor
from oarlock.nn import functional as F
from oarlock.nn._basic import Linear
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike


class MultiHeadAttention(Layer):
    """Attention between the projections `q_proj`, `k_proj` and `v_proj`, and then `out_proj`.

    `dropout` drops attention weights. `kdim` and `vdim` are the widths of keys and values.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        *,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        caller = "MultiHeadAttention"
        self.embed_dim = checked_count(caller, "embed_dim", embed_dim)
        self.num_heads = checked_count(caller, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{caller}: num_heads must divide {embed_dim}, got {num_heads}")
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
        *,
        is_causal: bool = False,
    ) -> Tensor:
        """Each operand is `(batch, length, width)`. `key` and `value` default to `query`.

        `attn_mask` broadcasts to `(batch, heads, queries, keys)`. One of floats is added to the
        scores, and one of bools or integers is not 0 where a query may look. `is_causal` may be
        given instead, and hides later positions.
        """
        if attn_mask is not None and attn_mask.dtype.kind in ("int", "uint"):
            attn_mask = attn_mask != 0
        mixed = F.scaled_dot_product_attention(
            self._heads(self.q_proj(query)),
            self._heads(self.k_proj(query if key is None else key)),
            self._heads(self.v_proj(query if value is None else value)),
            attn_mask,
            self.dropout,
            is_causal,
            self.training,
        )
        return self.out_proj(mixed.reshape([*mixed.shape[:-2], self.embed_dim]))  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, dropout={self.dropout}"

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape([*x.shape[:-1], self.num_heads, self.head_dim])
