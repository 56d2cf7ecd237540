"""Complex numbers, as pairs of real tensors, and the Fourier transforms."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock._base.dtypes import DType, bool_, float64
from oarlock._ops.shape.lengths import replaced
from oarlock.onnx._export.ops.maths import exp, hypot
from oarlock.onnx._export.rules import COMPLEX_RULES, RULES, rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    as_dims,
    joined,
    length_of,
    op,
    positions,
    scalar,
    swapped,
    unsqueezed,
    where,
)

_LONGEST_PRODUCT = 1024


def _product(multiply: Callable[[Wire, Wire], Wire], x: Wire, y: Wire) -> Wire:
    (a, b), (c, d) = x.halves, y.halves
    return joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _conj(x: Wire) -> Wire:
    real, imag = x.halves
    return joined(real, -imag)


def _divide(x: Wire, y: Wire) -> Wire:
    """The divisor is scaled first, so that its square cannot overflow."""
    size = hypot(*y.halves)
    turn = _conj(joined(*(half / size for half in y.halves)))
    return joined(*(half / size for half in _product(Wire.__mul__, x, turn).halves))


def _exp(x: Wire) -> Wire:
    real, imag = x.halves
    return joined(exp(real) * op("Cos", imag), exp(real) * op("Sin", imag))


def _astype(x: Wire, *, dtype: DType) -> Wire:
    if dtype is bool_:
        real, imag = x.halves
        return real.to(bool_) | imag.to(bool_)
    return x.to(dtype)


def _equal(x: Wire, y: Wire) -> Wire:
    return Wire.__and__(*map(Wire.equals, x.halves, y.halves))


def _as_for_reals(name: str, *operands: Any, **attributes: Any) -> Any:
    return RULES[name].write(*operands, **attributes)


def _by_halves(name: str, x: Wire, **attributes: Any) -> Wire:
    return joined(*(RULES[name].write(half, **attributes) for half in x.halves))


def _resized(x: Wire, n: Number, axis: int) -> Wire:
    """Cut a signal, or pad it with zeros."""
    if n == x.dims[axis]:
        return x
    missing = op("Max", scalar(n - length_of(x, axis)), 0)
    return op("Pad", op("Slice", x, [0], [n], [axis]), [0, missing], None, [axis])


def _by_operator(halves: list[Wire], n: Number, axis: int, is_onesided: bool) -> list[Wire]:
    if len(halves) == 1:  # OpenVINO gives a real signal's spectrum an axis too many.
        halves = [*halves, op("Expand", scalar(0, halves[0].dtype), op("Shape", halves[0]))]
    signal = op("Concat", *(unsqueezed(half, [-1]) for half in halves), axis=-1)
    spectrum = op("DFT", signal, None, scalar(axis))
    spectrum = op("Slice", spectrum, [0], [n // 2 + 1], [axis]) if is_onesided else spectrum
    return [op("Gather", spectrum, scalar(half), axis=-1) for half in (0, 1)]


def _by_product(halves: list[Wire], n: int, axis: int, is_onesided: bool) -> list[Wire]:
    turns = unsqueezed(positions(n), [1]) * positions(n // 2 + 1 if is_onesided else n) % n
    angles = turns.to(float64) * (-2 * math.pi / n)
    cos, sin = (op(name, angles).to(halves[0].dtype) for name in ("Cos", "Sin"))
    rank = halves[0].ndim
    rows = [swapped(half, axis) for half in halves]
    found = [op("MatMul", rows[0], cos), op("MatMul", rows[0], sin)]
    for imag in rows[1:]:
        found = [found[0] - op("MatMul", imag, sin), found[1] + op("MatMul", imag, cos)]
    return [swapped(half.ranked(rank), axis) for half in found]


def _transform(
    halves: list[Wire], n: Number, axis: int, scaling: float, is_onesided: bool = False
) -> Wire:
    """Return the forward transform of a real signal, or of a complex one's halves.

    ONNX Runtime's DFT loses many digits unless the length is a power of two, and OpenVINO's takes
    no float64. So other short lengths are multiplied by the matrix of the transform.
    """
    if isinstance(n, int) and n.bit_count() == 1:
        found = _by_operator(halves, n, axis, is_onesided)
    elif isinstance(n, int) and n <= _LONGEST_PRODUCT:
        found = _by_product(halves, n, axis, is_onesided)
    else:
        found = _by_operator([half.to(float64) for half in halves], n, axis, is_onesided)
    if scaling:
        count = scalar(n, found[0].dtype)
        found = [half / (count if scaling == 1 else op("Sqrt", count)) for half in found]
    return joined(*found)


def _as_signal(x: Wire, n: Number | None, axis: int) -> tuple[Wire, Number]:
    return (x, length_of(x, axis)) if n is None else (_resized(x, n, axis).ranked(x.ndim), n)


def _fft(x: Wire, *, n: Number | None, axis: int, scaling: float, inverse: bool) -> Wire:
    x, n = _as_signal(x, n, axis)
    if x.dtype.kind != "complex":
        spectrum = _transform([x], n, axis, scaling)
    else:
        spectrum = _transform(list((_conj(x) if inverse else x).halves), n, axis, scaling)
    return _conj(spectrum) if inverse else spectrum


def _rfft(x: Wire, *, n: Number | None, axis: int, scaling: float) -> Wire:
    x, n = _as_signal(x, n, axis)
    return _transform([x], n, axis, scaling, is_onesided=True)


@rule("irfft")
def _irfft(x: Wire, *, n: Number | None, axis: int, scaling: float) -> Wire:
    """Complete the spectrum by its mirror image."""
    n = 2 * (length_of(x, axis) - 1) if n is None else n
    bins = positions(n)
    whole = op("Gather", _resized(x, n // 2 + 1, axis), op("Min", bins, n - bins), axis=axis)
    if x.dtype.kind == "complex":
        is_mirrored = unsqueezed(2 * bins > n, range(1, x.ndim - axis))
        whole = where(is_mirrored, _conj(whole), whole)
    whole = whole.shaped(replaced(x.dims, axis, *as_dims([n])))
    return _fft(whole, n=n, axis=axis, scaling=scaling, inverse=True).halves[0]


# The rules of these use only operators that `op` applies to each half.
_AS_FOR_REALS = """add bordered broadcast_to clone concat embedding empty expand_dims eye flip
full index_add index_copy matrix_transpose negative permute_dims positive squeeze subtract take
transpose where""".split()
COMPLEX_RULES.update(
    {name: partial(_as_for_reals, name) for name in _AS_FOR_REALS},
    **{name: partial(_by_halves, name) for name in ("cumulative_sum", "mean", "round", "sum")},
    real=lambda x: x.halves[0],
    imag=lambda x: x.halves[1],
    astype=_astype,
    conj=_conj,
    abs=lambda x: hypot(*x.halves),
    multiply=partial(_product, Wire.__mul__),
    matmul=partial(_product, partial(op, "MatMul")),
    divide=_divide,
    exp=_exp,
    equal=_equal,
    not_equal=lambda x, y: ~_equal(x, y),
    fft=_fft,
    rfft=_rfft,
    irfft=_irfft,
)
