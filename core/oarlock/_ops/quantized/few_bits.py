"""Weights of a few bits each, with a scale for each group of them along a row."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeAlias

from oarlock._base.dtypes import DType, DTypeLike, bfloat16, float16, float32, float64, uint8
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import is_open, may_equal, require_shape, shown
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.elementwise.conversion import astype, at_least_float32
from oarlock._ops.fused.blocks import checked_product
from oarlock._ops.fused.products import (
    FloatWeight,
    epilogue_samples,
    sample_columns,
    side_by_side,
    total_length,
)
from oarlock._ops.indexing.gathering import concat

Codes: TypeAlias = Annotated[Tensor, OwnDType(uint8)]
GROUP_MULTIPLE = 8


def unpacked(x: Tensor, bits: int, dtype: DType) -> Tensor:
    """Return the codes in the bytes along the last axis. A byte's low bits come first.

    It computes in floats, so that all a device must do with bytes is convert them.
    """
    if bits == 8:
        return astype(x, dtype, copy=False)
    rest, codes = astype(x, float32)[..., None], []
    for _ in range(8 // bits - 1):
        higher = (rest * 2.0**-bits).floor()
        codes.append(rest - higher * 2**bits)
        rest = higher
    return astype(concat([*codes, rest], -1).flatten(-2), dtype, copy=False)


def _group_size(caller: str, codes: Shape, bits: int) -> int:
    if bits not in (2, 4, 8):
        raise ValueError(f"{caller}: bits must be 2, 4 or 8, got {bits}")
    if len(codes) < 2:
        raise ValueError(f"{caller}: codes must have shape (..., groups, bytes), got {codes}")
    if is_open(codes[-1]):
        return UNKNOWN
    if not (size := codes[-1] * 8 // bits) or size % GROUP_MULTIPLE:
        raise ValueError(f"{caller}: a group must have a multiple of 8 codes, got {size}")
    return size


def _weights_shape(
    codes: Shape, scales: Shape, zero_points: Shape | None, *, bits: int, dtype: object
) -> Shape:
    size = _group_size("dequantize_groups", codes, bits)
    for name, shape in (("scales", scales), ("zero_points", zero_points)):
        require_shape("dequantize_groups", name, shape, codes[:-1])
    return (*codes[:-2], UNKNOWN if is_open(size) or is_open(codes[-2]) else codes[-2] * size)


def _stored(
    make: Inputs, rows: Shape, depth: int, bits: int, size: int, index: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return codes, scales and zero points. `index` chooses among the forms of the last two."""
    groups, as_bytes = (*rows, -(-depth // size)), make.in_dtype(uint8)
    scales = make.in_dtype([bfloat16, float32, float16, float64][index % 4])
    return (
        as_bytes.within((*groups, size * bits // 8), 0, 255),
        scales.within(groups, -(2.0**-bits), 2 * 2.0**-bits),
        as_bytes.within(groups, 0, 2**bits - 1) if index % 3 == 2 else None,
    )


_FORMATS = [(4, 32), (8, 32), (4, 24), (8, 512), (2, 64), (8, 8)]  # Bits, and a group's size.


def _weights_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) >= 2 and shape[-1] > 0 and shape[-1] % 4 == 0:  # The codes can have this shape.
        stored = _stored(make, shape[:-2], 2 * shape[-2] * shape[-1], 4, 2 * shape[-1], 0)
        yield call(*stored, bits=4, dtype=make.dtype)
    for index, (bits, size) in enumerate(_FORMATS if shape else []):
        stored = _stored(make, shape[:-1], shape[-1], bits, size, index)
        yield call(*stored, bits=bits, dtype=make.dtype)


def _weights(
    codes: Tensor, scales: Tensor, zero_points: Tensor | None, *, bits: int, dtype: Any
) -> Tensor:
    wide = float64 if dtype is float64 else float32
    zero = 2 ** (bits - 1) if zero_points is None else astype(zero_points, wide)[..., None]
    steps = unpacked(codes, bits, wide) - zero
    return astype((steps * astype(scales, wide, copy=False)[..., None]).flatten(-2), dtype)


@op(
    rules.FLOAT,
    _weights_shape,
    _weights_samples,
    decomposition=_weights,
    fused=True,
    method=False,
    accuracy=accuracy.rounded_beside(lambda: 0.0),
)
def dequantize_groups(
    codes: Codes,
    scales: FloatWeight,
    zero_points: Codes | None = None,
    *,
    bits: int,
    dtype: DTypeLike = float32,
) -> Tensor:
    """Return `(code - zero_point) * scale`, with the groups of each row side by side.

    `codes` has shape `(..., groups, bytes)`, and a byte's low bits come first. `scales` and
    `zero_points` have an entry for each group. A zero point is `2 ** (bits - 1)` by default.

    >>> codes = ol.asarray([[0x98, 0x0F, 0x88, 0x88]], "uint8")
    >>> dequantize_groups(codes, ol.asarray([0.5]), bits=4).tolist()
    [0.0, 0.5, 3.5, -4.0, 0.0, 0.0, 0.0, 0.0]
    """


def _linear_shape(
    x: Shape,
    codes: Sequence[Shape],
    scales: Shape,
    zero_points: Shape | None,
    bias: Shape | None,
    residual: Shape | None,
    *,
    bits: int,
    activation: int,
    rounds_x: bool,
) -> Shape:
    caller, first = "quantized_linear", codes[0]
    size = _group_size(caller, first, bits)
    if not all(len(item) == 3 and may_equal(item[1:], first[1:]) for item in codes):
        got = " and ".join(str(shown(item)) for item in codes)
        raise ValueError(f"{caller}: codes must have shapes (rows, groups, bytes), got {got}")
    if not x or not (is_open(x[-1]) or is_open(size) or may_equal([-(-x[-1] // size)], first[1:2])):
        raise ValueError(
            f"{caller}: a row of x must end in the last of {first[1]} groups of {size}, "
            f"got shape {shown(x)}"
        )
    columns = total_length(item[0] for item in codes)
    for name, shape in (("scales", scales), ("zero_points", zero_points)):
        require_shape(caller, name, shape, (columns, first[1]))
    return checked_product(caller, (*x[:-1], columns), bias, residual, activation)


def _linear_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    for index, (bits, size) in enumerate(_FORMATS):
        if size > 32 and shape[-1] < 8:  # It would be nearly all padding.
            continue
        columns = sample_columns(shape) + index % 3
        codes, *others = _stored(make, (columns,), shape[-1], bits, size, index)
        parts = [codes[:1], codes[1:-2], codes[-2:]] if index % 3 == 1 else [codes]
        x = make(shape, -2, 2) if index == 2 else make.within(shape, -2, 2)
        given = epilogue_samples(make, (*shape[:-1], columns))[index % 4]
        yield call(x, parts, *others, **given, bits=bits, rounds_x=True)
        if index < 3:
            yield call(x, parts, *others, **given, bits=bits)


def _matrix(
    x: Tensor, codes: Sequence[Tensor], scales: Tensor, zero_points: Tensor | None, bits: int
) -> Tensor:
    joined = codes[0] if len(codes) == 1 else concat(codes)
    dtype = float64 if x.dtype is float64 else float32
    return dequantize_groups(joined, scales, zero_points, bits=bits, dtype=dtype)[:, : x.shape[-1]]


def _linear(
    x: Tensor,
    codes: Sequence[Tensor],
    scales: Tensor,
    zero_points: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    bits: int,
    activation: int,
    rounds_x: bool,
) -> Tensor:
    weight = _matrix(x, codes, scales, zero_points, bits).mT
    return side_by_side(x, [weight], bias, residual, activation=activation)


def _linear_size(
    x: Tensor,
    codes: Sequence[Tensor],
    scales: Tensor,
    zero_points: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    bits: int,
    rounds_x: bool,
) -> Tensor:
    x = x.isfinite().where(at_least_float32(x).abs(), 0)
    if rounds_x and x.shape[-1]:  # Half a step is 2**7 epsilons of the largest, and 16 are allowed.
        x = x + 8 * x.max(-1, keepdims=True)
    size = x @ _matrix(x, codes, scales, zero_points, bits).abs().mT
    return sum((item.abs() for item in (bias, residual) if item is not None), size)


@op(
    rules.FLOAT,
    _linear_shape,
    _linear_samples,
    decomposition=_linear,
    fused=True,
    method=False,
    accuracy=accuracy.summed_beside(_linear_size),
)
def quantized_linear(
    x: Tensor,
    codes: Annotated[Sequence[Tensor], OwnDType(uint8)],
    scales: FloatWeight,
    zero_points: Codes | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    bits: int,
    activation: int = 0,
    rounds_x: bool = False,
) -> Tensor:
    """Return `fused_linear` of `x` and a weight that has a row of codes for each result column.

    The weight is `dequantize_groups(concat(codes), scales, zero_points)`, transposed, less any
    padding in its last group. With `rounds_x`, a kernel may multiply in integers: it may move each
    element of a row of `x` by `2 ** -16` of that row's largest.

    >>> codes = ol.asarray([[[0x98, 0x0F, 0x88, 0x88]]], "uint8")
    >>> quantized_linear(ol.asarray([5.0, 4, 2]), [codes], ol.asarray([[0.5]]), bits=4).tolist()
    [9.0]
    """
