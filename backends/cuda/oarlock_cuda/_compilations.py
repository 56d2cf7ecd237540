"""What `oarlock check cuda --compile-only` runs."""

from collections.abc import Callable
from functools import partial

from oarlock_cuda import _toolkit

ARCHITECTURES = (80, 90)
# Starting the compiler takes as long as a simple kernel does.
_KERNELS_AT_ONCE = 16


def compilations(sources: list[str]) -> dict[str, Callable[[], object]]:
    """Return the jobs that compile every kernel for every architecture, by their labels."""
    jobs: dict[str, Callable[[], object]] = {}
    for architecture in ARCHITECTURES:
        for start in range(0, len(sources), _KERNELS_AT_ONCE):
            batch = sources[start : start + _KERNELS_AT_ONCE]
            label = f"kernels {start + 1} to {start + len(batch)} for sm_{architecture}"
            jobs[label] = partial(
                _toolkit.compile_source, "".join(batch), architecture, _toolkit.QUICKLY
            )
    return jobs
