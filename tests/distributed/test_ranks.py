"""Real MPI jobs, whose ranks run on_ranks.py."""

import sys
from pathlib import Path

import pytest

import oarlock as ol
from oarlock import distributed as dist
from oarlock import nn, static
from tests.distributed.launching import run_job
from tests.support import ROOT, run_process, run_python

SCRIPT = Path(__file__).with_name("on_ranks.py")
DEVICE = str(ROOT / "tests/vault_device")


def launch(ranks, function):
    return run_job("-n", ranks, sys.executable, SCRIPT, function, PYTHONPATH=DEVICE)


@pytest.mark.parametrize("ranks", [2, 3])
def test_collectives_and_training(ranks):
    result = launch(ranks, "everything")
    assert (result.returncode, result.stdout) == (0, f"{ranks} passed\n"), result.stderr


def test_the_same_script_runs_alone():
    result = run_process(SCRIPT, "everything", PYTHONPATH=DEVICE)
    assert (result.returncode, result.stdout) == (0, "1 passed\n"), result.stderr
    code = "import sys; ol.distributed.barrier(); print('mpi4py' in sys.modules)"
    assert run_python(code) == "False"


@pytest.mark.parametrize(
    ("function", "messages"),
    [
        ("one_raises", ["Rank 1 of 2 failed", "KeyError: 'no such batch'"]),
        ("one_exits", ["out of batches", "rank 0 calls barrier() and rank 1 is exiting"]),
    ],
)
def test_one_ranks_end_ends_the_job(function, messages):
    result = launch(2, function)
    assert result.returncode == 1
    assert all(message in result.stderr for message in messages), result.stderr


def test_ranks_share_the_cores_that_they_have_in_common():
    code = """
        from oarlock._base import threads
        threads.usable_cores = lambda: set(range(12))
        threads.cgroup_limits = lambda: iter(limits)
        mine, apart = set(range(12)), set(range(12, 24))
        for limits, ranks in [([], [mine] * 3), ([], [mine, apart]), ([], [mine] * 20),
                              ([8], [mine, apart])]:
            threads.share_cores(ranks)
            print(ol.get_num_threads())
        ol.set_num_threads(7)
        threads.share_cores([mine] * 3)
        print(ol.get_num_threads())
    """
    assert run_python(code).split() == ["4", "12", "1", "4", "7"]
    assert run_python(code, OARLOCK_NUM_THREADS="5").split() == ["5", "5", "5", "5", "7"]


def static_layer():
    with static.program_guard(static.Program(), static.Program()):
        return nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dist.all_reduce([1.0]), TypeError, "tensor must be a Tensor, got list"),
        (lambda x: dist.all_reduce(x, "sum"), TypeError, "op must be a member of ReduceOp"),
        (lambda x: dist.all_reduce(x, sync_op=False), ValueError, "sync_op must be True"),
        (lambda x: dist.broadcast(x, 1), ValueError, "from 0 to 0, got 1"),
        (lambda x: dist.broadcast(x, 0.0), TypeError, "src must be an int"),
        (lambda x: dist.all_gather(x, []), TypeError, "tensor_list must be a list"),
        (lambda x: dist.barrier([0]), ValueError, "group must be None"),
        (lambda x: ol.DataParallel(ol.exp), TypeError, "must be a Layer"),
        (lambda x: ol.DataParallel(static_layer()), TypeError, "eager mode"),
        (lambda x: ol.DataParallel(nn.Layer(), comm_buffer_size=0), ValueError, "above 0"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ol.ones([2]))
