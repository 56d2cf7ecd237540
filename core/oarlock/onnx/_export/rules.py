"""The table of rules. A rule takes what a kernel takes, with wires for tensors and open lengths."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
# What a rule gets for operands in half precision. A "formula" gets float32, so that its result is
# rounded once. One "operator" gets float16 as it is, and a rule that only "moves" elements gets
# bfloat16 too.
Kind: TypeAlias = Literal["formula", "operator", "moves"]


class Rule(NamedTuple):
    write: Callable[..., Any]
    kind: Kind


RULES: dict[str, Rule] = {}
# For the calls that take or give complex numbers.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str, kind: Kind = "formula") -> Callable[[Function], Function]:
    """Register a function for the ops of these names. Its result is cast to the op's dtype."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Rule(function, kind)))
        return function

    return register
