"""Einstein summation, as a series of matrix products."""

import math
import re
from collections import Counter
from itertools import combinations
from typing import Any, NamedTuple

from oarlock._declare.shapes import is_known_as, is_open, may_equal
from oarlock._native import Tensor
from oarlock._ops.elementwise.dtype_queries import result_type
from oarlock._ops.reductions import statistics
from oarlock._ops.shape.lengths import are_same, with_shape
from oarlock._ops.shape.queries import is_tensor

__all__ = ["einsum"]

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_PRESUMED_LENGTH = 64  # Of an open axis, when the order of the products is chosen.


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]  # A letter for each axis, or for those of `...`, how far from its end.

    def length(self, label: str) -> Any:
        return self.tensor.shape[self.labels.index(label)]

    def ordered(self, labels: list[str]) -> Tensor:
        if labels == self.labels:
            return self.tensor
        return self.tensor.permute_dims([self.labels.index(label) for label in labels])

    def summed(self, labels: list[str]) -> "_Term":
        if not labels:
            return self
        total = statistics.sum(self.tensor, [self.labels.index(label) for label in labels])
        kept = [label for label in self.labels if label not in labels]
        return _Term(total.astype(self.tensor.dtype, copy=False), kept)


def _parts(subscripts: str) -> tuple[str, bool, str]:
    if (match := _SUBSCRIPTS.fullmatch(subscripts)) is None:
        raise ValueError(f"einsum: subscripts must be letters and one ..., got {subscripts!r}")
    return match[1], bool(match[2]), match[3]


def _dots(count: int) -> list[str]:
    return [str(position) for position in range(-count, 0)]


def _labelled(subscripts: str, x: Tensor) -> _Term:
    before, has_dots, after = _parts(subscripts)
    spare = x.ndim - len(before) - len(after)
    if spare < 0 or (spare and not has_dots):
        raise ValueError(f"einsum: {subscripts!r} does not name the axes of shape {x.shape}")
    return _Term(x, [*before, *_dots(spare), *after])


def _output_labels(subscripts: str | None, terms: list[_Term]) -> list[str]:
    counts = Counter(label for term in terms for label in term.labels)
    dots = _dots(sum(not label.isalpha() for label in counts))
    if subscripts is None:
        return dots + sorted(label for label, n in counts.items() if n == 1 and label.isalpha())
    before, has_dots, after = _parts(subscripts)
    labels = [*before, *dots * has_dots, *after]
    if len(set(labels)) < len(labels) or not counts.keys() >= set(labels):
        raise ValueError(
            f"einsum: the result's subscripts must be distinct ones of the operands, "
            f"got {subscripts!r}"
        )
    return labels


def _diagonals(term: _Term) -> _Term:
    """Return the term with one axis for each label."""
    while len(set(term.labels)) < len(term.labels):
        x, labels = term
        second = next(axis for axis, label in enumerate(labels) if label in labels[:axis])
        first = labels.index(labels[second])
        moved = x.moveaxis([first, second], [-2, -1])
        *rest, length, other = moved.shape
        if not may_equal([length], [other]):
            raise ValueError(
                f"einsum: the axes named {labels[first]!r} must have one length, got {x.shape}"
            )
        square = with_shape("einsum", "an operand", moved, [*rest, length, length])
        diagonal = square.reshape([*rest, length * length])[..., :: length + 1]
        kept = [label for axis, label in enumerate(labels) if axis not in (first, second)]
        diagonal = with_shape("einsum", "a diagonal", diagonal, [*rest, length])
        term = _Term(diagonal, [*kept, labels[first]])
    return term


def _common_length(label: str, first: Any, second: Any) -> Any:
    if is_known_as(second, 1) or are_same(first, second):
        return first
    if is_known_as(first, 1):
        return second
    if not may_equal([first], [second]):
        name = repr(label) if label.isalpha() else "..."
        raise ValueError(f"einsum: the axes of {name} must broadcast, got {first} and {second}")
    if is_open(first) and is_open(second):
        return first + (first == 1) * (second - first)
    return second if is_open(first) else first


