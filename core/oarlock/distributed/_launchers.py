"""What the launcher's environment variables say about this process."""

import os
from typing import NamedTuple

# Each pair is the variable for a rank's number, and that for the job's size.
_MPI_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, and srun --mpi=pmi2.
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)
# These know nothing of MPI. Their names are common ones, so it takes both to believe them.
_OTHER_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),  # torchrun and its kin.
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
)
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers a batch script and salloc's shell above this.

# Together, these are equal in a rank and in its children, and differ in its launcher.
IDENTIFYING_VARIABLES = (
    *(name for pair in (*_MPI_LAUNCHERS, *_OTHER_LAUNCHERS) for name in pair),
    *("PMI_ID", "PMI_PORT", "PALS_RANKID", "PMIX_RANK", "PMIX_NAMESPACE"),
    *("SLURM_PROCID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS"),
)


class Launch(NamedTuple):
    """A process's place in its job, as far as the launcher's `variable` and its kin tell it."""

    variable: str
    rank: int | None
    size: int | None = None
    on_this_host: int | None = None

    @property
    def is_of_several(self) -> bool:
        return bool(self.rank) or (self.size or self.on_this_host or 1) > 1

    def __str__(self) -> str:
        started = f"{self.size or 'several'} ranks were" if self.is_of_several else "a rank was"
        return f"{self.variable} says that {started} started"


def launch() -> Launch | None:
    """Return None unless a launcher started this process, and may have started others with it."""
    # Any launcher may run within one task of srun's, and the others within one rank of MPI's.
    by_mpi = _by_mpi()
    if by_mpi is not None and by_mpi.is_of_several:
        return by_mpi
    found = _by_another() or by_mpi or _by_srun()
    return None if found is None or found.size == 1 else found


def _by_mpi() -> Launch | None:
    if (rank := _number("PMI_ID")) is not None and os.environ.get("PMI_PORT"):
        return Launch("PMI_PORT", rank, on_this_host=_number("MPI_LOCALNRANKS"))
    for rank_variable, size_variable in _MPI_LAUNCHERS:
        if size := _number(size_variable):
            return Launch(size_variable, _number(rank_variable) if size > 1 else 0, size)
    if (rank := _number("PALS_RANKID")) is not None:
        return Launch("PALS_RANKID", rank, on_this_host=_number("PALS_LOCAL_SIZE"))
    is_sruns = os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")
    if (rank := _number("PMIX_RANK")) is not None and not is_sruns:
        return Launch("PMIX_RANK", rank)
    return None


def _by_another() -> Launch | None:
    for rank_variable, size_variable in _OTHER_LAUNCHERS:
        rank, size = _number(rank_variable), _number(size_variable) or 1
        if rank is not None and size > 1 and rank < size:
            return Launch(size_variable, rank, size)
    return None


def _by_srun() -> Launch | None:
    rank, step = _number("SLURM_PROCID"), _number("SLURM_STEP_ID")
    is_special = step is not None and step >= _FIRST_SPECIAL_STEP
    if not rank and (is_special or "SLURM_PTY_PORT" in os.environ):
        return None  # With --pty, one task has the terminal, and the others do not see its input.
    if size := _number("SLURM_STEP_NUM_TASKS"):
        return Launch("SLURM_STEP_NUM_TASKS", rank, size)
    # This is the size of the allocation, which a batch script's lone process is told too.
    if (size := _number("SLURM_NTASKS")) and (rank or step is not None):
        return Launch("SLURM_NTASKS", rank, size)
    return None


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None
