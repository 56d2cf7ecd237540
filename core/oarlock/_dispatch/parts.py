"""Where the ops of a decomposition would run, for `explain`."""

from collections.abc import Callable, Iterator

from oarlock._dispatch.routing import Option, calls_in, verdicts
from oarlock._native import PendingCall, Tensor


def parts_of_call(
    decomposition: Callable[..., Tensor], call: PendingCall
) -> Iterator[tuple[PendingCall, Option | None]]:
    """Yield each part that is not itself decomposed, with its winner if it has one."""
    for part in calls_in(decomposition, call):
        winner = winner_of(part)
        if winner is not None and callable(winner.runner) and not winner.is_fallback:
            yield from parts_of_call(winner.runner, part)
        else:
            yield part, winner


def winner_of(call: PendingCall) -> Option | None:
    return next((item.option for item in verdicts(call) if item.objection is None), None)


def describe_parts(decomposition: Callable[..., Tensor], call: PendingCall) -> tuple[bool, str]:
    """Return whether every part can run, and words that name those which cannot, or fall back."""
    missing: dict[str, None] = {}
    fallbacks: dict[str, None] = {}
    for part, winner in parts_of_call(decomposition, call):
        if winner is None:
            missing[part.op.__name__] = None
        elif winner.is_fallback:
            fallbacks[f"{part.op.__name__} on {winner.backend.name}"] = None
    if missing:
        return False, f"would run it as other ops, but nothing can run {', '.join(missing)}"
    if fallbacks:
        return True, f"runs it as other ops, falling back for {', '.join(fallbacks)}"
    return True, "runs it as other ops"