def _as_matrices(term: _Term, batch: list[str], rows: list[str], summed: dict[str, Any]) -> Tensor:
    x = term.ordered([*batch, *rows, *summed])
    outer, lengths = x.shape[: len(batch)], x.shape[len(batch) : len(batch) + len(rows)]
    if not all(are_same(term.length(label), length) for label, length in summed.items()):
        x = x.broadcast_to([*outer, *lengths, *summed.values()])
    return x.reshape([*outer, math.prod(lengths), math.prod(summed.values())])


def _product(left: _Term, right: _Term, kept: set[str]) -> _Term:
    shared = {
        label: _common_length(label, left.length(label), right.length(label))
        for label in left.labels
        if label in right.labels
    }
    batch = [label for label in shared if label in kept]
    summed = {label: length for label, length in shared.items() if label not in kept}
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    labels = [*batch, *rows, *columns]
    if not summed:
        first = left.ordered(batch + rows)[(..., *[None] * len(columns))]
        second = right.ordered(batch + columns)[(*[slice(None)] * len(batch), *[None] * len(rows))]
        return _Term(first * second, labels)
    result = (
        _as_matrices(left, batch, rows, summed) @ _as_matrices(right, batch, columns, summed).mT
    )
    shape = [*result.shape[:-2], *map(left.length, rows), *map(right.length, columns)]
    return _Term(result.reshape(shape), labels)


def _needed(terms: list[_Term], output: list[str], *without: int) -> set[str]:
    others = (term.labels for at, term in enumerate(terms) if at not in without)
    return set(output).union(*others)


def _cheapest_pair(terms: list[_Term], output: list[str]) -> tuple[int, int]:
    """Return the two terms whose product adds the fewest elements to those that there are."""

    def lengths(term: _Term) -> dict[str, int]:
        pairs = zip(term.labels, term.tensor.shape, strict=True)
        return {label: _PRESUMED_LENGTH if is_open(n) else n for label, n in pairs}

    def growth(pair: tuple[int, int]) -> int:
        first, second = (lengths(terms[at]) for at in pair)
        kept = _needed(terms, output, *pair) & {*first, *second}
        size = math.prod(max(first.get(label, 0), second.get(label, 0)) for label in kept)
        return size - math.prod(first.values()) - math.prod(second.values())

    return (0, 1) if len(terms) == 2 else min(combinations(range(len(terms)), 2), key=growth)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Return the sums of products that an equation in NumPy's notation describes.

    Axes of length 1 broadcast. Of several operands, those with the smallest product go first.

    >>> ol.einsum("ij,j->i", ol.asarray([[1, 2], [3, 4]]), ol.asarray([1, 10])).tolist()
    [21, 43]
    """
    if not isinstance(equation, str) or not all(map(is_tensor, operands)):
        got = ", ".join(type(item).__name__ for item in (equation, *operands))
        raise TypeError(f"einsum: expected a string and then tensors, got {got}")
    inputs, arrow, result = "".join(equation.split()).partition("->")
    if len(subscripts := inputs.split(",")) != len(operands):
        raise ValueError(
            f"einsum: {equation!r} takes {len(subscripts)} operands, got {len(operands)}"
        )
    dtype = result_type(*(x.dtype for x in operands))
    terms = list(map(_labelled, subscripts, (x.astype(dtype, copy=False) for x in operands)))
    output = _output_labels(result if arrow else None, terms)
    terms = list(map(_diagonals, terms))
    for at, term in enumerate(terms):
        needed = _needed(terms, output, at)
        terms[at] = term.summed([label for label in term.labels if label not in needed])
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output)
        terms[first] = _product(terms[first], terms[second], _needed(terms, output, first, second))
        del terms[second]
    total = terms[0].ordered(output)
    is_fresh = len(operands) > 1 and terms[0].labels == output
    return total if is_fresh else total.clone()
