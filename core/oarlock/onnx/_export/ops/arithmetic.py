"""Arithmetic and rounding."""

from functools import partial

from oarlock._base import dtypes
from oarlock.onnx._export.bodies import loop
from oarlock.onnx._export.ops.logic import is_finite, signbit
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import Wire, constant, op, where

_MOST_FACTORS = 64  # In a power that is written as products.

rule("clone positive conj real", "moves")(lambda x: x)
rule("subtract", "operator")(partial(op, "Sub"))
rule("divide", "operator")(partial(op, "Div"))
rule("negative", "operator")(partial(op, "Neg"))
rule("reciprocal", "operator")(partial(op, "Reciprocal"))
rule("square", "operator")(lambda x: x * x)


@rule("add", "operator")
def _add(x: Wire, y: Wire) -> Wire:
    return x | y if x.dtype is dtypes.bool_ else x + y


@rule("multiply", "operator")
def _multiply(x: Wire, y: Wire) -> Wire:
    return x & y if x.dtype is dtypes.bool_ else x * y


@rule("abs", "operator")
def _abs(x: Wire) -> Wire:
    return x if x.dtype.kind in ("bool", "uint") else abs(x)


@rule("sign", "operator")
def _sign(x: Wire) -> Wire:
    if x.dtype.kind == "float":
        return where(op("IsNaN", x), x, op("Sign", x))
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


rule("maximum", "operator")(partial(op, "Max"))
rule("minimum", "operator")(partial(op, "Min"))


@rule("clip", "operator")
def _clip(x: Wire, low: Wire | None, high: Wire | None) -> Wire:
    bounds = [item.known for item in (low, high) if item is not None]
    are_numbers = all(item is not None and not item.ndim and item == item for item in bounds)
    if x.dtype.kind == "float" and len(bounds) == 2 and are_numbers:
        return op("Clip", x, low, high)
    x = x if low is None else op("Max", x, low)
    return x if high is None else op("Min", x, high)


def _rounded(operator: str, x: Wire) -> Wire:
    return op(operator, x) if x.dtype.kind == "float" else x


for _operator in "Floor", "Ceil", "Round":
    rule(_operator.lower(), "operator")(partial(_rounded, _operator))


@rule("trunc", "operator")
def _trunc(x: Wire) -> Wire:
    return where(x > 0, op("Floor", x), op("Ceil", x)) if x.dtype.kind == "float" else x


@rule("copysign")
def copysign(x: Wire, y: Wire) -> Wire:
    return abs(x) * where(signbit(y), constant(-1, x.dtype), 1)


def _is_opposed(rest: Wire, y: Wire) -> Wire:
    """Whether a truncated division's remainder lacks the divisor's sign."""
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def _never_trapping(y: Wire) -> Wire:
    """Return a divisor with 1 for -1, by which the least integer cannot be divided."""
    is_safe = y.dtype.kind == "uint" or (y.known is not None and (y.known != -1).all())
    return y if is_safe else where(y.equals(-1), 1, y)


def _as_divisor(x: Wire, y: Wire) -> Wire:
    """Runtimes refuse a zero even where there is nothing to divide, so it is spread over `x`."""
    is_nonzero = y.known is not None and y.known.all()
    is_filled = x.shape is not None and all(type(n) is int and n for n in x.shape)
    return y if is_nonzero or is_filled else y + x * 0


@rule("remainder")
def _remainder(x: Wire, y: Wire) -> Wire:
    if x.dtype.kind != "float":
        return x % _never_trapping(_as_divisor(x, y))
    rest = op("Mod", x, y, fmod=1)
    return where(_is_opposed(rest, y), rest + y, rest)


@rule("floor_divide")
def _floor_divide(x: Wire, y: Wire) -> Wire:
    y = y if x.dtype.kind == "float" else _as_divisor(x, y)
    if x.dtype.kind == "uint":
        return x / y
    if x.dtype.kind == "int":
        divisor = _never_trapping(y)
        quotient = x / divisor
        quotient = quotient - _is_opposed(x - quotient * divisor, divisor).to(x.dtype)
        return quotient if divisor is y else where(y.equals(-1), -x, quotient)
    rest = op("Mod", x, y, fmod=1)
    quotient = op("Round", (x - rest) / y) - _is_opposed(rest, y).to(x.dtype)
    return where(is_finite(y) & is_finite(quotient), quotient, op("Floor", x / y))


@rule("pow", "operator")
def _pow(x: Wire, y: Wire) -> Wire:
    """Pow takes integers through float64, so they are multiplied out here."""
    if x.dtype.kind == "float":
        return op("Pow", x, y)
    if y.known is not None and not y.known.ndim and 0 < y.known <= _MOST_FACTORS:
        result = x
        for bit in f"{int(y.known):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def advance(_: Wire, state: list[Wire]) -> tuple[None, list[Wire]]:
        result, base, exponent = state
        return None, [
            where((exponent % 2).equals(0), result, result * base),
            base * base,
            exponent / 2,
        ]

    rank, ones = max(x.ndim, y.ndim), (x + y) * 0 + 1
    return loop(advance, [ones.ranked(rank), x, y], 8 * x.dtype.itemsize)[0]
