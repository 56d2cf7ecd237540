"""How much of the cores that a timing needs went to other processes."""

import os
from pathlib import Path
from typing import NamedTuple

_STATISTICS = Path("/proc/stat")
# Above this share, times are likely to be too long and ratios to be skewed.
TOO_BUSY = 0.25


class Usage(NamedTuple):
    """Seconds so far, summed over the cores that this process may use."""

    cores: int
    elapsed: float
    idle: float
    ours: float


def usage(our_seconds: float) -> Usage | None:
    """Return None where the system does not say."""
    try:
        lines = _STATISTICS.read_text().splitlines()
        usable = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    except (OSError, AttributeError):
        return None
    # Ticks of user, nice, system, idle, iowait, irq, softirq and steal.
    rows = [list(map(int, row[1:9])) for row in map(str.split, lines) if usable & set(row[:1])]
    tick = 1 / os.sysconf("SC_CLK_TCK")
    elapsed, idle = sum(map(sum, rows)), sum(sum(row[3:5]) for row in rows)
    return Usage(len(rows), elapsed * tick, idle * tick, our_seconds)


def busy_share(before: Usage | None, after: Usage | None, threads: int) -> float | None:
    """Return 0 if a core was free for each thread throughout, and 1 if none ever was."""
    if before is None or after is None or after.elapsed <= before.elapsed:
        return None
    wanted = (after.elapsed - before.elapsed) * min(threads / after.cores, 1)
    available = after.idle - before.idle + after.ours - before.ours
    return max(0.0, 1 - available / wanted)
