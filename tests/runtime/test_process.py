"""Threads, forks, memory and start-up."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import oarlock as ol
from oarlock._threads import cgroup_limits
from support import run_python


def test_many_threads_share_the_pool():
    def work(value):
        x = ol.full([300, 300], value, "float64")
        return {(x @ x + x).sum().item() for _ in range(20)}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{90_000 * (300 * n * n + n)} for n in range(12)]


def test_idle_workers_sleep():
    """A thread that spins is always runnable, however busy the machine is."""
    code = """
        import os, pathlib, time
        def states():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            workers = [task for task in tasks if int(task.name) != os.getpid()]
            return "".join((task / "stat").read_text().rpartition(") ")[2][0] for task in workers)
        assert ol.ones(10**6).sum() == 10**6
        deadline = time.monotonic() + 30
        while states() != "SS" and time.monotonic() < deadline:
            time.sleep(0.01)
        print(*{states() for _ in range(100)})
    """
    assert run_python(code, OARLOCK_NUM_THREADS="3") == "SS"


def test_the_pool_is_rebuilt_after_a_fork():
    code = """
        import os
        x = ol.ones(10**6)
        assert x.sum() == 10**6
        if os.fork() == 0:
            print(int(x.sum()), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, OARLOCK_NUM_THREADS="3") == "1000000 3"


@pytest.mark.parametrize("name", ["cpu_cpp", "numpy_ref"])
def test_exit_while_daemon_threads_run_ops(name):
    code = """
        import threading, time
        x = ol.ones([500, 500])
        kept = x.__dlpack__()
        def work():
            while True:
                x + x
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert run_python(code, OARLOCK_BACKEND=name) == "done"


def test_numpy_is_imported_only_when_needed():
    code = "import sys; (ol.to_tensor([[1.0], [2]]) * 2).tolist(); print('numpy' in sys.modules)"
    assert run_python(code) == "False"


def test_what_loads_on_first_use_is_all_there_and_declares_no_op():
    code = """
        import sys
        from oarlock._declare.catalog import OPS
        ol.ones(1)
        print([name for name in ("oarlock._static", "importlib.metadata") if name in sys.modules])
        before = set(OPS)
        print(set(ol.__all__) <= set(dir(ol)), hasattr(ol, "absent"))
        exec("from oarlock import *", {})
        print(set(OPS) == before)
    """
    assert run_python(code).split() == ["[]", "True", "False", "True"]


def test_cached_memory_is_bounded():
    code = """
        import resource
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
        ol.ones(1)
        before = megabytes()
        kept = [ol.ones(5_000_000 + 200_000 * step) for step in range(30)]
        peak = megabytes()
        del kept
        for length in range(1, 100_000):
            ol.eye(1, length % 5000, k=length)
        print(peak - before > 800, megabytes() - before < 270)
    """
    assert run_python(code) == "True True"


def test_calls_leak_no_references(backend):
    x, scalar = ol.ones([3]), 12345.678
    watched = (x, scalar, ol.float32, ol.Tensor)

    def work():
        ol.concat([x * scalar, x[1:]]).astype(ol.float32).numpy()
        x[0] = scalar
        with pytest.raises(ValueError):
            ol.where(x[:2] > 0, x, scalar)

    work()
    before = list(map(sys.getrefcount, watched))
    for _ in range(200):
        work()
    assert list(map(sys.getrefcount, watched)) == before


def test_thread_count_follows_the_affinity():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(ol.get_num_threads())
    """
    assert run_python(code) == "1"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "0::/a/b\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path)) == expected
