"""The job's ranks: checking that they make the same calls, and ending together."""

import atexit
import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from oarlock._base.threads import share_cores, usable_cores

_DESCRIPTION_BYTES = 160
_EXITING = "is exiting"
_SPIN_SECONDS = 0.002
_LONGEST_SLEEP = 0.01


class World:
    """All the ranks of a job.

    `mpi` is mpi4py's module. It is None for a rank that is alone, and for a process that knows
    its place but has an `obstacle` to taking part.
    """

    def __init__(self, rank: int, size: int, mpi: Any, obstacle: str) -> None:
        self.rank, self.size, self.mpi = rank, size, mpi
        # A communicator of our own, so that our messages never meet the user's.
        self.communicator = mpi and mpi.COMM_WORLD.Dup()
        self._obstacle = obstacle
        self._process = os.getpid()
        self._has_left = False

    def agree(self, call: str, details: object = None) -> None:
        """Wait for every rank. RuntimeError, on all of them, unless they make the same call.

        MPI itself would hang, or mix up unrelated memory. `details` are compared but not shown.
        """
        if self.size == 1:
            return
        if obstacle := self._present_obstacle():
            raise RuntimeError(f"{call} on rank {self.rank} of {self.size}: {obstacle}")
        calls = self._exchange(f"calls {call}", details)
        other = next((rank for rank, item in enumerate(calls) if item != calls[0]), None)
        if other is not None:
            first, second = (calls[rank].partition("\0")[0] for rank in (0, other))
            second = f"{second}, but with other tensors" if first == second else second
            raise RuntimeError(
                f"the ranks must make the same calls, but rank 0 {first} and rank {other} {second}"
            )

    def _present_obstacle(self) -> str:
        if os.getpid() != self._process:
            return "a forked process cannot stand in for a rank"
        return self._obstacle or ("MPI has been finalised" if self.mpi.Is_finalized() else "")

    def _exchange(self, text: str, details: object = None) -> list[str]:
        import zlib

        digest = b"%08x" % zlib.crc32(ascii((text, details)).encode())
        shown = text.encode(errors="replace")[: _DESCRIPTION_BYTES - len(digest) - 1]
        own = shown.ljust(_DESCRIPTION_BYTES - len(digest), b"\0") + digest
        gathered = bytearray(len(own) * self.size)
        _wait_for(self.communicator.Iallgather(own, gathered))
        starts = range(0, len(gathered), len(own))
        return [gathered[start : start + len(own)].decode(errors="replace") for start in starts]

    def _leave(self, *_: object) -> None:
        """Fail the other ranks' collective calls until they exit too."""
        if not self._has_left and not self._present_obstacle():
            self._has_left = True
            while len(set(self._exchange(_EXITING))) > 1:
                pass

    def _end_the_job_on_errors(self) -> None:
        from oarlock.distributed._aborting import abort_the_job

        report = sys.excepthook

        def report_and_abort(*exception: Any) -> None:
            if self._present_obstacle():
                report(*exception)
                return
            try:
                with suppress(Exception):
                    sys.stdout.flush()
                print(f"Rank {self.rank} of {self.size} failed:", file=sys.stderr)
                report(*exception)
            finally:
                abort_the_job()

        sys.excepthook = report_and_abort
        atexit.unregister(_end_the_job_if_crashed)
        atexit.register(self._leave)
        # MPI_Finalize first deletes these attributes, and then waits for the other ranks.
        self.mpi.COMM_SELF.Set_attr(self.mpi.Comm.Create_keyval(delete_fn=self._leave), None)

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
    """Return the job's ranks. A rank's first call waits for all of them."""
    from oarlock.distributed._joining import join

    ranks = World(*join())
    if ranks.mpi is not None:
        ranks._end_the_job_on_errors()
        ranks._share_the_hosts_cores()
    return ranks


def _end_the_job_if_crashed(process: int) -> None:
    # The interpreter sets `last_value` when it reports an uncaught exception.
    if hasattr(sys, "last_value") and os.getpid() == process:
        from oarlock.distributed._aborting import abort_the_job
        from oarlock.distributed._joining import could_join

        if could_join():
            abort_the_job()


def end_the_job_on_a_crash() -> None:
    """Cover the time before this rank joins, in which MPICH's launcher would miss its failure."""
    atexit.register(_end_the_job_if_crashed, os.getpid())
