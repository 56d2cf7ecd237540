"""Collective operations, which all ranks call together. They record no gradients."""

import operator

from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._native import Tensor
from oarlock.distributed._transfers import ReduceOp, gathered, overwrite_from, reduced
from oarlock.distributed._world import World, world


def init_parallel_env() -> None:
    """Join the other ranks, and take a share of the host's cores.

    From then on, an uncaught exception on any rank ends the job. The other functions call this.
    """
    world()


def get_rank(group: None = None) -> int:
    """Return this process's number, from 0."""
    return whole_world("get_rank", group).rank


def get_world_size(group: None = None) -> int:
    """Return how many ranks there are."""
    return whole_world("get_world_size", group).size


def barrier(group: None = None) -> None:
    """Wait until every rank has called this."""
    whole_world("barrier", group).agree("barrier()")


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> None:
    """Overwrite `tensor` with its combination over the ranks. NaN spreads.

    Half precision is combined in float32.
    """
    ranks = whole_world("all_reduce", group, sync_op)
    described = _described("all_reduce", tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: op must be a member of ReduceOp, got {op!r}")
    kind = tensor.dtype.kind
    if (op is ReduceOp.AVG and kind not in ("float", "complex")) or (
        op in (ReduceOp.MAX, ReduceOp.MIN) and kind == "complex"
    ):
        raise TypeError(f"all_reduce: {op} does not take {tensor.dtype.name}")
    ranks.agree(f"all_reduce({described}, {op})")
    with eagerly():
        tensor.set_value(reduced(tensor, op))


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> None:
    """Overwrite `tensor` with the elements that it has on the rank `src`."""
    ranks = whole_world("broadcast", group, sync_op)
    described = _described("broadcast", tensor)
    if not hasattr(src, "__index__"):
        raise TypeError(f"broadcast: src must be an int, got {src!r}")
    if not 0 <= (src := operator.index(src)) < ranks.size:
        raise ValueError(f"broadcast: src must be a rank from 0 to {ranks.size - 1}, got {src}")
    ranks.agree(f"broadcast({described}, src={src})")
    with eagerly():
        overwrite_from(src, tensor)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> None:
    """Make `tensor_list` hold a copy of each rank's `tensor`, in the order of the ranks."""
    ranks = whole_world("all_gather", group, sync_op)
    if not isinstance(tensor_list, list):
        raise TypeError(f"all_gather: tensor_list must be a list, got {type(tensor_list).__name__}")
    ranks.agree(f"all_gather({_described('all_gather', tensor)})")
    with eagerly():
        tensor_list[:] = gathered(tensor)


def whole_world(caller: str, group: object, sync_op: bool = True) -> World:
    if not caller.startswith("get_"):
        refuse_in_trace(caller)
    if group is not None:
        raise ValueError(f"{caller}: group must be None, for all the ranks, got {group!r}")
    if not sync_op:
        raise ValueError(f"{caller}: sync_op must be True, since every call waits for its result")
    return world()


def _described(caller: str, tensor: object) -> str:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{caller}: tensor must be a Tensor, got {type(tensor).__name__}")
    return f"{tensor.dtype.name} of shape {tensor.shape}"
