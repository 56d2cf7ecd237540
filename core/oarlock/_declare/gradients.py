"""How an op declares its gradient. One that declares none gets that of its decomposition.

A formula gives the gradient of one operand, in terms of other ops. It asks for what it needs by the
names of its parameters, and only that is kept until the backward pass:

    grad            the gradient of the result
    out             the result
    any parameter   an operand, as a tensor of the result's dtype unless only it is complex or it
                    keeps its own; or an attribute, with axes made non-negative
    OPERAND_shape   an operand's shape alone
    OPERAND_place   its place, for an op whose `device` argument may move it
    shared          what the formula under the key "shared" returns, which may be anything. It runs
                    once for all the operands, and so holds the work that they have in common

New tensors that it makes go to the place of `grad`.
What it returns is summed or broadcast to the operand's shape, and converted to its dtype. For a
list of tensors, it returns a function from a position in the list to that tensor's gradient.

A complex number's gradient is `dL/dreal + 1j * dL/dimag`. An op says how its formulas give it:

    "holomorphic"   as for real numbers, once they are handed conjugates of the tensors they ask for
    "direct"        as they stand

An op with several results declares a gradient for each, in a tuple, and their parts are added up.
Its formulas ask for results by their names, in place of `out`.
"""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import cycle
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias

from oarlock._declare.parameters import ParameterKind, Signature

Formula: TypeAlias = Callable[..., Any]
# By operand, or one formula for the first. An operand that is left out stops the gradient.
Gradient: TypeAlias = Formula | Mapping[str, Formula]

ComplexGradient: TypeAlias = Literal["holomorphic", "direct"] | None

NO_GRADIENT: Gradient = {}


def passed_on(grad: Any) -> Any:
    """The formula for an operand that reaches the result as it is."""
    return grad


class Need(NamedTuple):
    """A parameter of a formula."""

    name: str  # Of a result or an argument.
    fact: str = ""  # "shape" or "place", if it asks for that alone.
    kind: ParameterKind = ParameterKind.OBJECT  # The argument's.
    shared: "OperandRule | None" = None  # The formula that gives it, if one does.


class OperandRule(NamedTuple):
    name: str
    formula: Formula | None  # None where the op has not declared its gradient.
    needs: tuple[Need, ...]  # Without `grad`, which is passed first.


class GradientRules(NamedTuple):
    by_result: dict[str, tuple[OperandRule, ...]]  # A lone result is "out".
    kinds: dict[str, ParameterKind]
    promoted: frozenset[str]  # The operands that are converted to the dtype computed in.
    for_complex: ComplexGradient  # None if the formulas hold for real numbers alone.
    by_decomposition: bool  # Whether its decomposition is differentiated, for want of formulas.

    @property
    def operands(self) -> list[OperandRule]:
        return [rule for rules in self.by_result.values() for rule in rules]


def read_gradient(
    signature: Signature,
    gradient: Gradient | tuple[Gradient, ...] | None,
    for_complex: ComplexGradient,
    has_decomposition: bool,
) -> GradientRules:
    kinds = {item.name: item.kind for item in signature.parameters}
    results = signature.results or ("out",)
    given = gradient if isinstance(gradient, tuple) else (gradient,)
    if gradient is not None and len(given) != len(results):
        raise TypeError(f"{signature.name}: it needs a gradient for each of {list(results)}")
    by_result = {
        name: _operand_rules(signature, kinds, item) for name, item in zip(results, cycle(given))
    }
    promoted = frozenset(item.name for item in signature.parameters if item.is_promoted)
    return GradientRules(
        by_result, kinds, promoted, for_complex, gradient is None and has_decomposition
    )


def _operand_rules(
    signature: Signature, kinds: dict[str, ParameterKind], gradient: Gradient | None
) -> tuple[OperandRule, ...]:
    operands = [name for name, kind in kinds.items() if kind <= ParameterKind.TENSOR_LIST]
    if gradient is None:
        return tuple(OperandRule(name, None, ()) for name in operands)
    known = _needs_within(tuple(kinds.items()), signature.results or ("out",))
    if not isinstance(gradient, Mapping):
        gradient = {next(iter(operands), "no operand"): gradient}

    def read(name: str, formula: Formula, allowed: list[str]) -> OperandRule:
        if not isinstance(formula, FunctionType):
            raise TypeError(f"{signature.name}: a gradient must be a function, got {formula!r}")
        first, *needs = formula.__code__.co_varnames[: formula.__code__.co_argcount] or [""]
        if name not in allowed or first != "grad" or not known.keys() >= set(needs):
            raise TypeError(
                f"{signature.name}: a gradient must be for one of {operands}, and take grad and "
                f"then any of {sorted(known)}; got one for {name} that takes {[first, *needs]}"
            )
        return OperandRule(name, formula, tuple(known[need] for need in needs))

    formulas = dict(gradient)
    if "shared" in formulas and "shared" not in kinds:
        shared = read("shared", formulas.pop("shared"), ["shared"])
        known = {**known, "shared": Need("shared", shared=shared)}
    return tuple(read(name, formula, operands) for name, formula in formulas.items())


@cache
def _needs_within(
    kinds: tuple[tuple[str, ParameterKind], ...], results: tuple[str, ...]
) -> Mapping[str, Need]:
    """Return all that the formulas of an op with these parameters and results may ask for."""
    facts = {f"{name}_{fact}": Need(name, fact) for name, _ in kinds for fact in ("shape", "place")}
    arguments = {name: Need(name, kind=kind) for name, kind in kinds}
    return facts | arguments | {name: Need(name) for name in results}
