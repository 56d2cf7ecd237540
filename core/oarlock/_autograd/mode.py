"""Whether ops are recorded for gradients, for each thread and task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oarlock import _native

enabled = ContextVar("oarlock.gradients_enabled", default=True)


@contextmanager
def recording(is_enabled: bool) -> Iterator[None]:
    token = enabled.set(is_enabled)
    try:
        yield
    finally:
        enabled.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this thread or task, within a `with` block or a decorated function."""
    with recording(False):
        yield


_native.set_hook("gradients_enabled", enabled)
