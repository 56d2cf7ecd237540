"""Loading, starting and finishing the MPI library."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from oarlock.distributed._launchers import Launch


def imported() -> Any:
    """Return mpi4py's module if anyone has imported it, whatever its state."""
    return sys.modules.get("mpi4py.MPI")


def is_running(mpi: Any) -> bool:
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()


def started(launch: Launch) -> Any:
    """Return mpi4py's module, initialised. That waits for all the ranks.

    None if MPI cannot be used and nothing says that there are others.
    """
    try:
        mpi, is_ours_to_start = (imported(), False) if imported() else _load()
    except (ImportError, RuntimeError) as error:  # RuntimeError means no MPI library.
        if not launch.is_of_several:
            return None
        raise ImportError(
            f"{launch}, and they need MPI and its mpiexec: pip install 'oarlock[mpi]' ({error})"
        ) from None
    if mpi.Is_finalized():
        raise RuntimeError(f"{launch}, but another library has finalised MPI")
    if not mpi.Is_initialized():
        if _cannot_speak_pmix(mpi):
            if not launch.is_of_several:
                return None
            raise unjoined(launch, mpi)
        if not is_ours_to_start:
            raise RuntimeError(f"{launch}, but MPI is not initialised: call MPI.Init() first")
        from mpi4py import rc

        level = str(rc.thread_level).upper() if rc.threads else "SINGLE"
        mpi.Init_thread(getattr(mpi, f"THREAD_{level}", mpi.THREAD_MULTIPLE))
        atexit.register(_finish_last, mpi, os.getpid())
    return mpi


def unjoined(launch: Launch, mpi: Any) -> RuntimeError:
    return RuntimeError(
        f"{launch}, but MPI sees only this one: start them with the mpiexec of the library that "
        f"mpi4py loads, {mpi.get_vendor()[0]}. To run alone, unset {launch.variable}"
    )


def _load() -> tuple[Any, bool]:
    """Import mpi4py, and return whether starting and finishing MPI are left to us.

    They are unless the user chose. mpi4py would finish it in forked children too, ending the job.
    """
    from mpi4py import rc

    is_chosen = {"MPI4PY_RC_INITIALIZE", "MPI4PY_RC_FINALIZE"} & os.environ.keys()
    is_ours = not is_chosen and rc.initialize is True and rc.finalize is None
    before, rc.initialize = rc.initialize, False if is_ours else rc.initialize
    try:
        from mpi4py import MPI
    finally:
        rc.initialize = before
    return MPI, is_ours


def _cannot_speak_pmix(mpi: Any) -> bool:
    """MPICH aborts under a PMIx launcher, unless it is linked to a client library."""
    if "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & os.environ.keys():
        with suppress(OSError):
            has_client = b"/libpmi" in Path("/proc/self/maps").read_bytes()
            return mpi.get_vendor()[0] == "MPICH" and not has_client
    return False


def _finish_last(mpi: Any, process: int) -> None:
    """Have C's `exit` finish MPI, since Python's later exit handlers and finalisers may use it."""
    import ctypes

    if os.getpid() == process and not mpi.Is_finalized():
        program = ctypes.CDLL(None)
        finish = getattr(program, "MPI_Finalize", None) or ctypes.CDLL(mpi.__file__).MPI_Finalize
        program["__cxa_atexit"](finish, None, None)
