"""Whether this thread runs ops at once, even while a program is built, or traces them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

runs_eagerly = ContextVar("oarlock.runs_eagerly", default=False)
# What `to_static` is recording in this thread: a Trace of _static/tracing.py, or None.
trace: ContextVar[Any] = ContextVar("oarlock.trace", default=None)


def active_trace() -> Any:
    current = trace.get()
    return None if current is None or runs_eagerly.get() else current


def refuse_in_trace(caller: str) -> None:
    """For what a trace would do once, and its plan never again."""
    if active_trace() is not None:
        raise RuntimeError(
            f"to_static: a trace cannot follow {caller}; use it outside the function"
        )


@contextmanager
def eagerly() -> Iterator[None]:
    token = runs_eagerly.set(True)
    try:
        yield
    finally:
        runs_eagerly.reset(token)
