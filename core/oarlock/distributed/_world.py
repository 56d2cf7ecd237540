"""MPI start-up, checking that ranks make the same calls, and shutdown."""

import atexit
import os
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from oarlock._base.threads import share_cores, usable_cores

# Environment variables set by the launchers of MPICH, Open MPI and Slurm.
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_LAUNCHED_VARIABLES = (*_SIZE_VARIABLES, "PMIX_RANK")

_DESCRIPTION_BYTES = 160
_EXITING = "is exiting"
_SPIN_SECONDS = 0.002
_LONGEST_SLEEP = 0.01


class World:
    """All the ranks of a job. `mpi` is mpi4py's module, and None for a rank that is alone."""

    def __init__(self, mpi: Any = None) -> None:
        self.mpi = mpi
        # A communicator of our own, so that our messages never meet the user's.
        self.communicator = mpi and mpi.COMM_WORLD.Dup()
        self.rank: int = self.communicator.rank if mpi else 0
        self.size: int = self.communicator.size if mpi else 1
        self._process = os.getpid()

    def agree(self, call: str, details: object = None) -> None:
        """Wait for every rank. RuntimeError, on all of them, unless they make the same call.

        MPI itself would hang, or mix up unrelated memory. `details` are compared but not shown.
        """
        if self.size == 1:
            return
        if os.getpid() != self._process:
            raise RuntimeError(f"{call}: a forked process cannot stand in for rank {self.rank}")
        calls = self._exchange(f"calls {call}", details)
        other = next((rank for rank, item in enumerate(calls) if item != calls[0]), None)
        if other is not None:
            first, second = (calls[rank].partition("\0")[0] for rank in (0, other))
            second = f"{second}, but with other tensors" if first == second else second
            raise RuntimeError(
                f"the ranks must make the same calls, but rank 0 {first} and rank {other} {second}"
            )

    def _exchange(self, text: str, details: object = None) -> list[str]:
        import zlib

        digest = b"%08x" % zlib.crc32(ascii((text, details)).encode())
        shown = text.encode(errors="replace")[: _DESCRIPTION_BYTES - len(digest) - 1]
        own = shown.ljust(_DESCRIPTION_BYTES - len(digest), b"\0") + digest
        gathered = bytearray(len(own) * self.size)
        _wait_for(self.communicator.Iallgather(own, gathered))
        starts = range(0, len(gathered), len(own))
        return [gathered[start : start + len(own)].decode(errors="replace") for start in starts]

    def _leave(self) -> None:
        """Fail the other ranks' collective calls until they exit too."""
        if os.getpid() == self._process and not self.mpi.Is_finalized():
            while len(set(self._exchange(_EXITING))) > 1:
                pass

    def _end_the_job_on_errors(self) -> None:
        report = sys.excepthook

        def report_and_abort(*exception: Any) -> None:
            if os.getpid() != self._process or self.mpi.Is_finalized():
                report(*exception)
                return
            try:
                with suppress(Exception):
                    sys.stdout.flush()
                print(f"Rank {self.rank} of {self.size} failed:", file=sys.stderr)
                report(*exception)
                sys.stderr.flush()
                time.sleep(0.2)  # The launcher drops output that it has not yet forwarded.
            finally:
                self.mpi.COMM_WORLD.Abort(1)

        sys.excepthook = report_and_abort
        atexit.unregister(_end_the_job_if_crashed)
        atexit.register(self._leave)

    def _share_the_hosts_cores(self) -> None:
        host = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED)
        share_cores(host.allgather(usable_cores()))
        host.Free()


def _wait_for(request: Any) -> None:
    """Poll and sleep: MPI's own wait spins, taking a core from the rank that is awaited."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, _LONGEST_SLEEP))


@cache
def world() -> World:
    """Return the job's ranks. The first call waits for all of them."""
    if "mpi4py.MPI" not in sys.modules and not any(map(os.environ.get, _LAUNCHED_VARIABLES)):
        return World()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError means no MPI library.
        raise ImportError(
            f"running under mpiexec needs MPI: pip install 'oarlock[mpi]' ({error})"
        ) from None
    joined = World(MPI)
    for name in _SIZE_VARIABLES:
        if joined.size == 1 and os.environ.get(name, "1") != "1":
            raise RuntimeError(
                f"{name} says that {os.environ[name]} ranks were started, but MPI sees only this "
                f"one: use the mpiexec of the library that mpi4py loads, {MPI.get_vendor()[0]}"
            )
    if joined.size > 1:
        joined._end_the_job_on_errors()
        joined._share_the_hosts_cores()
    return joined


def _end_the_job_if_crashed(process: int) -> None:
    """Abort the job if this rank fails before MPI is initialised.

    MPICH's launcher would leave the other ranks waiting, unless a signal kills this one.
    """
    import signal

    # The interpreter sets `last_value` when it reports an uncaught exception.
    if hasattr(sys, "last_value") and os.getpid() == process:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        signal.raise_signal(signal.SIGKILL)


def _is_one_of_mpichs_ranks() -> bool:
    """A rank's children inherit its environment, but not its socket to the launcher."""
    try:
        has_socket = stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
        return has_socket and int(os.environ["PMI_SIZE"]) > 1
    except (KeyError, ValueError, OSError):
        return False


if _is_one_of_mpichs_ranks():
    atexit.register(_end_the_job_if_crashed, os.getpid())
