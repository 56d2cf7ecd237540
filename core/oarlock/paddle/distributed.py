"""Many processes. Start them with `mpiexec`."""

from collections.abc import Callable, Sequence

import oarlock as ol
from oarlock._base.places import current_place
from oarlock.paddle._arguments import export, not_provided

__all__ = ["ParallelEnv", "spawn"]


class ParallelEnv:
    """This process's place among the ranks. As in Paddle, `local_rank` is the same as `rank`."""

    rank = local_rank = property(lambda _: ol.distributed.get_rank())
    world_size = nranks = property(lambda _: ol.distributed.get_world_size())
    device_id = dev_id = property(lambda _: current_place().index)


def spawn(func: Callable[..., object], args: Sequence[object] = (), nprocs: int = -1) -> None:
    """Call `func` in this process, which is one of the ranks that the launcher has started."""
    if nprocs not in (-1, ol.distributed.get_world_size()):
        raise not_provided(f"starting ranks, for which there is `mpiexec -n {nprocs}`,")
    func(*args)


export(globals(), ol.distributed)
