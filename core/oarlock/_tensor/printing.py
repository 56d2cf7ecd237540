"""A tensor's elements as text, laid out as NumPy does by default.

Importing NumPy for this would double the time from starting Python to a printed result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from oarlock._base.dtypes import DType
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import finfo

_LINE_WIDTH = 75
_MOST_ELEMENTS = 1000  # Larger tensors show only the ends of each axis.
_AT_EACH_END = 3
_MOST_DECIMALS = 8

Formatter = Callable[[Any], str]


def elements_as_text(x: Tensor, column: int) -> str:
    """Format a host tensor, for text that starts at `column` and has one character after it."""
    if x.size == 0:
        return "[]"
    shown = _shown(x, abridges=x.size > _MOST_ELEMENTS)
    formatter = _formatter(list(_numbers_in(shown)), x.dtype)
    return _laid_out(shown, formatter, x.ndim, column, _LINE_WIDTH - 1)


def _shown(x: Tensor, abridges: bool) -> Any:
    """Return nested lists, with `...` in place of what is left out."""
    if not abridges or x.ndim == 0:
        return x.tolist()
    if len(x) <= 2 * _AT_EACH_END:
        return [_shown(item, True) for item in x]
    return [*_shown(x[:_AT_EACH_END], True), ..., *_shown(x[-_AT_EACH_END:], True)]


def _numbers_in(shown: Any) -> Iterator[Any]:
    if isinstance(shown, list):
        for item in shown:
            yield from _numbers_in(item)
    elif shown is not ...:
        yield shown


def _laid_out(shown: Any, formatter: Formatter, rank: int, column: int, width: int) -> str:
    if shown is ...:
        return "..."
    if rank == 0:
        return formatter(shown)
    indent = " " * (column + 1)
    words = [_laid_out(item, formatter, rank - 1, column + 1, width - 1) for item in shown]
    if rank > 1:
        return "[" + ("," + "\n" * (rank - 1) + indent).join(words) + "]"
    lines = [words[0]]
    for word in words[1:]:
        if len(f"{indent}{lines[-1]}, {word}") < width:
            lines[-1] += f", {word}"
        else:
            lines.append(word)
    return "[" + f",\n{indent}".join(lines) + "]"


def _formatter(numbers: list[Any], dtype: DType) -> Formatter:
    """Return a function that gives each of these numbers the same width."""
    if dtype.kind == "float":
        return _float_formatter(numbers, dtype, "-")
    if dtype.kind != "complex":
        width = max(len(str(number)) for number in numbers)
        return lambda number: str(number).rjust(width)
    real = _float_formatter([number.real for number in numbers], dtype, "-")
    imaginary = _float_formatter([number.imag for number in numbers], dtype, "+")

    def format_complex(number: complex) -> str:
        text = imaginary(number.imag)
        return real(number.real) + (text.rstrip() + "j").ljust(len(text) + 1)

    return format_complex


def _float_formatter(numbers: list[float], dtype: DType, sign: str) -> Formatter:
    """`sign` is as in a format specification."""
    limits = finfo(dtype)
    finite = list(filter(math.isfinite, numbers))
    sizes = [abs(number) for number in finite if number] or [1]
    too_large = 10 ** min(int(-math.log10(limits.eps)), _MOST_DECIMALS)
    is_plain = min(sizes) >= 1e-4 and max(sizes) < too_large and max(sizes) / min(sizes) <= 1000
    style = "f" if is_plain else "e"

    def rounded(number: float) -> float:
        spacing = math.ldexp(
            limits.eps, math.frexp(max(abs(number), limits.smallest_normal))[1] - 1
        )
        return round(number / spacing) * spacing if math.isfinite(number) else number

    def decimals_for(number: float) -> int:
        """Return the fewest decimals that round-trip in the dtype, up to the limit."""
        limited = float(f"{number:.{_MOST_DECIMALS}{style}}")
        for decimals in range(_MOST_DECIMALS):
            near = float(f"{number:.{decimals}{style}}")
            if near == limited or rounded(near) == number:
                return decimals
        return _MOST_DECIMALS

    most = max(map(decimals_for, finite), default=0)
    exponents = (f"{number:.{most}e}".partition("e")[2] for number in finite)
    exponent_width = max(map(len, exponents), default=0)

    def unaligned(number: float) -> str:
        if not math.isfinite(number):
            return f"{number:{sign}}"
        if is_plain:
            decimals = decimals_for(number)
            return f"{number:{sign}#.{decimals}f}" + " " * (most - decimals)
        digits, _, exponent = f"{number:{sign}#.{most}e}".partition("e")
        return f"{digits}e{int(exponent):+0{exponent_width}}"

    width = max(len(unaligned(number)) for number in numbers)
    return lambda number: unaligned(number).rjust(width)
