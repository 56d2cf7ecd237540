"""Timing libraries in turns, each in a process of its own."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from reporting import peak_megabytes

sys.path.append(str(Path(__file__).parent.parent))  # For `tests.support`.

_SECONDS_TO_GO_IDLE = 0.1  # Until then, a library's threads spin and would slow the next.


class Contenders(ExitStack):
    """A process for each name, for the length of a `with` block."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        context = multiprocessing.get_context("spawn")
        self._pools = {name: self.enter_context(ProcessPoolExecutor(1, context)) for name in names}

    def take_turns(
        self, rounds: int, function: Callable[..., Any], *arguments: Any
    ) -> dict[str, list[Any]]:
        """Return, by name, what `function(name, *arguments)` gave in each round."""
        results: dict[str, list[Any]] = {name: [] for name in self._pools}
        for name, pool in [*self._pools.items()] * rounds:
            results[name].append(pool.submit(function, name, *arguments).result())
            time.sleep(_SECONDS_TO_GO_IDLE)
        return results

    def peaks(self) -> dict[str, float]:
        """Return each process's peak memory so far, in MB."""
        return {name: pool.submit(peak_megabytes).result() for name, pool in self._pools.items()}
