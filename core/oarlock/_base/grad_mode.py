"""Whether ops are recorded for gradients, for each thread and task."""

from contextvars import ContextVar

from oarlock._base.modes import Override

enabled = ContextVar("oarlock.gradients_enabled", default=True)


def recording(is_enabled: bool) -> Override:
    return Override({enabled: is_enabled})


def no_grad() -> Override:
    """Record no gradients in this thread or task, within a `with` block or a decorated function."""
    return Override({enabled: False})
