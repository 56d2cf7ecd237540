"""Products of 8-bit integers, whose sums are exact, and rounding a tensor to such integers."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple, TypeAlias

from oarlock._base.dtypes import DType, float32, int8, int32, integer_range, uint8
from oarlock._base.modes import in_given_precision
from oarlock._declare import accuracy
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import DTypeRule, Result
from oarlock._declare.gradients import NO_GRADIENT
from oarlock._declare.parameters import OwnDType
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import is_open, require_shape, shown
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import astype
from oarlock._ops.fused.blocks import checked_product, finished, require_matrix
from oarlock._ops.fused.products import epilogue_samples, sample_columns

Bytes: TypeAlias = Annotated[Tensor, OwnDType(uint8, int8)]
_EXACT_TERMS = 256  # Each is at most 255**2, and float32 holds every integer to 2**24.
_SINGLE = DTypeRule((float32,), "float32")


def centred(x: Tensor, zero_point: Tensor | None, dtype: DType = float32) -> Tensor:
    if zero_point is None:
        return astype(x, dtype, copy=False)
    if x.dtype.itemsize > 2:
        return astype(x - zero_point, dtype, copy=False)
    return astype(x, dtype, copy=False) - astype(zero_point, dtype, copy=False)


def integer_product(
    x: Tensor, weight: Tensor, zero_point: Tensor | None, weight_zero_point: Tensor | None
) -> Tensor:
    """Backends multiply floats several times as fast as int32, so it sums short float products."""
    is_short = x.dtype.itemsize == weight.dtype.itemsize == 1 and weight.ndim > 1
    depth = x.shape[-1]
    is_short = is_short and not is_open(depth) and not is_open(weight.shape[-2])
    dtype = float32 if is_short and depth == weight.shape[-2] > 0 else int32
    left, right = centred(x, zero_point, dtype), centred(weight, weight_zero_point, dtype)
    if dtype is int32:
        return left @ right
    parts = (slice(start, start + _EXACT_TERMS) for start in range(0, depth, _EXACT_TERMS))
    with in_given_precision():
        sums = [astype(left[..., part] @ right[..., part, :], int32) for part in parts]
    return sum(sums[1:], sums[0])


def _product_shape(
    x: Shape,
    weight: Shape,
    zero_point: Shape | None,
    weight_zero_point: Shape | None,
    caller: str = "integer_linear",
) -> Shape:
    require_matrix(caller, "weight", x, weight)
    require_shape(caller, "zero_point", zero_point, ())
    require_shape(caller, "weight_zero_point", weight_zero_point or None, weight[1:])
    return (*x[:-1], weight[1])


def _check_zero_points(
    x: DType,
    weight: DType,
    zero_point: DType | None,
    weight_zero_point: DType | None,
    *others: object,
    **attributes: object,
) -> None:
    for codes, zero in ((x, zero_point), (weight, weight_zero_point)):
        if zero not in (None, codes):
            raise TypeError(f"a zero point of {codes.name} codes must have that dtype, got {zero}")


def _operands(make: Inputs, shape: Shape) -> Iterable[tuple[Tensor | None, ...]]:
    def whole(dtype: DType, shape: Shape) -> Tensor:
        return make.in_dtype(dtype)(shape, integer_range(dtype)[0], integer_range(dtype)[-1])

    if shape:
        x, signed, depth = whole(uint8, shape), whole(int8, shape), shape[-1]
        n = sample_columns(shape)
        # Some processors multiply weights of seven bits sooner.
        narrow = make.in_dtype(int8).within((depth, n), -64, 64)
        yield x, narrow, whole(uint8, ()), whole(int8, ())
        yield x, whole(int8, (n, depth)).T, None, whole(int8, (n,))
        yield signed, whole(uint8, (depth, n)), whole(int8, ()), whole(uint8, ())
        yield signed, whole(int8, (depth, n)), None, None


@op(
    DTypeRule((int32,), "int32", default=int32, check=_check_zero_points),
    _product_shape,
    lambda make, shape: (call(*operands) for operands in _operands(make, shape)),
    decomposition=integer_product,
    fused=True,
    method=False,
    gradient=NO_GRADIENT,
)
def integer_linear(
    x: Bytes,
    weight: Bytes,
    zero_point: Bytes | None = None,
    weight_zero_point: Bytes | None = None,
) -> Tensor:
    """Return `(x - zero_point) @ (weight - weight_zero_point)`, computed in int32.

    `zero_point` is 0-D. `weight_zero_point` is too, or has an entry for each column.

    >>> x, weight = ol.asarray([255, 7], "uint8"), ol.asarray([[-128], [2]], "int8")
    >>> integer_linear(x, weight, ol.asarray(5, "uint8")).tolist()
    [-31996]
    """


def _scaled_shape(
    x: Shape,
    weight: Shape,
    zero_point: Shape | None,
    weight_zero_point: Shape | None,
    scale: Shape,
    bias: Shape | None,
    residual: Shape | None,
    *,
    activation: int,
) -> Shape:
    caller = "fused_integer_linear"
    result = _product_shape(x, weight, zero_point, weight_zero_point, caller)
    require_shape(caller, "scale", scale or None, result[-1:])
    return checked_product(caller, result, bias, residual, activation)


def _scaled_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    epilogues = epilogue_samples(make, (*shape[:-1], sample_columns(shape)))
    for index, operands in enumerate(_operands(make, shape)):
        scale = make.within([(sample_columns(shape),), ()][index % 2], 1e-5, 1e-4)
        yield call(*operands, scale, **epilogues[index])


def _scaled(
    x: Tensor,
    weight: Tensor,
    zero_point: Tensor | None,
    weight_zero_point: Tensor | None,
    scale: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: int,
) -> Tensor:
    product = astype(integer_linear(x, weight, zero_point, weight_zero_point), scale.dtype) * scale
    return finished(product if bias is None else product + bias, residual, activation)


@op(
    _SINGLE._replace(check=_check_zero_points),
    _scaled_shape,
    _scaled_samples,
    decomposition=_scaled,
    fused=True,
    method=False,
    accuracy=accuracy.rounded_beside(
        lambda bias, residual: sum((x.abs() for x in (bias, residual) if x is not None), 1.0)
    ),
)
def fused_integer_linear(
    x: Bytes,
    weight: Bytes,
    zero_point: Bytes | None,
    weight_zero_point: Bytes | None,
    scale: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: int = 0,
) -> Tensor:
    """Return `activation(integer_linear(...) * scale + bias) + residual`, as `fused_linear` does.

    `scale` is 0-D, or has an entry for each column.

    >>> x, weight = ol.asarray([3, 7], "uint8"), ol.asarray([[-1], [2]], "int8")
    >>> fused_integer_linear(x, weight, None, None, ol.asarray(0.5), ol.asarray([1.0])).tolist()
    [6.5]
    """


class Quantized(NamedTuple):
    codes: Tensor
    scale: Tensor
    zero_point: Tensor


def _range_shapes(x: Shape) -> list[Shape]:
    if 0 in x:
        raise ValueError(f"dynamic_quantize: x must not be empty, got shape {shown(x)}")
    return [x, (), ()]


def _range_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if 0 not in shape:
        yield call(make.within(shape, -1, 4))
        yield call(make.within(shape, 1, 2))
        yield call(make.within(shape, 0, 0))


def _in_range(x: Tensor) -> Quantized:
    low, high = x.min().minimum(0), x.max().maximum(0)
    scale = (high == low).where(1, (high - low) / 255)
    zero_point = (-low / scale).round().clip(0, 255)
    codes = ((x / scale).round() + zero_point).clip(0, 255)
    return Quantized(astype(codes, uint8), scale, astype(zero_point, uint8))


@op(
    _SINGLE._replace(listed={float32: uint8}).giving(Result.LISTED, Result.SAME, Result.LISTED),
    _range_shapes,
    _range_samples,
    decomposition=_in_range,
    fused=True,
    method=False,
    gradient=(NO_GRADIENT,) * 3,
)
def dynamic_quantize(x: Tensor) -> Quantized:
    """Return uint8 codes whose 255 steps span the elements of `x` and 0, their size and their zero.

    `x` must be finite for them to mean anything.

    >>> codes, scale, zero_point = dynamic_quantize(ol.asarray([-10.0, 0.9, 5, 500]))
    >>> codes.tolist(), scale.item(), zero_point.item()
    ([0, 5, 7, 255], 2.0, 5)
    """
