"""A rank that starts children, and prints what each is told. The argument says when it joins."""

import multiprocessing
import os
import subprocess
import sys

import oarlock as ol
from oarlock import distributed as dist


def outcome(function):
    try:
        return function()
    except RuntimeError:
        return "refused"


def report(label):
    place = outcome(lambda: f"{dist.get_rank()}/{dist.get_world_size()}")
    os.write(1, f"{label} {place} {outcome(dist.barrier)}\n".encode())


def start_children(can_exit):
    command = [sys.executable, __file__, "child"]
    subprocess.run(command, close_fds=False, check=True)
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=report, args=["child"])
        child.start()
        child.join()
        assert child.exitcode == 0
    if (process := os.fork()) == 0:
        report("child")
        (sys.exit if can_exit else os._exit)(3)
    assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 3


def main(when):
    if when == "first":
        dist.init_parallel_env()
    elif when == "through mpi4py":
        import mpi4py.MPI  # noqa: F401
    start_children(can_exit=when != "through mpi4py")
    dist.all_reduce(total := ol.ones([]))
    os.write(1, f"total {total.item()}\n".encode())


if __name__ == "__main__":
    report("child") if sys.argv[1] == "child" else main(sys.argv[1])
