"""How a layer holds its weight in few bits, and computes with it."""

from dataclasses import dataclass
from typing import Any

from oarlock._declare.shapes import is_known_as
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.indexing.gathering import take
from oarlock._ops.quantized.few_bits import dequantize_groups, quantized_linear
from oarlock._ops.shape.lengths import with_shape
from oarlock._ops.shape.queries import is_tensor
from oarlock.nn._layer import Layer


@dataclass(frozen=True)
class FewBits:
    """Derives `weight` from the buffers `weight_codes` and `weight_scales`.

    Those have a row of `width` weights for each output of a Linear, or each id of an Embedding.
    """

    bits: int
    width: int
    is_transposed: bool

    def __call__(self, layer: Layer) -> Tensor:
        rows = self._floats(layer, layer.weight_codes, layer.weight_scales)
        return rows.mT if self.is_transposed else rows

    def linear(self, layer: Layer, x: Any) -> Tensor:
        x = x if is_tensor(x) else asarray(x, device=layer.weight_codes.place)
        if x.dtype is not layer._dtype:
            x = x.astype(result_type(x.dtype, layer._dtype), copy=False)
        if not x.ndim or not is_known_as(x.shape[-1], self.width):  # The op knows only its groups.
            x = with_shape("Linear", "input", x, [*x.shape[:-1], self.width])
        stored = [layer.weight_codes], layer.weight_scales
        return quantized_linear(x, *stored, bias=layer.bias, bits=self.bits, rounds_x=True)

    def rows(self, layer: Layer, ids: Any) -> Tensor:
        stored = layer.weight_codes, layer.weight_scales
        return self._floats(layer, *(take(table, ids, axis=0) for table in stored))

    def _floats(self, layer: Layer, codes: Tensor, scales: Tensor) -> Tensor:
        rows = dequantize_groups(codes, scales, bits=self.bits, dtype=layer._dtype)
        return rows if rows.shape[-1] == self.width else rows[..., : self.width]


def few_bits_of(layer: Layer) -> FewBits | None:
    """A weight that has been assigned since takes the place of the codes."""
    form = layer._derived.get("weight")
    return form if type(form) is FewBits and "weight" not in vars(layer) else None
