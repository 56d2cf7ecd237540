"""What each rank runs. The argument names a function here."""

import copy
import math
import sys
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import oarlock as ol
from oarlock import distributed as dist
from oarlock import nn
from oarlock.distributed import ReduceOp, _transfers
from oarlock.nn import functional as F

DTYPES = ol.__array_namespace_info__().dtypes().values()
BATCH = 12


def each_rank(function):
    return [function(rank) for rank in range(dist.get_world_size())]


def gather(tensor):
    dist.all_gather(parts := [], tensor)
    return [part.tolist() for part in parts]


def check_every_dtype(place):
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    functions = {"SUM": ol.sum, "PROD": ol.prod, "MAX": ol.max, "MIN": ol.min, "AVG": ol.mean}
    for dtype in [*DTYPES, ol.float16, ol.bfloat16]:
        values = each_rank(lambda rank: ol.asarray([[0, 1, rank], [3, rank + 1, 2]]).astype(dtype))  # noqa: B023

        def own(values=values):
            return values[rank].clone().to(place).T[::-1]

        for op in ReduceOp:
            if (op.name, dtype.kind) in [("MAX", "complex"), ("MIN", "complex")] or (
                op is ReduceOp.AVG and dtype.kind not in ("float", "complex")
            ):
                with pytest.raises(TypeError, match=f"does not take {dtype.name}"):
                    dist.all_reduce(own(), op)
                continue
            dist.all_reduce(x := own(), op)
            expected = functions[op.name](ol.stack(values), axis=0).astype(dtype).T[::-1]
            assert x.tolist() == expected.tolist(), (dtype, op)
        dist.broadcast(x := own(), last)
        assert x.tolist() == values[last].T[::-1].tolist()
        dist.all_gather(parts := ["stale"], own())
        assert [(part.place, part.dtype, part.tolist()) for part in parts] == [
            (x.place, dtype, item.T[::-1].tolist()) for item in values
        ]


def check_edge_values():
    rank, size = dist.get_rank(), dist.get_world_size()
    for op in (ReduceOp.MAX, ReduceOp.MIN):
        dist.all_reduce(x := ol.where(ol.arange(size) == rank, math.nan, ol.ones([size])), op)
        assert x.isnan().all()
    dist.all_reduce(x := ol.asarray(2**63 if rank == 0 else 1, "uint64"), ReduceOp.MAX)
    assert x.item() == 2**63
    dist.all_reduce(x := ol.asarray(60000, "float16"), ReduceOp.AVG)
    assert x.item() == 60000
    dist.all_reduce(x := ol.full([300_001], rank + 1.0), ReduceOp.MAX)
    assert (x == size).all()
    dist.all_reduce(empty := ol.zeros([2, 0]))
    dist.broadcast(empty, 0)
    assert gather(empty) == [[[], []]] * size and gather(ol.asarray(rank)) == each_rank(int)


class OlderMpi:
    """Acts as an MPI with 32-bit counts, on a smaller scale, whose narrow sums saturate."""

    LIMIT = 48

    def __init__(self, communicator):
        self.communicator = communicator

    def __getattr__(self, name):
        return getattr(self.communicator, name)

    def Allreduce(self, source, data, method):
        assert data.nbytes <= 4 * self.LIMIT
        assert data.itemsize >= 4 or not method.is_predefined
        self.communicator.Allreduce(source, data, method)

    def Bcast(self, data, source):
        assert data.nbytes <= self.LIMIT
        self.communicator.Bcast(data, source)

    def Allgatherv(self, own, target):
        assert target[0].nbytes <= self.LIMIT
        self.communicator.Allgatherv(own, target)


def check_pieces_and_wrapping():
    rank, ranks = dist.get_rank(), _transfers.world()
    functions = {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum}
    with (
        mock.patch.object(_transfers, "_PIECE_BYTES", OlderMpi.LIMIT),
        mock.patch.object(ranks, "communicator", OlderMpi(ranks.communicator)),
    ):
        for dtype in ["int8", "uint8", "int16", "uint16", "int64"]:
            values = np.random.default_rng(0).integers(0, 2**16, (ranks.size, 101)).astype(dtype)
            for name, function in functions.items():
                dist.all_reduce(x := ol.to_tensor(values[rank]), ReduceOp[name])
                assert x.tolist() == function.reduce(values, dtype=dtype).tolist(), (dtype, name)
            dist.broadcast(x := ol.to_tensor(values[rank]), 1)
            assert x.tolist() == values[1].tolist()
            assert gather(ol.to_tensor(values[rank])) == values.tolist()
        uneven = _transfers.gathered(ol.full([9 * rank, 2], rank))
        assert [part.tolist() for part in uneven] == each_rank(lambda rank: [[rank] * 2] * 9 * rank)


def check_calls_that_differ():
    rank = dist.get_rank()
    x = ol.ones([2 + rank])
    with pytest.raises(RuntimeError, match=r"rank 0 calls all_reduce.*\(2,\).* rank 1 .*\(3,\)"):
        dist.all_reduce(x)
    with pytest.raises(RuntimeError, match=r"rank 0 calls barrier\(\) and rank 1 calls broadcast"):
        dist.broadcast(x, 0) if rank else dist.barrier()
    with pytest.raises(RuntimeError, match="DataParallel on 2 tensors, but with other tensors"):
        ol.DataParallel(nn.Linear(2, 2 + rank))
    assert (x == 1).all() and gather(x[0]) == each_rank(lambda _: 1)


