"""Elementwise arithmetic. Integers wrap on overflow."""

from collections.abc import Iterable

from oarlock._base.places import HOST
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import alias, op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.gradients import NO_GRADIENT, passed_on
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import Inputs, Raises, Sample, Shape, binary, call, unary
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros, zeros_like
from oarlock._ops.elementwise.conversion import clone

__all__ = [
    "abs",
    "add",
    "ceil",
    "clip",
    "copysign",
    "divide",
    "floor",
    "floor_divide",
    "floor_mod",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "nextafter",
    "positive",
    "pow",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "square",
    "subtract",
    "trunc",
]


@op(rules.ANY, "elementwise", binary(), operator="add", gradient={"x": passed_on, "y": passed_on})
def add(x: Operand, y: Operand, /) -> Tensor:
    """Return `x + y`."""


@op(
    rules.NUMERIC,
    "elementwise",
    binary(),
    operator="sub",
    gradient={"x": passed_on, "y": lambda grad: -grad},
)
def subtract(x: Operand, y: Operand, /) -> Tensor:
    """Return `x - y`."""


@op(
    rules.ANY,
    "elementwise",
    binary(),
    operator="mul",
    gradient={"x": lambda grad, y: grad * y, "y": lambda grad, x: grad * x},
)
def multiply(x: Operand, y: Operand, /) -> Tensor:
    """Return `x * y`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    binary(),
    operator="truediv",
    gradient={"x": lambda grad, y: grad / y, "y": lambda grad, out, y: -grad * out / y},
)
def divide(x: Operand, y: Operand, /) -> Tensor:
    """Return `x / y`. Integers give float32."""


def _zero_divisors(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if make.dtype.kind in ("int", "uint"):
        yield from (call(make(shape), y) for y in (*make.ones_but_for(shape, 0), 0))


_DIVISION_BY_ZERO = Raises(ZeroDivisionError, _zero_divisors)


@op(
    rules.REAL,
    "elementwise",
    binary(Inputs.divisor),
    operator="floordiv",
    gradient=NO_GRADIENT,
    accuracy=accuracy.ROUNDED,
    raises=_DIVISION_BY_ZERO,
)
def floor_divide(x: Operand, y: Operand, /) -> Tensor:
    """Return `x / y` rounded down. An integer zero divisor raises ZeroDivisionError.

    Where either is infinite this is `floor(x / y)`, as in the standard and unlike Python.
    """


@op(
    rules.REAL,
    "elementwise",
    binary(Inputs.divisor),
    operator="mod",
    gradient={"x": passed_on, "y": lambda grad, x, y: -grad * (x // y)},
    raises=_DIVISION_BY_ZERO,
)
def remainder(x: Operand, y: Operand, /) -> Tensor:
    """Return `x % y`, with the sign of `y`. An integer zero divisor raises ZeroDivisionError."""


def _exponents(make: Inputs, shape: Shape) -> Tensor:
    return make.within(shape, 0, 70) if make.dtype.kind in ("int", "uint") else make(shape)


def _pow_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    yield call(make(shape, 0, 4), _exponents(make, shape))
    yield from binary(_exponents)(make, shape)
    yield call(make(shape), 2)


def _negative_powers(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if make.dtype.kind == "int":
        yield from (call(make(shape), y) for y in (*make.ones_but_for(shape, -1), -1))


def _pow_size(out: Tensor, x: Operand, y: Operand) -> Tensor | float:
    """A complex power is `exp(y * log(x))`, which magnifies the rounding of that product."""
    if out.dtype.kind != "complex":
        return 0
    return out * y * (zeros_like(out) + x).log()


def _base_gradient(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    y = y.isinf().where(0, y)  # Such a power is a step.
    exponent = (y == 0).where(0, y - 1)  # Not 0 * inf at 0 ** 0.
    is_negative = (y.real() if y.dtype.kind == "complex" else y) < 0
    if y.place is HOST and not is_negative.any():
        return grad * y * x**exponent
    # One more negative power may leave the range that `grad` would bring it back to.
    return grad * y * x ** is_negative.where(y, exponent) / is_negative.where(x, 1)


def _exponent_gradient(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    is_flat = (out == 0) | ((x == 0) & (out == 1))
    return grad * out * is_flat.where(1, x).log()


@op(
    rules.NUMERIC,
    "elementwise",
    _pow_samples,
    operator="pow",
    gradient={"x": _base_gradient, "y": _exponent_gradient},
    accuracy=accuracy.ROUNDED._replace(size=_pow_size),
    raises=Raises(ValueError, _negative_powers),
)
def pow(x: Operand, y: Operand, /) -> Tensor:
    """Return `x ** y`. An integer to a negative power raises ValueError."""


def _winners_share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return loses.where(0, ties.where(grad / 2, grad))


@op(
    rules.ORDERED,
    "elementwise",
    binary(),
    gradient={
        "x": lambda grad, x, y: _winners_share(grad, x < y, x == y),
        "y": lambda grad, x, y: _winners_share(grad, y < x, x == y),
    },
    accuracy=accuracy.SELECTED,
)
def maximum(x: Operand, y: Operand, /) -> Tensor:
    """Return the larger of `x` and `y`, or NaN if either is."""


@op(
    rules.ORDERED,
    "elementwise",
    binary(),
    gradient={
        "x": lambda grad, x, y: _winners_share(grad, x > y, x == y),
        "y": lambda grad, x, y: _winners_share(grad, y > x, x == y),
    },
    accuracy=accuracy.SELECTED,
)
def minimum(x: Operand, y: Operand, /) -> Tensor:
    """Return the smaller of `x` and `y`, or NaN if either is."""


@op(rules.NUMERIC, "elementwise", unary(), operator="neg", gradient=lambda grad: -grad)
def negative(x: Tensor, /) -> Tensor:
    """Return `-x`."""


@op(rules.NUMERIC, "elementwise", unary(), operator="pos", decomposition=clone, gradient=passed_on)
def positive(x: Tensor, /) -> Tensor:
    """Return `+x`, a copy."""


@op(
    rules.ANY.giving(Result.REAL),
    "elementwise",
    unary(),
    operator="abs",
    gradient=lambda grad, x: grad * x.sign(),
    complex_gradient="direct",
)
def abs(x: Tensor, /) -> Tensor:
    """Return the magnitude of `x`."""


def _flat(grad: Tensor) -> Tensor:
    return zeros((), grad.dtype)


def _sign_gradient(grad: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind != "complex":
        return _flat(grad)
    turned = 1j * sign(x)  # Only a step around the origin changes the result.
    return turned * (grad * turned.conj()).real() / (x == 0).where(1, abs(x))


@op(
    rules.NUMERIC,
    "elementwise",
    unary(),
    gradient=_sign_gradient,
    complex_gradient="direct",
    accuracy=accuracy.SELECTED,
)
def sign(x: Tensor, /) -> Tensor:
    """Return `x / abs(x)`, or 0 where `x` is 0."""


@op(
    rules.NUMERIC,
    "elementwise",
    unary(),
    decomposition=lambda x: x * x,
    gradient=lambda grad, x: 2 * grad * x,
)
def square(x: Tensor, /) -> Tensor:
    """Return `x * x`."""


@op(
    rules.AS_INEXACT,
    "elementwise",
    unary(),
    decomposition=lambda x: 1 / x,
    gradient=lambda grad, out: -grad * out * out,
)
def reciprocal(x: Tensor, /) -> Tensor:
    """Return `1 / x`."""


@op(rules.REAL, "elementwise", unary(), gradient=_flat)
def floor(x: Tensor, /) -> Tensor:
    """Return `x` rounded down."""


@op(rules.REAL, "elementwise", unary(), gradient=_flat)
def ceil(x: Tensor, /) -> Tensor:
    """Return `x` rounded up."""


@op(rules.REAL, "elementwise", unary(), gradient=_flat)
def trunc(x: Tensor, /) -> Tensor:
    """Return `x` rounded towards zero."""


@op(rules.NUMERIC, "elementwise", unary(), gradient=_flat)
def round(x: Tensor, /) -> Tensor:
    """Return `x` rounded to the nearest integer, with ties to even."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    binary(),
    gradient={"x": lambda grad, out, x: grad * x.sign() * out.sign(), "y": _flat},
    accuracy=accuracy.EXACT,
)
def copysign(x: Operand, y: Operand, /) -> Tensor:
    """Return the magnitude of `x` with the sign of `y`."""


