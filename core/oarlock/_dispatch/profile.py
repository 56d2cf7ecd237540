"""Recording which kernels ran, and for how long."""

import os
import threading
from dataclasses import dataclass, replace
from typing import NamedTuple

from oarlock._base.modes import ContextGuard
from oarlock._base.places import Place
from oarlock._dispatch.choice import DispatchGuard, chosen_backend, dispatch_state
from oarlock._dispatch.discovery import find_backend
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._native import Kernel, Op

# Totals go on past this many calls, but the trace does not.
MOST_TRACE_EVENTS = 1_000_000


@dataclass
class ProfileRow:
    """The totals for one op on one backend. `fallbacks` counts calls made as a fallback."""

    op: str
    backend: str
    calls: int = 0
    seconds: float = 0.0
    fallbacks: int = 0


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

    @property
    def rows(self) -> list[ProfileRow]:
        """One row for each op and backend, the slowest first."""
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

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
        table = [("op", "backend", "calls", "total ms", "fallbacks")] + [
            (row.op, row.backend, str(row.calls), f"{row.seconds * 1e3:.3f}", str(row.fallbacks))
            for row in self.rows
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(map("{:{}{}}".format, cells, "<<>>>", widths)) for cells in table
        )

    def __copy__(self) -> "Profile":
        copy = Profile()
        copy._rows = {key: replace(row) for key, row in self._rows.items()}
        copy._events = list(self._events)
        return copy

    def _add(self, event: _Event) -> None:
        row = self._rows.setdefault((event.op, event.backend), ProfileRow(event.op, event.backend))
        row.calls += 1
        row.seconds += (event.end_ns - event.start_ns) / 1e9
        row.fallbacks += event.is_fallback
        if len(self._events) < MOST_TRACE_EVENTS:
            self._events.append(event)


def profile() -> ContextGuard[Profile]:
    """Record the kernels that this thread or task runs within a `with` block.

    On a device it waits for each kernel, so that the times are the kernels' own.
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
    event = _Event(
        op.__name__, kernel.backend, is_fallback, start_ns, end_ns, threading.get_native_id()
    )
    for recording in current.profiles:
        recording._add(event)
