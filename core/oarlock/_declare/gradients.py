"""How an op declares its gradient.

A formula gives the gradient of one operand, in terms of other ops. It asks for what it needs by the
names of its parameters, and only that is kept until the backward pass:

    grad            the gradient of the result
    out             the result
    any parameter   an operand, as a tensor of the result's dtype; or an attribute, with axes made
                    non-negative
    OPERAND_shape   an operand's shape alone
    OPERAND_place   its place, for an op whose `device` argument may move it

New tensors that it makes go to the place of `grad`.
What it returns is summed or broadcast to the operand's shape, and converted to its dtype. For a
list of tensors, it returns a function from a position in the list to that tensor's gradient.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from oarlock._declare.parameters import Kind, Signature

Formula: TypeAlias = Callable[..., Any]
# By operand, or one formula for the first. An operand that is left out stops the gradient.
Gradient: TypeAlias = Formula | Mapping[str, Formula]

NO_GRADIENT: Gradient = {}


def passed_on(grad: Any) -> Any:
    """The formula for an operand that reaches the result as it is."""
    return grad


class OperandRule(NamedTuple):
    name: str
    formula: Formula | None  # None where the op has not declared its gradient.
    needs: tuple[str, ...]  # Without `grad`, which is passed first.


class GradientRules(NamedTuple):
    operands: tuple[OperandRule, ...]
    kinds: dict[str, Kind]


def read_gradient(signature: Signature, gradient: Gradient | None) -> GradientRules:
    kinds = {item.name: item.kind for item in signature.parameters}
    operands = [name for name, kind in kinds.items() if kind <= Kind.TENSOR_LIST]
    if gradient is None:
        return GradientRules(tuple(OperandRule(name, None, ()) for name in operands), kinds)
    known = {"out", *kinds, *(f"{name}_{fact}" for name in kinds for fact in ("shape", "place"))}
    rules = []
    for name, formula in ({operands[0]: gradient} if callable(gradient) else gradient).items():
        first, *needs = formula.__code__.co_varnames[: formula.__code__.co_argcount]
        if name not in operands or first != "grad" or not known.issuperset(needs):
            raise TypeError(
                f"{signature.name}: a gradient must be for one of {operands}, and take grad and "
                f"then any of {sorted(known)}; got one for {name} that takes {[first, *needs]}"
            )
        rules.append(OperandRule(name, formula, tuple(needs)))
    return GradientRules(tuple(rules), kinds)
