"""Finding out whether this process is one of several ranks, and joining the others if it can."""

from typing import Any, NamedTuple

from oarlock.distributed import _children, _mpi
from oarlock.distributed._launchers import Launch, launch

_IN_A_CHILD = "a rank's child process cannot stand in for it"
_NO_LAUNCHER = "this process has no connection to the launcher, as a rank's child has none"


class Standing(NamedTuple):
    """A process that is not alone has either mpi4py's module, or an obstacle to taking part."""

    rank: int = 0
    size: int = 1
    mpi: Any = None
    obstacle: str = ""


def join() -> Standing:
    launched, mpi = launch(), _mpi.imported()
    if obstacle := _obstacle(launched):
        return _as_onlooker(launched, obstacle)
    if not _mpi.is_running(mpi):
        mpi = launched and _mpi.started(launched)
    if mpi is None:
        return Standing()
    if mpi.COMM_WORLD.size > 1:
        _children.mark_joined(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size)
        return Standing(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size, mpi)
    if launched is not None and launched.is_of_several:
        raise _mpi.unjoined(launched, mpi)
    return Standing()


def _obstacle(launched: Launch | None) -> str | None:
    if _mpi.is_running(mpi := _mpi.imported()):
        is_forked = mpi.COMM_WORLD.size > 1 and _children.is_a_ranks_child(has_started_mpi=True)
        return _IN_A_CHILD if is_forked else None
    if launched is None:
        return None
    if mpi is not None and mpi.Is_finalized():
        return "MPI was finalised before oarlock joined the job"
    if _children.inherited_place() or _children.is_a_ranks_child(has_started_mpi=False):
        return _IN_A_CHILD
    return _NO_LAUNCHER if _children.has_lost_the_launcher() else None


def _as_onlooker(launched: Launch | None, obstacle: str) -> Standing:
    if _mpi.is_running(mpi := _mpi.imported()):
        return Standing(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size, obstacle=obstacle)
    assert launched is not None
    rank, size = _children.inherited_place() or (launched.rank, launched.size)
    if rank is None or size is None:
        raise RuntimeError(f"{launched}, but only mpiexec can say how many, and {obstacle}")
    return Standing(rank, size, obstacle=obstacle)


def could_join() -> bool:
    """Return whether this process is a rank for which others may be waiting."""
    return (launched := launch()) is not None and not _obstacle(launched)
