"""Attention as language models use it: with shared heads, over a part of a cache."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

from oarlock._base.dtypes import DType, float32
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Indices, OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import broadcast_shape, is_open, may_equal, shown
from oarlock._native import Tensor
from oarlock._ops.creation.filled import arange
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.fused.attention import (
    SAMPLED_KEYS,
    attended_size,
    finite_part,
    sampled_keys,
    shown_product,
)
from oarlock._ops.nn import basic
from oarlock._ops.shape.arrangement import repeat

_NAME = "fused_grouped_attention"
_Cached: TypeAlias = Annotated[Tensor, OwnDType("float16", "bfloat16", "float32", "float64")]


def _check_dtypes(query: DType, key: DType, value: DType, *_: object, **__: object) -> None:
    for name, dtype in (("key", key), ("value", value)):
        if dtype is not query and not (query is float32 and dtype.itemsize == 2):
            raise TypeError(
                f"{_NAME}: {name} must have the dtype of query and mask together, or half "
                f"precision if that is float32, got {dtype.name} and {query.name}"
            )


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-3], shape[-2], shape[-3], shape[-1])


def _shape(
    query: Shape,
    key: Shape,
    value: Shape,
    mask: Shape | None,
    first_key: Shape | None,
    last_key: Shape | None,
    *,
    softcap: float,
    fill: float,
    heads_first: bool,
    **_: object,
) -> Shape:
    given = ", ".join(str(shown(shape)) for shape in (query, key, value))
    if not len(query) == len(key) == len(value) >= 3:
        raise ValueError(f"{_NAME}: query, key and value must have one rank from 3, got {given}")
    if not heads_first:
        query, key, value = map(_swapped, (query, key, value))
    heads, shared = query[-3], max(key[-3], value[-3])
    fits = (
        may_equal((*query[:-3], query[-1]), (*key[:-3], key[-1]))
        and may_equal(key[:-1], value[:-1])
        and may_equal(query[:-3], value[:-3])
        and (is_open(heads) or is_open(shared) or (heads % shared if shared else heads) == 0)
    )
    if not fits:
        raise ValueError(
            f"{_NAME}: key and value must differ only in their width, and key must have the batch "
            f"and the width of query and a divisor of its heads, got shapes {given}"
        )
    rows = (*map(max, query[:-3], key[:-3], value[:-3]), *query[-3:-1])
    for name, shape, wanted in (
        ("mask", mask, (*rows, key[-2])),
        ("first_key", first_key, (*rows, 1)),
        ("last_key", last_key, (*rows, 1)),
    ):
        if shape and not may_equal(broadcast_shape(_NAME, [wanted, shape]), wanted):
            raise ValueError(f"{_NAME}: {name} must broadcast to {shown(wanted)}, got {shape}")
    if not (0 <= softcap < math.inf and fill < math.inf):
        raise ValueError(
            f"{_NAME}: softcap must be from 0, and it and fill must be below infinity, "
            f"got {softcap} and {fill}"
        )
    return (*rows, value[-1]) if heads_first else _swapped((*rows, value[-1]))


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) < 2:
        return
    has_heads = len(shape) == 4 and shape[2] > 0 and shape[2] % 2 == 0
    *batch, queries, heads, width = shape if has_heads else (*shape[:-1], 4, shape[-1])
    scale, keys = 1 / math.sqrt(max(width, 1)), sampled_keys(queries, width) + 2
    query = make.within((*batch, queries, heads, width), -2, 2)
    shared = (*batch, keys, heads // 2, width)
    key, value = make.within(shared, -2, 2), make(shared)
    positions = make.given([[row + 1] for row in range(queries)], make.index_dtype)
    positions = positions.reshape(queries, 1)
    yield call(query, key, value, last_key=positions, scale=scale)
    window = {"first_key": positions - 3, "last_key": positions - 2}
    yield call(query, key, value, **window, scale=scale, softcap=1.5, zero_rows="hidden")

    query = make.within((*batch, 2, queries, width), -2, 2)
    cached = make.in_dtype("float16") if make.dtype is float32 else make
    key, value = cached.within((*batch, 1, 5, width), -2, 2), cached((*batch, 1, 5, 3))
    mask = make.given([0.5, -math.inf, 0, -math.inf, -math.inf])
    yield call(query, key, value, mask, scale=-scale, fill=-1.0, heads_first=True)
    if make._layout != "broadcast":  # In that, the mask would repeat its first element.
        key, value = map(make._with_unused_rows, (key, value))
        yield call(query, key, value, mask, None, 3, scale, zero_rows="nan", heads_first=True)
    if queries > SAMPLED_KEYS > keys:
        query, shared = make.within((*batch, 9, 4, width), -2, 2), (*batch, SAMPLED_KEYS, 2, width)
        yield call(query, make.within(shared, -2, 2), make(shared), None, 3, 125, scale)


def _spread(query: Tensor, key: Tensor, value: Tensor, heads_first: bool) -> list[Tensor]:
    """Return them in at least float32, with the heads first, and a head of each for each query."""
    query, *cached = (
        at_least_float32(x if heads_first else x.transpose(-3, -2)) for x in (query, key, value)
    )
    shared = key.shape[-3 if heads_first else -2]
    group = query.shape[-3] // shared if is_open(shared) or shared else 1
    return [query, *(repeat(x.astype(query.dtype, copy=False), group, axis=-3) for x in cached)]


def _weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    first_key: Tensor | None,
    last_key: Tensor | None,
    *,
    scale: float,
    softcap: float,
    fill: float,
    zero_rows: str,
) -> tuple[Tensor, Tensor]:
    """Return them with the pairs that are hidden."""
    positions = arange(key.shape[-2])[None]
    is_hidden = positions < (0 if first_key is None else first_key)
    if last_key is not None:
        is_hidden = is_hidden | (positions > last_key)
    if mask is not None and fill == -math.inf:
        is_hidden = is_hidden | (mask == -math.inf)
    # The gradient of a product knows no mask, so what is not finite goes around it.
    products = query.detach() @ key.detach().mT
    scores = products.isfinite().where(finite_part(query) @ finite_part(key).mT, products) * scale
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    if mask is not None:
        scores = (mask == -math.inf).where(fill, scores + mask)
    scores = is_hidden.where(-math.inf, scores)
    if zero_rows == "none":
        return basic.softmax(scores), is_hidden
    is_zero = (scores == -math.inf).all(-1, keepdims=True)
    if zero_rows == "nan":
        is_zero = is_zero | ~(scores < math.inf).all(-1, keepdims=True)
    return is_zero.where(0, basic.softmax(is_zero.where(0, scores))), is_hidden | is_zero


def _attention(
    query: Tensor, key: Tensor, value: Tensor, *masks: Any, heads_first: bool, **settings: Any
) -> Tensor:
    wide, key, value = _spread(query, key, value, heads_first)
    weights, is_hidden = _weights(wide, key, *masks, **settings)
    result = shown_product(weights, value, is_hidden)
    return (result if heads_first else result.transpose(-3, -2)).astype(query.dtype)


def _size(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    first_key: Tensor | None,
    last_key: Tensor | None,
    scale: float,
    softcap: float,
    fill: float,
    zero_rows: str,
    heads_first: bool,
) -> Tensor:
    query, key, value = _spread(query, key, value, heads_first)
    settings: Any = {"scale": scale, "softcap": softcap, "fill": fill, "zero_rows": zero_rows}
    weights, _ = _weights(query, key, mask, first_key, last_key, **settings)
    size = attended_size(weights, query, key, value, scale)
    return size if heads_first else size.transpose(-3, -2)


@op(
    rules.FLOAT._replace(check=_check_dtypes),
    _shape,
    _samples,
    decomposition=_attention,
    fused=True,
    method=False,
    accuracy=accuracy.summed_beside(_size),
)
def fused_grouped_attention(
    query: Tensor,
    key: _Cached,
    value: _Cached,
    mask: Tensor | None = None,
    first_key: Indices | None = None,
    last_key: Indices | None = None,
    scale: float = 1.0,
    softcap: float = 0.0,
    fill: float = -math.inf,
    zero_rows: Literal["none", "hidden", "nan"] = "none",
    heads_first: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value` for each head of `query`.

    The three and the result are `(..., tokens, heads, width)`, or with `heads_first`
    `(..., heads, tokens, width)`. Each head of `key` and `value` serves as many neighbouring heads
    of `query`. They have the dtype that it and `mask` promote to, or half precision if that is
    float32.

    A query sees the keys from `first_key` to `last_key`, both included, which broadcast to
    `(..., heads, queries, 1)` and may be any integers. `mask` broadcasts to
    `(..., heads, queries, keys)`, and where it is minus infinity, the score is `fill`. A key that
    is hidden in either way, by a score of minus infinity, has no effect even if it or its value is
    not finite. A `softcap` above 0 turns scores into `tanh(score / softcap) * softcap` before the
    mask is added.

    A query whose softmax is NaN gives NaN. It gives zeros instead if `zero_rows` is "nan", or if
    that is "hidden" and all its scores are minus infinity.

    >>> query, value = ol.zeros([2, 2, 1]), ol.asarray([[[2.0]], [[4.0]], [[float("nan")]]])
    >>> fused_grouped_attention(query, value, value, last_key=ol.asarray([[0], [1]])).tolist()
    [[[2.0], [2.0]], [[3.0], [3.0]]]
    """
