"""Recording which kernels ran, and for how long."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from oarlock._base.modes import ContextGuard, Override
from oarlock._base.places import Place
from oarlock._dispatch.choice import (
    DispatchGuard,
    changed_dispatch_state,
    chosen_backend,
    dispatch_state,
)
from oarlock._dispatch.discovery import find_backend
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._native import Kernel, Op

# Totals go on past this many calls, but the trace does not.
MOST_TRACE_EVENTS = 1_000_000


@dataclass
class ProfileRow:
    """The totals for one op on one backend. `fallbacks` counts calls made as a fallback.

    An op that ran as other ops has their rows as its `parts`, and their time and fallbacks.
    """

    op: str
    backend: str
    calls: int = 0
    seconds: float = 0.0
    fallbacks: int = 0
    parts: list["ProfileRow"] = field(default_factory=list, repr=False)


class _Decomposed:
    """One call of an op that runs as other ops."""

    def __init__(self, op: str, backend: str, profiles: tuple["Profile", ...]) -> None:
        self.op, self.backend = op, backend
        self.uncounted = set(profiles)  # Each counts the call with its first kernel.
        self.profiles = profiles


# Those that the running kernel is a part of, from the outermost.
_around: ContextVar[tuple[_Decomposed, ...]] = ContextVar("oarlock.decomposed", default=())


class _Event(NamedTuple):
    op: str
    backend: str
    is_fallback: bool
    start_ns: int
    end_ns: int
    thread: int


class Profile:
    """What `profile` yields. Print it for a table."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], ProfileRow] = {}
        self._events: list[_Event] = []
        self._branches: dict[tuple[object, ...], ProfileRow] = {}  # By their path in the tree.

    @property
    def rows(self) -> list[ProfileRow]:
        """One row for each kernel's op and backend, the slowest first."""
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    @property
    def tree(self) -> list[ProfileRow]:
        """As `rows`, but a decomposition's kernels are the `parts` of the op that was called."""
        rows: dict[tuple[object, ...], list[ProfileRow]] = {(): []}
        for path, row in sorted(self._branches.items(), key=lambda item: -item[1].seconds):
            siblings = rows.setdefault(path[:-1], [])
            siblings.append(replace(row, parts=rows.setdefault(path, [])))
        return rows[()]

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the calls as JSON for Perfetto or chrome://tracing."""
        import json

        events = [
            {
                "name": event.op,
                "cat": event.backend,
                "ph": "X",
                "ts": event.start_ns / 1e3,
                "dur": (event.end_ns - event.start_ns) / 1e3,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"backend": event.backend, "fallback": event.is_fallback},
            }
            for event in self._events
        ]
        omitted = sum(row.calls for row in self.rows) - len(events)
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "otherData": {"omitted_calls": omitted}}, file)

    def __repr__(self) -> str:
        table = [("op", "backend", "calls", "total ms", "fallbacks"), *_lines(self.tree, "")]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(map("{:{}{}}".format, cells, "<<>>>", widths)) for cells in table
        )

    def __copy__(self) -> "Profile":
        copy = Profile()
        copy._rows, copy._branches = deepcopy((self._rows, self._branches))
        copy._events = list(self._events)
        return copy

    def _add(self, event: _Event) -> None:
        own = event.op, event.backend
        _count(self._rows.setdefault(own, ProfileRow(*own)), event)
        path: tuple[object, ...] = ()
        for call in (item for item in _around.get() if self in item.profiles):
            path += ((call.op, call.backend, "decomposed"),)
            row = self._branches.setdefault(path, ProfileRow(call.op, call.backend))
            _count(row, event, is_new_call=self in call.uncounted)
            call.uncounted.discard(self)
        _count(self._branches.setdefault((*path, own), ProfileRow(*own)), event)
        if len(self._events) < MOST_TRACE_EVENTS:
            self._events.append(event)


def _count(row: ProfileRow, event: _Event, is_new_call: bool = True) -> None:
    row.calls += is_new_call
    row.seconds += (event.end_ns - event.start_ns) / 1e9
    row.fallbacks += event.is_fallback


def _lines(rows: list[ProfileRow], indent: str) -> Iterator[tuple[str, ...]]:
    for row in rows:
        milliseconds = f"{row.seconds * 1e3:.3f}"
        yield indent + row.op, row.backend, str(row.calls), milliseconds, str(row.fallbacks)
        yield from _lines(row.parts, indent + "  ")


def profile() -> ContextGuard[Profile]:
    """Record the kernels that this thread or task runs within a `with` block.

    On a device it waits for each kernel, so that the times are the kernels' own.

    >>> x = ol.ones([3])
    >>> with ol.profile() as recording:
    ...     y = x + x + x
    >>> [(row.op, row.calls) for row in recording.rows]
    [('add', 2)]
    """
    recording = Profile()
    return DispatchGuard(
        lambda outer: outer._replace(profiles=(*outer.profiles, recording)), recording
    )


def record_kernel(op: Op, kernel: Kernel, place: Place, start_ns: int, end_ns: int) -> None:
    current = dispatch_state.get()
    is_fallback = kernel.backend != chosen_backend(current.choice, place.kind).name
    if (new := NEW_OPS.get(op.__name__)) and new.owner == kernel.backend:
        is_fallback = find_backend(new.owner).place != place.kind
    _record(op.__name__, kernel.backend, is_fallback, start_ns, end_ns)


def _record(op: str, backend: str, is_fallback: bool, start_ns: int, end_ns: int) -> None:
    event = _Event(op, backend, is_fallback, start_ns, end_ns, threading.get_native_id())
    for recording in dispatch_state.get().profiles:
        recording._add(event)


def within(op: str, place: Place) -> Override:
    """Show the kernels of a `with` block as the parts of one call."""
    state = dispatch_state.get()
    call = _Decomposed(op, chosen_backend(state.choice, place.kind).name, state.profiles)
    return Override({_around: (*_around.get(), call)})


@contextmanager
def timed(name: str, backend: str, place: Place) -> Iterator[None]:
    """Show a `with` block as one kernel, unless it raises."""
    if not dispatch_state.get().profiles:
        yield
        return
    place._device.synchronize()
    start_ns = time.monotonic_ns()
    with changed_dispatch_state(profiles=()):
        yield
    place._device.synchronize()
    _record(name, backend, False, start_ns, time.monotonic_ns())
