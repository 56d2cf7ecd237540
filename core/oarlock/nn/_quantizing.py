"""Rounding the weights of layers to few bits."""

from collections.abc import Hashable
from typing import TypeVar

from oarlock._base.arguments import checked_count
from oarlock._base.dtypes import bfloat16, float32, uint8
from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._base.places import placed_on
from oarlock._native import Tensor
from oarlock._ops.creation.filled import empty, zeros
from oarlock._ops.quantized.few_bits import GROUP_MULTIPLE
from oarlock.nn._basic import Embedding, Linear
from oarlock.nn._few_bits import FewBits, few_bits_of
from oarlock.nn._layer import Layer

AnyLayer = TypeVar("AnyLayer", bound=Layer)
_BLOCK = 1 << 18  # Weights that are rounded at a time, so that the steps stay in the cache.


def quantize(layer: AnyLayer, bits: int = 8, group_size: int = 32) -> AnyLayer:
    """Round the weight of each Linear and Embedding in `layer` to 8 or 4 bits, and return `layer`.

    Each `group_size` weights that meet the same output, or lie in one embedding, share a scale.
    The layers change in place, and their weights are no longer trained. Tied weights stay tied, and
    a layer that is quantized already is left as it is.

    >>> layer = nn.quant.quantize(nn.Linear(64, 10), bits=4, group_size=32)
    >>> layer.weight_codes.shape, layer(ol.ones([1, 64])).shape
    ((10, 2, 16), (1, 10))
    """
    if not isinstance(layer, Layer):
        raise TypeError(f"quantize: layer must be a Layer, got {type(layer).__name__}")
    if checked_count("quantize", "bits", bits) not in (4, 8):
        raise ValueError(f"quantize: bits must be 8 or 4, got {bits}")
    if checked_count("quantize", "group_size", group_size) % GROUP_MULTIPLE:
        raise ValueError(f"quantize: group_size must be a multiple of 8, got {group_size}")
    refuse_in_trace("quantize")
    done: dict[Hashable, tuple[Tensor, Tensor]] = {}
    changes = []
    with eagerly():
        for path, item in layer.named_sublayers(include_self=True):
            if isinstance(item, Linear | Embedding) and few_bits_of(item) is None:
                name = f"{path}.weight".lstrip(".")
                rows = _rows_of(item, name)
                key = rows.place, rows.data_ptr(), rows.dtype, rows.shape, rows.strides
                if key not in done:
                    done[key] = _rounded(rows, int(bits), int(group_size), name)
                changes.append((item, rows.shape[1], rows.dtype, *done[key]))
    # Nothing changes until every weight has been found fit.
    for item, width, dtype, codes, scales in changes:
        del item.weight
        item.register_buffer("weight_codes", codes)
        item.register_buffer("weight_scales", scales)
        item._keeping_dtype = ("weight_scales",)  # float16 could not hold them.
        form = FewBits(int(bits), width, isinstance(item, Linear))
        item._dtype, item._derived = dtype, {**item._derived, "weight": form}
    return layer


def _rows_of(layer: Linear | Embedding, name: str) -> Tensor:
    if layer._stored:
        raise RuntimeError("quantize: a static layer keeps its weights; quantize an eager one")
    if "weight" not in vars(layer):
        raise RuntimeError(f"quantize: {name} is computed from other parameters; undo that first")
    weight: Tensor = layer.weight.detach()
    if weight.dtype.kind != "float" or weight.ndim != 2:
        got = f"{weight.dtype.name} of shape {weight.shape}"
        raise TypeError(f"quantize: {name} must be a matrix of floats, got {got}")
    return weight.mT if isinstance(layer, Linear) else weight


def _rounded(rows: Tensor, bits: int, size: int, name: str) -> tuple[Tensor, Tensor]:
    """Return codes and scales, as `dequantize_groups` takes them."""
    count, width = rows.shape
    groups = -(-width // size)
    step = max(1, _BLOCK // max(groups * size, 1))
    with placed_on(rows.place):
        codes = empty([count, groups, size * bits // 8], uint8)
        scales = empty([count, groups], bfloat16)
        for start in range(0, count if width else 0, step):
            part = slice(start, start + step)
            block = zeros([len(rows[part]), groups * size], float32)
            block[:, :width] = rows[part].astype(float32, copy=False)
            codes[part], scales[part] = _rounded_groups(block.reshape([-1, groups, size]), bits)
    if not scales.isfinite().all():
        raise ValueError(f"quantize: {name} must be finite, and within the range of float32")
    return codes, scales


def _rounded_groups(groups: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """The weight of largest size gets code 0, since that end is one step further from zero.

    Scales are bfloat16, which has the range of float32, and the codes allow for their rounding.
    """
    middle, low, high = 2 ** (bits - 1), groups.min(-1), groups.max(-1)
    scales = ((high > -low).where(high, low) / -middle).astype(bfloat16)
    steps = groups / (scales == 0).where(1, scales).astype(float32)[..., None]
    codes = (steps.round() + middle).clip(0, 2 * middle - 1).astype(uint8)
    return codes if bits == 8 else codes[..., ::2] | (codes[..., 1::2] << 4), scales