@op(
    rules.AS_FLOAT,
    "elementwise",
    binary(),
    gradient={"x": passed_on, "y": _flat},
    accuracy=accuracy.EXACT,
)
def nextafter(x: Operand, y: Operand, /) -> Tensor:
    """Return the value of the dtype that follows `x` towards `y`, or `y` if they are equal."""


def _clip_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    x = make(shape)
    yield call(x, 1, 3)
    yield call(x, make(shape), make(shape[-1:]))
    yield call(x, min=make(()))
    yield call(x, max=make(shape))
    yield call(x)


def _clip(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _lower_bound_gradient(grad: Tensor, x: Tensor, min: Tensor, max: Tensor | None) -> Tensor:
    return (x < min if max is None else (x < min) & (min < max)).where(grad, 0)


@op(
    rules.REAL,
    "elementwise",
    _clip_samples,
    decomposition=_clip,
    gradient={
        "x": lambda grad, out, x: (out == x).where(grad, 0),
        "min": _lower_bound_gradient,
        "max": lambda grad, out, x, max: ((out != x) & (out == max)).where(grad, 0),
    },
    accuracy=accuracy.SELECTED,
)
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Return `x` held between `min` and `max`, or NaN if any of them is. None is no bound."""


mod = alias("mod", remainder)
floor_mod = alias("floor_mod", remainder)
