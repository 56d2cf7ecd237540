"""What the benchmarks share: arguments, timing, interleaving with peers, checks and reporting.

A benchmark is a script in this folder. all.py finds it if its name ends in `_speed.py`.

    from harness import best_time, check_close, fastest, report, select

    for case in select(CASES, __doc__):  # The command line's patterns choose the cases.
        ours, theirs = CASES[case]
        check_close(case, ours(), theirs(), 1e-5)
        times = fastest(5, {"oarlock": lambda: best_time(ours), "NumPy": lambda: best_time(theirs)})
        report(case, times.pop("oarlock"), times)

A peer with threads of its own needs its own process. There, `function(name, *arguments)` is a
function of the script's top level, and returns its seconds and its result:

    with Contenders(["oarlock", "PyTorch"]) as contenders:
        times, results = contenders.race(5, function, *arguments)

Importing this module makes the examples and `tests.support` importable.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
CACHE = ROOT / "build" / "benchmarks"  # For models that a benchmark converts.
sys.path[1:1] = str(EXAMPLES), str(ROOT)

# Names the file to which a benchmark adds its figures, as lines of JSON.
FIGURES_VARIABLE = "OARLOCK_BENCHMARK_FIGURES"
_SECONDS_TO_GO_IDLE = 0.1  # Until then, a library's threads spin and would slow the next.

T = TypeVar("T")


def arguments(description: str | None, name: str, meaning: str) -> list[str]:
    """Return the command line's words. `--help` shows the description, and what the words mean."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", metavar=name, help=meaning)
    return parser.parse_args().words


def select(cases: Iterable[str], description: str | None) -> list[str]:
    """Return the cases that match a pattern on the command line, or all if it has none."""
    cases = list(cases)
    patterns = arguments(description, "PATTERN", "run the cases that match a regular expression")
    for pattern in patterns:
        try:
            if not any(re.search(pattern, case) for case in cases):
                sys.exit("\n  ".join([f"no case matches {pattern!r}. The cases are:", *cases]))
        except re.error as error:
            sys.exit(f"{pattern!r} is not a regular expression: {error}")
    return [case for case in cases if any(re.search(item, case) for item in patterns or [""])]


def mean_time(call: Callable[[], Any], calls: int = 1) -> float:
    """Return the mean seconds of so many calls, for what is too quick to time alone."""
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def best_time(call: Callable[[], Any], seconds: float = 0.1, calls: int = 1) -> float:
    """Return the seconds of the fastest call, out of at least so many calls and so many seconds."""
    deadline, times = time.perf_counter() + seconds, []
    while len(times) < calls or time.perf_counter() < deadline:
        times.append(mean_time(call))
    return min(times)


def interleave(rounds: int, turns: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Call each once per round, so that a busy moment favours none. Return all that they gave."""
    results: dict[str, list[T]] = {name: [] for name in turns}
    for name, turn in [*turns.items()] * rounds:
        results[name].append(turn())
    return results


def fastest(rounds: int, timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Interleave functions that return seconds, and return the least that each gave."""
    return {name: min(times) for name, times in interleave(rounds, timers).items()}


class Contenders(ExitStack):
    """A process for each name, for the length of a `with` block."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        context = multiprocessing.get_context("spawn")
        self.pools = {name: self.enter_context(ProcessPoolExecutor(1, context)) for name in names}

    def take_turns(
        self, rounds: int, function: Callable[..., T], *arguments: Any
    ) -> dict[str, list[T]]:
        """Return, by name, what `function(name, *arguments)` gave in each round."""

        def turn(name: str) -> T:
            result = self.pools[name].submit(function, name, *arguments).result()
            time.sleep(_SECONDS_TO_GO_IDLE)
            return result

        return interleave(rounds, {name: partial(turn, name) for name in self.pools})

    def race(
        self, rounds: int, function: Callable[..., tuple[float, T] | None], *arguments: Any
    ) -> tuple[dict[str, float], dict[str, T]]:
        """Return, by name, the best seconds and the last result that `function` gave.

        A contender for which it returns None is left out.
        """
        turns = self.take_turns(rounds, function, *arguments)
        turns = {name: results for name, results in turns.items() if results[0] is not None}
        times = {name: min(seconds for seconds, _ in results) for name, results in turns.items()}
        return times, {name: results[-1][1] for name, results in turns.items()}

    def peaks(self) -> dict[str, float]:
        """Return each process's peak memory so far, in MB."""
        return {name: pool.submit(peak_megabytes).result() for name, pool in self.pools.items()}


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def check_close(case: str, found: Any, expected: Any, tolerance: float) -> None:
    """Stop the benchmark unless the shapes are equal and every element is within `tolerance`."""
    import numpy as np

    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        sys.exit(f"{case}: the results have shapes {found.shape} and {expected.shape}")
    if not (error := np.abs(found - expected).max()) <= tolerance:
        sys.exit(f"{case}: the results differ by {error:.1e}")


def amount(value: float, unit: str) -> str:
    if unit == "s":
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def report(
    case: str, ours: float, peers: Mapping[str, float], unit: Literal["s", "MB"] = "s"
) -> None:
    """Print oarlock's time or memory beside each peer's, and pass it on to all.py's tables."""
    others = (
        f"{name} {amount(value, unit)} ({value / ours:.2f}x)" for name, value in peers.items()
    )
    print(f"{case}: oarlock {amount(ours, unit)}", *others, sep=", ", flush=True)
    if path := os.environ.get(FIGURES_VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            figure = {"case": case, "unit": unit, "ours": ours, "peers": dict(peers)}
            print(json.dumps(figure), file=file)
