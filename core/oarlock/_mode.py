"""Running ops at once even while a static program is being built."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oarlock import _native

runs_eagerly = ContextVar("oarlock.runs_eagerly", default=False)


@contextmanager
def eagerly() -> Iterator[None]:
    token = runs_eagerly.set(True)
    try:
        yield
    finally:
        runs_eagerly.reset(token)


_native.set_hook("runs_eagerly", runs_eagerly)
