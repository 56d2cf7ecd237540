"""How many threads the pool uses."""

import math
import operator
import os
from collections.abc import Iterator

from oarlock import _native

_is_configured = False
_is_default = True  # Until the user chooses a count.


def set_num_threads(count: int) -> None:
    """Set how many threads an op may use, the calling one included. Results do not depend on it."""
    global _is_configured, _is_default
    if not hasattr(count, "__index__"):
        raise TypeError(f"set_num_threads: count must be an int, got {count!r}")
    if not 1 <= operator.index(count) <= _native.MAX_THREADS:
        raise ValueError(
            f"set_num_threads: count must be from 1 to {_native.MAX_THREADS}, got {count}"
        )
    _native.set_thread_count(count)
    _is_configured, _is_default = True, False


def get_num_threads() -> int:
    """Return how many threads an op may use."""
    configure_threads()
    return _native.thread_count()


def configure_threads() -> None:
    """Apply OARLOCK_NUM_THREADS or the default, unless a count has been set."""
    if _is_configured:
        return
    setting = os.environ.get("OARLOCK_NUM_THREADS", "").strip()
    if not setting:
        _set_default(len(usable_cores()), processes=1)
    elif setting.isdecimal() and 1 <= int(setting) <= _native.MAX_THREADS:
        set_num_threads(int(setting))
    else:
        raise ValueError(
            f"OARLOCK_NUM_THREADS must be a number from 1 to {_native.MAX_THREADS}, got {setting!r}"
        )


def share_cores(cores_of_each: list[set[int]]) -> None:
    """Leave the other processes of a job their part of the host, unless a count was chosen.

    It is given the usable cores of each, this one's included.
    """
    configure_threads()
    if _is_default:
        shares = (1 / sum(core in cores for cores in cores_of_each) for core in usable_cores())
        _set_default(math.floor(round(sum(shares), 6)), len(cores_of_each))


def _set_default(cores: int, processes: int) -> None:
    global _is_configured
    quotas = (limit // processes for limit in cgroup_limits())
    _native.set_thread_count(max(1, min(cores, _native.MAX_THREADS, *quotas)))
    _is_configured = True


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cgroup_limits(root: str | os.PathLike[str] = "/") -> Iterator[int]:
    """Yield, in whole cores, the CPU quota of this process's cgroups and of their ancestors."""
    mount = os.path.join(root, "sys/fs/cgroup")
    for entry in _words(root, "proc/self/cgroup"):
        group = list(filter(None, entry.split(":", 2)[-1].split("/")))
        for depth in range(len(group), -1, -1):
            folder = group[:depth]
            match _words(mount, *folder, "cpu.max") or [
                *_words(mount, "cpu", *folder, "cpu.cfs_quota_us"),
                *_words(mount, "cpu", *folder, "cpu.cfs_period_us"),
            ]:
                case [quota, period] if quota.isdecimal() and period.isdecimal():
                    yield max(1, math.ceil(int(quota) / int(period)))


def _words(folder: str | os.PathLike[str], *names: str) -> list[str]:
    try:
        with open(os.path.join(folder, *names), errors="replace") as file:
            return file.read().split()
    except OSError:
        return []
