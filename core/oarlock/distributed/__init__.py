"""Many processes and machines, on MPI. Without a launcher there is one rank."""

from oarlock.distributed._collectives import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    get_rank,
    get_world_size,
    init_parallel_env,
)
from oarlock.distributed._transfers import ReduceOp

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
]
