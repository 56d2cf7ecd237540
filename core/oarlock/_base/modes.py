"""Whether calls run at once or are recorded in a graph, and in which."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from oarlock import _native

# Overrides both ways of recording, for this thread or task.
runs_eagerly = ContextVar("oarlock.runs_eagerly", default=False)
# The Builder (see _recording/builder.py) of a trace, a load or a pass in this thread, or None.
trace: ContextVar[Any] = ContextVar("oarlock.trace", default=None)

# As in Paddle, static mode and the main program belong to the process.
_is_static = False
_main_builder: Any = None


def set_static(is_static: bool, main_builder: Any) -> None:
    global _is_static, _main_builder
    _is_static, _main_builder = is_static, main_builder
    _native.set_static(is_static)


def in_dynamic_mode() -> bool:
    """Return whether calls run at once."""
    return not (_is_static or trace.get()) or runs_eagerly.get()


def current_builder() -> Any:
    """Return the Builder in which this thread's calls are recorded, unless they run at once."""
    return trace.get() or _main_builder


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
