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
    # By controller. Version 2 has one path for all, which it lists under no name.
    groups: dict[str, str] = {}
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        groups |= dict.fromkeys(controllers.split(","), path)
    for controller, top, mount in _cpu_mounts(root):
        # A container may be shown only the part of the tree from `top` down.
        group, hidden = _parts(groups.get(controller, "")), _parts(top)
        group = group[len(hidden) :] if group[: len(hidden)] == hidden and ".." not in group else []
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controller else ["cpu.max"]
        for depth in range(len(group), -1, -1):
            folder = os.path.join(root, *_parts(mount), *group[:depth])
            match " ".join(_read(folder, name) for name in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield max(1, math.ceil(int(quota) / int(period)))


def _cpu_mounts(root: str | os.PathLike[str]) -> list[tuple[str, str, str]]:
    """Return the controller, the topmost group and the folder of each tree that may set a quota."""
    mounts = []
    for line in _read(root, "proc/self/mountinfo").splitlines():
        place, is_cgroup, system = line.partition(" - cgroup")
        is_version_2 = system.startswith("2 ")
        if is_cgroup and (is_version_2 or "cpu" in system.rpartition(" ")[2].split(",")):
            top, mount = map(_unescaped, place.split(" ")[3:5])
            mounts.append(("" if is_version_2 else "cpu", top, mount))
    if mounts:
        return mounts
    usual = [f"sys/fs/cgroup/{name}" for name in ("cpu", "cpu,cpuacct", "cpuacct,cpu")]
    found = [("cpu", "/", item) for item in usual if os.path.isdir(os.path.join(root, item))]
    return [("", "/", "sys/fs/cgroup"), *found[:1]]


def _unescaped(path: str) -> str:
    for character in " \t\n\\":  # The kernel writes these in octal.
        path = path.replace(f"\\{ord(character):03o}", character)
    return path


def _parts(path: str) -> list[str]:
    return list(filter(None, path.split("/")))


def _read(folder: str | os.PathLike[str], name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
