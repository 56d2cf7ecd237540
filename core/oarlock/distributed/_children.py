"""Telling a rank from its children, which inherit the launcher's variables.

MPI aborts or hangs if two processes join as one rank. A rank may itself be the child of a shell or
of another wrapper.
"""

import errno
import os
import select
import socket
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from oarlock.distributed._launchers import IDENTIFYING_VARIABLES

# "KEY RANK SIZE", which a rank that has joined leaves to its descendants.
_JOINED = "_OARLOCK_JOINED"
_MPI4PY, _OARLOCK = b"/mpi4py/MPI.", b"/oarlock/_native."


def mark_joined(rank: int, size: int) -> None:
    os.environ[_JOINED] = f"{_key()} {rank} {size}"


def inherited_place() -> tuple[int, int] | None:
    """Return the rank and the size with which an ancestor joined this job, if one did."""
    match os.environ.get(_JOINED, "").split():
        case [key, rank, size] if key == _key() and rank.isdecimal() and size.isdecimal():
            return int(rank), int(size)
    return None


def _key() -> str:
    """Return what tells this rank from those of a job that it launches."""
    values: list[object] = list(map(os.environ.get, IDENTIFYING_VARIABLES))
    with suppress(KeyError, ValueError, OverflowError, OSError):
        values.append(os.fstat(int(os.environ["PMI_FD"])).st_ino)
    return f"{zlib.crc32(ascii(values).encode()):08x}"


def is_a_ranks_child(has_started_mpi: bool) -> bool:
    """Return whether an ancestor within this rank has joined the job, or may yet."""
    libraries = [_MPI4PY] if has_started_mpi else [_MPI4PY, _OARLOCK]
    with suppress(OSError):
        own, ancestor = _identity(Path("/proc/self")), Path(f"/proc/{os.getppid()}")
        while _identity(ancestor) == own and own[0]:
            if any(map((ancestor / "maps").read_bytes().__contains__, libraries)):
                return True
            parent = (ancestor / "stat").read_bytes().rpartition(b")")[2].split()[1]
            ancestor = Path(f"/proc/{int(parent)}")
    return False


def _identity(process: Path) -> tuple[set[bytes], str | None]:
    starts = tuple(f"{name}=".encode() for name in IDENTIFYING_VARIABLES)
    entries = (process / "environ").read_bytes().split(b"\0")
    descriptor = os.environ.get("PMI_FD")
    connection = descriptor and os.readlink(process / "fd" / descriptor)
    return {entry for entry in entries if entry.startswith(starts)}, connection


def has_lost_the_launcher() -> bool:
    """Return whether the variables name a connection to MPICH's launcher that cannot be made."""
    if descriptor := os.environ.get("PMI_FD"):
        return not (descriptor.isdecimal() and _is_inherited_connection(int(descriptor)))
    host, _, port = os.environ.get("PMI_PORT", "").rpartition(":")
    return host in ("localhost", "127.0.0.1", socket.gethostname()) and _is_free(port)


def _is_inherited_connection(descriptor: int) -> bool:
    try:
        # What Python opened under the same number is not inheritable.
        if not (stat.S_ISSOCK(os.fstat(descriptor).st_mode) and os.get_inheritable(descriptor)):
            return False
    except (OSError, OverflowError):
        return False
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    return not poller.poll(0)


def _is_free(port: str) -> bool:
    """By binding, since the launcher would take a connection for a rank."""
    try:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", int(port)))
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    except (ValueError, OverflowError):
        pass
    return True
