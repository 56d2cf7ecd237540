"""Open lengths, which only a run knows, as polynomials in symbols.

Equal expressions have one form, so `==` says that two lengths are equal in every run.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

# A larger expression is given a symbol of its own, which keeps a loop from growing it for ever.
_MOST_TERMS, _MOST_SIZE = 16, 64


class Symbol(NamedTuple):
    """A length of an input, or one that depends on data. Those with one name are one length."""

    identity: object

    @property
    def name(self) -> str | None:
        return self.identity if isinstance(self.identity, str) else None


class Derived(NamedTuple):
    """A function of lengths that is no polynomial, such as a quotient that was rounded down."""

    function: str
    operands: tuple[Any, ...]


Atom: TypeAlias = Symbol | Derived
Monomial: TypeAlias = frozenset[tuple[Atom, int]]  # Each atom with its power.
_ONE: Monomial = frozenset()


class Open:
    """A length that is not constant: a sum of monomials, each with an integer coefficient."""

    __slots__ = ("_hash", "size", "terms")

    def __init__(self, terms: dict[Monomial, int], size: int = 1) -> None:
        self.terms = terms
        self.size = size
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Open and self.terms == other.terms)

    def __repr__(self) -> str:
        return "-1" if any(item.name is None for item in symbols_in(self)) else as_text(self)

    @property
    def name(self) -> str | None:
        """The name of the symbol, if it is one alone."""
        found = symbols_in(self)
        return found[0].name if found and self == _of_atom(found[0]) else None


Dim: TypeAlias = int | Open
Dims: TypeAlias = tuple[Dim, ...]


def symbol(name: str | None = None) -> Open:
    """Return the length of this name, or else a new one that nothing is known to equal."""
    return _of_atom(Symbol(object() if name is None else name))


def unknown() -> Open:
    """Return a new integer, which unlike a length may be negative."""
    return _of_atom(Derived("unknown", (symbol(),)))


def _of_atom(atom: Atom) -> Open:
    size = _size_of(atom)
    return Open({frozenset([(atom, 1)]): 1}, size) if size <= _MOST_SIZE else unknown()


def _size_of(atom: Atom) -> int:
    inner = atom.operands if isinstance(atom, Derived) else ()
    return 1 + sum(item.size for item in inner if isinstance(item, Open))


def _terms(length: Dim) -> dict[Monomial, int]:
    return length.terms if isinstance(length, Open) else {_ONE: length}


def _sum_of(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        totals[monomial] += coefficient
    kept = {monomial: total for monomial, total in totals.items() if total}
    if not kept.keys() - {_ONE}:
        return kept.get(_ONE, 0)
    size = sum(_size_of(atom) * power for monomial in kept for atom, power in monomial)
    is_modest = len(kept) <= _MOST_TERMS and max(map(abs, kept.values())) < 2**63
    return Open(kept, size) if is_modest and size <= _MOST_SIZE else unknown()


def _times(first: Monomial, second: Monomial, sign: int = 1) -> Monomial:
    powers = dict(first)
    for atom, power in second:
        powers[atom] = powers.get(atom, 0) + sign * power
    return frozenset(item for item in powers.items() if item[1])


def add(first: Dim, second: Dim) -> Dim:
    return _sum_of([*_terms(first).items(), *_terms(second).items()])


def subtract(first: Dim, second: Dim) -> Dim:
    return add(first, multiply(second, -1))


def multiply(first: Dim, second: Dim) -> Dim:
    return _sum_of(
        (_times(a, b), i * j) for a, i in _terms(first).items() for b, j in _terms(second).items()
    )


def product(lengths: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for length in lengths:
        result = multiply(result, length)
    return result


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """The terms that divide exactly come out of the rounded quotient."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    if len(_terms(divisor)) > 1:
        return 1 if dividend == divisor else _of_atom(Derived("floor", (dividend, divisor)))
    ((unit, scale),) = _terms(divisor).items()
    exact, rest = [], []
    for monomial, coefficient in _terms(dividend).items():
        quotient = _times(monomial, unit, -1)
        if coefficient % scale == 0 and all(power > 0 for _, power in quotient):
            exact.append((quotient, coefficient // scale))
        else:
            rest.append((monomial, coefficient))
    remaining = _sum_of(rest)
    if isinstance(remaining, int) and isinstance(divisor, int):
        return add(_sum_of(exact), remaining // divisor)
    rounded = _of_atom(Derived("floor", (remaining, divisor))) if rest else 0
    return add(_sum_of(exact), rounded)


def remainder(dividend: Dim, divisor: Dim) -> Dim:
    return subtract(dividend, multiply(divisor, floor_divide(dividend, divisor)))


def is_never_negative(length: Dim) -> bool:
    """False also where that cannot be told."""
    return all(
        coefficient >= 0 and all(_is_count(atom) for atom, _ in monomial)
        for monomial, coefficient in _terms(length).items()
    )


def _is_count(atom: Atom) -> bool:
    if isinstance(atom, Symbol):
        return True
    if atom.function == "floor":
        return all(map(is_never_negative, atom.operands))
    return atom.function != "unknown"


def at_least_zero(length: Dim) -> Dim:
    if isinstance(length, int):
        return max(length, 0)
    return length if is_never_negative(length) else _of_atom(Derived("max", (length, 0)))


def sliced(length: Dim, start: Dim | None, stop: Dim | None, step: Dim | None) -> Dim:
    """Return the length of a slice of an axis."""
    bounds: tuple[Any, ...] = start, stop, step
    if not any(isinstance(item, Open) for item in (length, *bounds)):
        return len(range(length)[slice(*bounds)])  # type: ignore[arg-type]
    if start is None and stop is None and step == -1:
        return length
    counts_from_end = stop is None or stop == length or (isinstance(stop, int) and stop < 0)
    if (
        step in (None, 1)
        and counts_from_end
        and isinstance(first := start or 0, int)
        and first >= 0
    ):
        dropped = first - (stop if isinstance(stop, int) and stop < 0 else 0)
        return at_least_zero(subtract(length, dropped))
    return _of_atom(Derived("slice", (length, *bounds)))


def are_known(lengths: Iterable[Dim]) -> bool:
    return Open not in map(type, lengths)


def as_ints(lengths: Iterable[Dim]) -> tuple[int, ...]:
    """Return a shape with -1 for each open length."""
    return tuple([length if isinstance(length, int) else -1 for length in lengths])


def may_equal(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    return len(first) == len(second) and all(
        type(a) is Open or type(b) is Open or a == b for a, b in zip(first, second, strict=True)
    )


def always_broadcasts(shape: Sequence[Dim], target: Sequence[Dim]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def symbols_in(length: object) -> list[Symbol]:
    found: list[Symbol] = []
    for monomial in length.terms if isinstance(length, Open) else ():
        for atom, _ in monomial:
            inner = map(symbols_in, atom.operands) if isinstance(atom, Derived) else [[atom]]
            found += (item for items in inner for item in items)
    return found


def as_text(length: object, name_of: Callable[[Symbol], Any] = lambda item: item.name) -> str:
    if not isinstance(length, Open):
        return str(length)

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return str(name_of(atom))
        operands = [as_text(item, name_of) for item in atom.operands]
        if atom.function != "floor":
            return f"{atom.function}({', '.join(operands)})"
        return f"({' // '.join(f'({item})' if ' ' in item else item for item in operands)})"

    def term_text(monomial: Monomial, coefficient: int) -> str:
        factors = sorted(atom_text(atom) for atom, power in monomial for _ in range(power))
        return "*".join(factors if coefficient == 1 and factors else [str(coefficient), *factors])

    terms = sorted((not item[0], term_text(*item)) for item in length.terms.items())
    return " + ".join(text for _, text in terms).replace("+ -", "- ")
