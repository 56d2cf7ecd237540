"""Whether ops are recorded for gradients, for each thread and task."""

from contextvars import ContextVar

from oarlock._base.modes import Override

enabled = ContextVar("oarlock.gradients_enabled", default=True)
_ON, _OFF = {enabled: True}, {enabled: False}


def recording(is_enabled: bool) -> Override:
    return Override(_ON if is_enabled else _OFF)


def no_grad() -> Override:
    """Record no gradients in this thread or task, within a `with` block or a decorated function.

    >>> x = ol.to_tensor(3.0, stop_gradient=False)
    >>> with ol.no_grad():
    ...     (x * x).stop_gradient
    True
    """
    return Override(_OFF)


def enable_grad() -> Override:
    """Undo `no_grad`, within a `with` block or a decorated function."""
    return Override(_ON)


def is_grad_enabled() -> bool:
    """Return whether ops are recorded for gradients here."""
    return enabled.get()
