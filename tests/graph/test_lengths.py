"""Expressions in open lengths have the values that Python's arithmetic gives."""

import operator

from hypothesis import assume, given
from hypothesis import strategies as st

from oarlock._graph import lengths
from oarlock._graph.lengths import Symbol

FUNCTIONS = {
    operator.add: lengths.add,
    operator.sub: lengths.subtract,
    operator.mul: lengths.multiply,
    operator.floordiv: lengths.floor_divide,
    operator.mod: lengths.remainder,
}
EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-6, 6),
    lambda inner: st.tuples(st.sampled_from(list(FUNCTIONS)), inner, inner),
    max_leaves=6,
)
LENGTHS = st.fixed_dictionaries({"n": st.integers(0, 9), "m": st.integers(0, 9)})


def both(expression, values):
    """Return an expression's form, and its value in Python."""
    if not isinstance(expression, tuple):
        is_name = isinstance(expression, str)
        return (lengths.symbol(expression), values[expression]) if is_name else [expression] * 2
    function, *operands = expression
    (first, x), (second, y) = (both(item, values) for item in operands)
    assume(y != 0 or function not in (operator.floordiv, operator.mod))
    return FUNCTIONS[function](first, second), function(x, y)


def value_of(form, values):
    def atom_value(atom):
        if isinstance(atom, Symbol):
            return values[atom.name]
        assume(atom.function != "unknown")
        first, *others = (value_of(item, values) for item in atom.operands)
        if atom.function == "slice":
            return len(range(first)[slice(*others)])
        return max(first, *others) if atom.function == "max" else first // others[0]

    if not isinstance(form, lengths.Open):
        return form
    total = 0
    for monomial, term in form.terms.items():
        for atom, power in monomial:
            term *= atom_value(atom) ** power
        total += term
    return total


@given(EXPRESSIONS, LENGTHS)
def test_a_form_has_the_value_of_its_expression(expression, values):
    form, wanted = both(expression, values)
    assert value_of(form, values) == wanted
    assert wanted >= 0 or not lengths.is_never_negative(form)


BOUNDS = st.none() | st.integers(-4, 4) | st.sampled_from([lengths.symbol(x) for x in "nm"])


@given(BOUNDS, BOUNDS, st.sampled_from([None, 1, -1, 2]), LENGTHS)
def test_the_length_of_a_slice(start, stop, step, values):
    form = lengths.sliced(lengths.symbol("n"), start, stop, step)
    bounds = (value_of(item, values) for item in (start, stop, step))
    assert value_of(form, values) == len(range(values["n"])[slice(*bounds)])


def test_equal_expressions_have_one_form():
    n, m = lengths.symbol("n"), lengths.symbol("m")
    size = lengths.product([n, 12, m])
    assert lengths.floor_divide(size, lengths.multiply(m, 4)) == lengths.multiply(3, n)
    assert lengths.subtract(lengths.add(n, 1), n) == 1
    assert lengths.symbol() != lengths.symbol()
    assert lengths.as_text(lengths.floor_divide(lengths.add(size, n), 2)) == "(n // 2) + 6*m*n"
