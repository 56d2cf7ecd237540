"""Idle workers, cached memory, the number of threads, and start-up."""

import pytest

from oarlock._base.threads import cgroup_limits
from tests.support import run_python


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


def test_numpy_is_imported_only_when_needed():
    code = "import sys; (ol.to_tensor([[1.0], [2]]) * 2).tolist(); print('numpy' in sys.modules)"
    assert run_python(code) == "False"


def test_what_loads_on_first_use_is_all_there_and_declares_no_op():
    code = """
        import sys
        from oarlock._declare.catalog import OPS
        ol.ones(1)
        print("oarlock._static" in sys.modules)
        before = set(OPS)
        print(set(ol.__all__) <= set(dir(ol)), hasattr(ol, "absent"))
        exec("from oarlock import *", {})
        print(set(OPS) == before)
    """
    assert run_python(code).split() == ["False", "True", "False", "True"]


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


def test_thread_count_follows_the_affinity():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(ol.get_num_threads())
    """
    assert run_python(code) == "1"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


def mounted(top, folder, options="cgroup cgroup rw,cpu,cpuacct"):
    return f"37 36 0:33 {top} /sys/fs/cgroup{folder} rw,relatime shared:9 - {options}\n"


SEPARATE_PATHS = "5:cpuset:/other\n4:memory:/other\n3:cpu,cpuacct:/a/b\n0::/other\n"
NESTED = {
    **version_1("cpu,cpuacct/a/b", 400000),
    **version_1("cpu,cpuacct/a", 150000),
    **version_1("cpu,cpuacct", -1),
    **version_1("cpu,cpuacct/other", 100000),
}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/a/b", "", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/a/b", "", version_1("cpu", 50000), [1]),
        ("0::/a/b", "", version_1("cpu", -1), []),
        ("0::/a", "", {"a/cpu.max": "100000 0", "cpu.max": "?"}, []),
        (SEPARATE_PATHS, "", NESTED, [4, 2]),
        (
            SEPARATE_PATHS,
            mounted("/", "/cpuset", "cgroup cgroup rw,cpuset")
            + mounted("/", "/cpu,cpuacct")
            + mounted("/", "/unified", "cgroup2 cgroup2 rw"),
            NESTED | version_1("cpuset", 100000),
            [4, 2],
        ),
        (
            "3:cpu,cpuacct:/docker/a\\x2db/job",
            mounted("/docker/a\\134x2db", "/any\\040name"),
            version_1("any name/job", 200000) | version_1("any name", 600000),
            [2, 6],
        ),
        (
            "0::/pod/a b:c",
            mounted("/pod", "/unified", "cgroup2 cgroup2 rw"),
            {"unified/a b:c/cpu.max": "500000 100000", "unified/cpu.max": "700000 100000"},
            [5, 7],
        ),
    ],
)
def test_cgroup_quotas(tmp_path, groups, mounts, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path)) == expected
