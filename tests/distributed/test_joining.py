"""Which processes join a job, which run alone, and which are told that they can do neither."""

import os
import socket
import sys
from collections import Counter
from pathlib import Path

import pytest

from oarlock.distributed import _launchers
from tests.distributed.launching import run_job
from tests.support import run_process, run_python

BY_PORT = ("-localhost", "127.0.0.1", "-pmi-port")
WRAPPER = (
    sys.executable,
    "-c",
    "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], close_fds=False))",
)
START = "import atexit, os, sys, oarlock as ol; dist = ol.distributed"
SHOW_TOTAL = "dist.all_reduce(x := ol.ones([], 'int32')); os.write(1, b'%d ' % x.item())"
BATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0"
STEP = f"{BATCH} SLURM_STEP_ID=0"


def variables(text):
    return dict(item.split("=") for item in text.split())


def on_two_ranks(code, *options, wrapper=(), **limits):
    return run_job(*options, "-n", 2, *wrapper, sys.executable, "-c", f"{START}\n{code}", **limits)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("", None),
        (BATCH, None),
        (f"{STEP} SLURM_STEP_NUM_TASKS=1", None),
        (f"{STEP} SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", None),
        (f"{STEP} SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000", None),
        (f"{BATCH} SLURM_STEP_ID=4294967290", None),
        (f"{STEP} SLURM_STEP_NUM_TASKS=4 PMI_RANK=0 PMI_SIZE=1", None),
        ("OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", None),
        ("RANK=8 SLURM_PROCID=3 PMI_ID=1 PMI_RANK=2", None),
        ("WORLD_SIZE=4 PMI_PORT=4000", None),
        ("RANK=0 WORLD_SIZE=1", None),
        ("RANK=first WORLD_SIZE=2 PMI_SIZE= SLURM_STEP_NUM_TASKS=-2", None),
        (f"{STEP} SLURM_STEP_NUM_TASKS=2", (0, 2)),
        (f"{STEP} SLURM_STEP_NUM_TASKS=2 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", (0, 2)),
        (f"{BATCH} SLURM_PROCID=3", (3, 4)),
        (f"{STEP} SLURM_STEP_NUM_TASKS=2 PMI_RANK=5 PMI_SIZE=8", (5, 8)),
        (f"{STEP} SLURM_STEP_NUM_TASKS=1 PMI_SIZE=1 RANK=0 WORLD_SIZE=2", (0, 2)),
        ("PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=2", (1, 2)),
        ("HOROVOD_RANK=0 HOROVOD_SIZE=3", (0, 3)),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=3", (0, 3)),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=2", (0, None)),
        ("PMI_ID=0 PMI_PORT=localhost:4000 MPI_LOCALNRANKS=2", (0, None)),
        ("PMIX_RANK=1", (1, None)),
    ],
)
def test_what_the_variables_say(monkeypatch, environment, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", variables(environment))
        found = _launchers.launch()
    assert (found and (found.rank, found.size)) == expected
    assert found is None or found.is_of_several


@pytest.mark.parametrize(
    ("environment", "setup", "message"),
    [
        ("RANK=0 WORLD_SIZE=2", "sys.modules['mpi4py'] = None", "pip install 'oarlock[mpi]'"),
        ("RANK=0 WORLD_SIZE=2", "", "2 ranks were started, but MPI sees only this one"),
        (f"{STEP} SLURM_STEP_NUM_TASKS=2", "", "unset SLURM_STEP_NUM_TASKS"),
        ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0", "", "MPI sees only this one"),
    ],
)
def test_ranks_that_cannot_meet_do_not_train_alone(environment, setup, message):
    result = run_process("-c", f"{START}\n{setup}\ndist.get_rank()", **variables(environment))
    assert result.returncode == 1 and message in result.stderr and "mpiexec" in result.stderr


def test_a_launcher_that_has_gone_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for environment in (f"PMI_ID=1 PMI_PORT=127.0.0.1:{port}", "PMI_RANK=1 PMI_SIZE=2 PMI_FD=0"):
        result = run_process("-c", f"{START}; dist.barrier()", **variables(environment))
        assert result.returncode == 1 and "no connection to the launcher" in result.stderr


@pytest.mark.parametrize(
    ("environment", "setup"),
    [
        ("PMIX_RANK=0", "pass"),
        ("MPI4PY_RC_INITIALIZE=0", "from mpi4py import MPI"),
        ("", "from mpi4py import MPI; MPI.Finalize()"),
    ],
)
def test_a_lone_process_needs_no_working_mpi(environment, setup):
    assert run_python(f"{START}; {setup}; {SHOW_TOTAL}", **variables(environment)) == "1"


def test_ranks_join_through_a_port():
    assert on_two_ranks(SHOW_TOTAL, *BY_PORT).stdout == "2 2 "


@pytest.mark.parametrize("options", [(), BY_PORT], ids=["descriptor", "port"])
@pytest.mark.parametrize("wrapper", [(), WRAPPER], ids=["direct", "wrapped"])
@pytest.mark.parametrize("setup", ["", "from mpi4py import MPI"], ids=["before MPI", "in MPI"])
def test_a_rank_that_fails_before_it_joins_ends_the_job(options, wrapper, setup):
    code = f"""if True:
        {setup}
        if os.environ.get("PMI_ID", os.environ.get("PMI_RANK")) == "1":
            print("reading")
            raise KeyError("no such batch")
        dist.barrier()
    """
    result = on_two_ranks(code, *options, wrapper=wrapper, seconds=60)
    assert (result.returncode, result.stdout) == (1, "reading\n"), result.stderr
    assert "KeyError: 'no such batch'" in result.stderr


def test_a_wrapped_rank_joins_and_can_use_mpi_to_the_end():
    code = f"def last(): {SHOW_TOTAL}\natexit.register(last); dist.barrier()"
    result = on_two_ranks(code, wrapper=WRAPPER)
    assert (result.returncode, result.stdout) == (0, "2 2 "), result.stderr


@pytest.mark.parametrize(
    ("when", "options"), [("first", ()), ("first", BY_PORT), ("last", ()), ("through mpi4py", ())]
)
def test_children_know_their_rank_and_leave_the_job_whole(when, options):
    script = Path(__file__).with_name("with_children.py")
    result = run_job(*options, "-n", 2, sys.executable, script, when)
    assert result.returncode == 0, result.stderr
    expected = {"child 0/2 refused": 4, "child 1/2 refused": 4, "total 2.0": 2}
    assert Counter(result.stdout.splitlines()) == expected


def test_mpi_before_its_start_and_after_its_end():
    code = f"""if True:
        def refusal(function):
            try:
                function()
            except RuntimeError as error:
                return str(error)

        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        assert "call MPI.Init() first" in refusal(dist.get_rank)
        MPI.Init()
        {SHOW_TOTAL}
        if dist.get_rank() == 1:
            assert "rank 0 is exiting" in refusal(dist.barrier)
        MPI.Finalize()
        assert dist.get_world_size() == 2 and "finalised" in refusal(dist.barrier)
        dist._world.world.cache_clear()
        assert dist.get_world_size() == 2 and "finalised" in refusal(dist.barrier)
    """
    result = on_two_ranks(code)
    assert (result.returncode, result.stdout) == (0, "2 2 "), result.stderr
