"""Where the ops of a decomposition would run, for `explain`."""

from collections.abc import Callable

from oarlock._base.places import placed_on
from oarlock._dispatch.choice import changed_dispatch_state
from oarlock._dispatch.routing import verdicts
from oarlock._native import PendingCall, Tensor


def describe_parts(decomposition: Callable[..., Tensor], call: PendingCall) -> tuple[bool, str]:
    """Return whether every part can run, and words that name those which cannot, or fall back."""
    missing: dict[str, None] = {}
    fallbacks: dict[str, None] = {}

    def probe(part: PendingCall) -> None:
        winner = next((option for option, objection in verdicts(part) if not objection), None)
        if winner is None:
            missing[part.op.__name__] = None
        elif winner.is_fallback:
            fallbacks[f"{part.op.__name__} on {winner.backend.name}"] = None
        elif callable(winner.runner):
            winner.runner(*part.operands(), **part.attributes())

    with placed_on(call.place), changed_dispatch_state(probe=probe):
        decomposition(*call.operands(), **call.attributes())
    if missing:
        return False, f"would run it as other ops, but nothing can run {', '.join(missing)}"
    if fallbacks:
        return True, f"runs it as other ops, falling back for {', '.join(fallbacks)}"
    return True, "runs it as other ops"
