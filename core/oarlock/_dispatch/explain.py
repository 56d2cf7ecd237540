"""Saying which kernel would run, and why."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from oarlock._base.messages import plain
from oarlock._declare.catalog import FUNCTIONS, declare_all
from oarlock._dispatch.choice import changed_dispatch_state
from oarlock._dispatch.discovery import find_op
from oarlock._dispatch.parts import describe_parts
from oarlock._dispatch.routing import verdicts
from oarlock._native import Op, PendingCall


@dataclass(frozen=True)
class Candidate:
    backend: str
    decomposes: bool
    is_fallback: bool
    wins: bool
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """The candidates for a call, in the order in which they are tried.

    `backend` names the winner. It is "core" where no kernel is needed, as for a view or an empty
    result, and None where the call would raise NoKernelError. `others` explains the calls that
    come with this one, such as the conversion of an operand.

    For a `to_static` function, `graph` is the optimised graph as text, and `others` explains each
    call of a kernel that a run makes.
    """

    op: str
    backend: str | None
    dtype: str | None = None
    place: str | None = None
    candidates: tuple[Candidate, ...] = ()
    others: tuple["Explanation", ...] = ()
    graph: str | None = None

    @property
    def fallbacks(self) -> tuple["Explanation", ...]:
        """The calls, of this one and the `others`, that leave the chosen backend."""
        falls_back = any(item.wins and item.is_fallback for item in self.candidates)
        return (self,) * falls_back + tuple(x for other in self.others for x in other.fallbacks)

    def __repr__(self) -> str:
        if self.graph is not None:
            outcome = f"runs on {self.backend}" if self.backend else "cannot run"
            failures = [item for item in self.others if item.backend is None]
            details = dict.fromkeys(map(repr, (*self.fallbacks, *failures)))
            ending = details or ["Nothing falls back."]
            return "\n".join([f"{self.op} on {self.place} {outcome}", self.graph, *ending])
        if not self.candidates:
            lines = [f"{self.op} needs no kernel of its own: the core answers it"]
        else:
            outcome = f"runs on {self.backend}" if self.backend else "cannot run"
            lines = [f"{self.op} in {self.dtype} on {self.place} {outcome}"]
        labels = [item.backend + " (decomposition)" * item.decomposes for item in self.candidates]
        width = max(map(len, labels), default=0)
        for label, item in zip(labels, self.candidates, strict=True):
            lines.append(f"  {'*' if item.wins else '-'} {label:{width}}  {plain(item.reason)}")
        return "\n".join(lines + [f"With it, {other!r}" for other in self.others])


def explain(op: str | Callable[..., Any], /, *args: Any, **attrs: Any) -> Explanation:
    """Return which backend `op(*args, **attrs)` would use, and why. No kernel of it runs.

    `op` is a function of oarlock or its name, or what `jit.to_static` or `jit.load` gave. Bad
    arguments raise as they would in the call.

    >>> ol.explain("matmul", ol.ones([2, 3]), ol.ones([3])).backend
    'cpu_cpp'
    """
    for owner in (op, getattr(op, "forward", None)):
        if hasattr(owner, "_explain"):
            return owner._explain(*args, **attrs)  # type: ignore[no-any-return, union-attr]
    function = op if isinstance(op, Op) else _function_named(op)
    calls: list[Explanation] = []
    with changed_dispatch_state(probe=lambda call: calls.append(explain_call(call))):
        function(*args, **attrs)
    # The last call makes the result: those before it prepare its operands.
    main = calls.pop() if calls else Explanation(function.__name__, "core")
    can_run = all(other.backend is not None for other in calls)
    return replace(main, backend=main.backend if can_run else None, others=tuple(calls))


def _function_named(name: Any) -> Callable[..., Any]:
    declare_all()
    is_known = isinstance(name, str) and name in FUNCTIONS
    return FUNCTIONS[name] if is_known else find_op(name).function


def explain_call(call: PendingCall) -> Explanation:
    winner = None
    candidates: list[Candidate] = []
    for option, objection, _ in verdicts(call):
        wins = winner is None and objection is None
        if wins:
            winner = option.backend.name
            if callable(option.runner):
                wins, reason = describe_parts(option.runner, call)
            elif option.is_fallback:
                reason = "is the first fallback to take it"
            else:
                reason = "declared the op" if candidates else "is chosen"
        else:
            reason = objection or "could run it, but comes later"
        candidates.append(
            Candidate(option.backend.name, option.decomposes, option.is_fallback, wins, reason)
        )
    winner = winner if any(item.wins for item in candidates) else None
    place = str(call.place)
    return Explanation(call.op.__name__, winner, call.dtype.name, place, tuple(candidates))