class Model(nn.Layer):
    """Each example takes one of two branches, and none takes a third."""

    def __init__(self, seed):
        super().__init__()
        ol.seed(seed)
        self.table = self.create_parameter([20, 4])
        self.branches = nn.LayerList([nn.Linear(4, 3) for _ in range(3)])
        self.scale = self.create_parameter(
            [], dtype="float64", default_initializer=nn.initializer.Normal(1, 0.1)
        )
        self.frozen = self.create_parameter([3])
        self.frozen.stop_gradient = True
        self.register_buffer("offset", ol.randn([3]))

    def forward(self, ids, branch):
        hidden = F.embedding(ids, self.table, sparse=True).tanh()
        return self.branches[branch](hidden) * self.scale + self.frozen + self.offset


def train(model, share, accumulates=False):
    """Train on these rows of every batch. The first half of a batch takes the first branch."""
    optimizer = ol.optimizer.Momentum(0.1, parameters=model.parameters())
    random = np.random.default_rng(0)
    for _ in range(8):
        ids, targets = random.integers(0, 20, BATCH), random.normal(size=(BATCH, 3))
        losses = (
            ((model(ol.asarray(ids[row : row + 1]), 2 * row // BATCH) - targets[row]) ** 2).mean()
            / len(share)
            for row in share
        )
        if accumulates:
            for row, loss in zip(share, losses, strict=True):
                with model.no_sync() if row != share[-1] else nullcontext():
                    loss.backward()
        else:
            sum(losses).backward()
        inner = getattr(model, "_layers", model)
        assert isinstance(inner.table.grad, ol.SelectedRows)
        assert set(inner.table.grad.rows()) == set(ids) and inner.branches[2].weight.grad is None
        optimizer.step()
        optimizer.clear_grad()
    return model.state_dict()


def check_training():
    rank, size = dist.get_rank(), dist.get_world_size()
    share = range(BATCH * rank // size, BATCH * (rank + 1) // size)
    expected = train(Model(0), range(BATCH))
    assert not ol.isclose(expected["table"], Model(0).table).all()
    for state in [
        train(ol.DataParallel(Model(rank)), share),
        train(ol.DataParallel(Model(rank), comm_buffer_size=2e-5), share, accumulates=True),
        train(copy.deepcopy(ol.DataParallel(Model(rank))), share),
    ]:
        assert list(state) == list(expected)
        for name, value in state.items():
            np.testing.assert_allclose(value.numpy(), expected[name].numpy(), 1e-5, 1e-6)
            assert gather(value) == [value.tolist()] * size


class Table(nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.weight = self.create_parameter([3, 1], dtype=dtype)

    def forward(self, use):
        if use == "dense":
            return self.weight.sum() * 6
        if use == "sparse":
            return F.embedding(ol.asarray([2, 2]), self.weight, sparse=True).sum() * 6
        return ol.zeros([])


def check_forms_of_gradient(dtype):
    rank, size = dist.get_rank(), dist.get_world_size()
    model = ol.DataParallel(table := Table(dtype))
    alone = {"dense": [6, 6, 6], "sparse": [0, 0, 12], "none": [0, 0, 0]}
    for first, others in [("dense", "sparse"), ("none", "sparse"), ("dense", "none")]:
        model(others if rank else first).backward()
        expected = np.mean([alone[first], *[alone[others]] * (size - 1)], axis=0)
        assert table.weight.grad.numpy().ravel().tolist() == expected.tolist()
        assert table.weight.grad.place == table.weight.place
        assert isinstance(table.weight.grad, ol.SelectedRows) == (first == "none" and size > 1)
        model.clear_gradients()
    if rank == 0:  # None of this involves the others.
        with model.no_sync():
            model("dense").backward()
        assert table.weight.grad.tolist() == [[6]] * 3
        with ol.no_grad():
            model("dense")
        ol.to_tensor(1.0, stop_gradient=False).exp().backward()
    dist.barrier()


def check_compiled_layers():
    for compiles_wrapper in (False, True):
        layer = nn.Linear(1, 1)
        model = ol.DataParallel(layer if compiles_wrapper else ol.jit.to_static(layer))
        model = ol.jit.to_static(model) if compiles_wrapper else model
        for _ in range(2):
            model(ol.full([1, 1], 2.0 * dist.get_rank())).backward()
            assert layer.weight.grad.item() == dist.get_world_size() - 1
            layer.clear_gradients()


def check_a_device():
    import oarlock_vault
    from oarlock import plugin

    plugin.register(oarlock_vault)
    check_every_dtype("vault")
    ol.set_device("vault")
    with ol.use_backend("vault", fallback="error"):
        check_forms_of_gradient("float32")


def everything():
    alone = ol.get_num_threads()
    dist.init_parallel_env()
    size = dist.get_world_size()
    assert ol.get_num_threads() == max(1, alone // size)
    check_every_dtype("cpu")
    check_edge_values()
    if size > 1:
        check_calls_that_differ()
        check_pieces_and_wrapping()
    check_training()
    check_forms_of_gradient("bfloat16")
    check_compiled_layers()
    check_a_device()
    if dist.get_rank() == 0:
        print(f"{size} passed")


def one_raises():
    if dist.get_rank() == 1:
        raise KeyError("no such batch")
    time.sleep(600)


def one_exits():
    if dist.get_rank() == 1:
        sys.exit("out of batches")
    dist.barrier()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
