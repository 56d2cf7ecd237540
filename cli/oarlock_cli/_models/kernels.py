"""Where the time of a model's run goes."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import oarlock
from oarlock_cli._terminal import duration, print_table

_MOST_RUNS, _ENOUGH_SECONDS = 5, 1.0


@dataclass(frozen=True)
class Kernel:
    """One entry of `kernels` in the JSON. docs/cli.md describes the fields."""

    op: str
    backend: str
    calls: int
    seconds: float
    fallbacks: int
    parts: list["Kernel"]


def _kernel(row: Any) -> Kernel:
    parts = list(map(_kernel, row.parts))
    return Kernel(row.op, row.backend, row.calls, row.seconds, row.fallbacks, parts)


def seconds_in(kernels: Sequence[Kernel]) -> float:
    return sum(item.seconds for item in kernels)


def profiled(run: Callable[[], object]) -> list[Kernel]:
    """Return the kernels of the quickest of a few runs. The model must have run before."""
    runs: list[list[Kernel]] = []
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    while not runs or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        with oarlock.profile() as recording:
            run()
        runs.append(list(map(_kernel, recording.tree)))
    return min(runs, key=seconds_in)


def walk(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    for item in kernels:
        yield item
        yield from walk(item.parts)


def print_kernels(kernels: Sequence[Kernel]) -> None:
    total = seconds_in(kernels) or 1
    rows = [
        [
            item.op,
            item.backend
            + (" (decomposition)" if item.parts else " (fallback)" * (item.fallbacks > 0)),
            str(item.calls),
            duration(item.seconds),
            f"{item.seconds / total:.1%}",
        ]
        for item in kernels
    ]
    print_table(["op", "backend", "calls", "time", "share"], rows, text_columns=2)
