"""Whether ops are recorded for gradients, for each thread and task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oarlock import _native

_enabled = ContextVar("oarlock.gradients_enabled", default=True)


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    token = _enabled.set(enabled)
    try:
        yield
    finally:
        _enabled.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this thread or task, within a `with` block or a decorated function."""
    with recording(False):
        yield


_native.set_hook("gradients_enabled", _enabled)
