"""Idle workers, cached memory, the number of threads, and start-up."""

import textwrap

import pytest

from oarlock._base.threads import cgroup_limits
from tests.support import run_process, run_python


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


def test_a_first_result_imports_only_what_it_needs():
    """The script begins with all that starting may take from outside oarlock."""
    code = """
        import __future__, contextvars, copy, dataclasses, math, numbers, sys, threading
        import importlib.metadata, pluggy
        importlib.metadata.entry_points()
        before = set(sys.modules)
        import oarlock as ol
        x = ol.to_tensor([[1.0], [2]]) * 2
        repr(x), x.tolist(), float(x.sum())
        print(*set(sys.modules) - before)
    """
    result = run_process("-c", textwrap.dedent(code))
    assert result.returncode == 0, result.stderr
    loaded = set(result.stdout.split())
    backends = {"oarlock_cpu", "oarlock_cpu._processor", "oarlock_cuda", "oarlock_numpy"}
    core = {name.removeprefix("oarlock.") for name in loaded - backends}
    assert {name.partition(".")[0] for name in core} == {
        *("_base", "_interchange", "_declare", "_dispatch", "_ops", "_autograd", "_tensor"),
        *("oarlock", "_hooks", "_lazy", "_native", "plugin", "tensor"),
    }
    assert not core & {
        *("_ops.nn", "_ops.fused", "_ops.linalg.matrices", "_ops.linalg.fourier"),
        *("_dispatch.explain", "_dispatch.profile"),
    }


def test_what_loads_on_first_use_is_all_there():
    code = """
        from oarlock import _ops
        from oarlock._declare.catalog import OPERATORS, OPS
        members, operators = dir(ol.Tensor), set(OPERATORS)
        print(set(ol.__all__) <= set(dir(ol)), hasattr(ol, "absent"))
        _ops.declare_all()
        before = set(OPS)
        exec("from oarlock import *", {})
        print(set(OPS) == before, dir(ol.Tensor) == members, set(OPERATORS) == operators)
    """
    assert run_python(code).split() == ["True", "False", "True", "True", "True"]


@pytest.mark.parametrize(
    "claim",
    [
        "ol.introspect.find_op('conv2d').name == 'conv2d'",
        "'svd' in [info.name for info in ol.introspect.ops()]",
        "'relu' in ol.introspect.find_backend('numpy_ref').kernels",
        "ol.explain('fftn', ol.ones(2)).backend == 'cpu_cpp'",
        "ol.fft.rfft(ol.ones(2)).tolist() == [2, 0]",
        "ol.linalg.det(ol.eye(2)) == 1",
        "ol.plugin.registry.backend('mine').kernel('relu')(lambda x: x)",
        "ol.jit.to_static(lambda x: x * x.sigmoid())(ol.zeros(1)) == 0",
    ],
)
def test_ops_that_are_declared_on_first_use_are_found_by_every_way_in(claim):
    assert run_python(f"ol.ones(1); print(bool({claim}))") == "True"


def test_declaring_ops_goes_on_after_an_interrupt():
    code = """
        from oarlock._declare import catalog
        publish = catalog._publish
        def interrupt_once(native, function, *others):
            if function.__name__ == "layer_norm":
                catalog._publish = publish
                raise KeyboardInterrupt
            return publish(native, function, *others)
        catalog._publish = interrupt_once
        try:
            ol.nn
        except KeyboardInterrupt:
            print(ol.nn.functional.relu is ol.introspect.find_op("relu").function)
    """
    assert run_python(code) == "True"


def test_fallbacks_are_set_up_when_a_kernel_first_declines():
    code = """
        import sys
        mine = ol.plugin.registry.backend("mine")
        mine.kernel("exp", decline=lambda x: "too long" if x.shape[0] > 1 else None)(lambda x: x)
        tensors = ol.zeros(1), ol.zeros(2)
        ol.set_backend("mine")
        for x in tensors * 2:
            print(ol.exp(x).tolist()[0], "oarlock_numpy._kernels" in sys.modules)
    """
    assert run_python(code).splitlines() == ["0.0 False", "1.0 True", "0.0 True", "1.0 True"]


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


def test_a_fork_waits_for_a_setup_in_another_thread():
    code = """
    import os, threading, time, warnings
    import oarlock as ol
    from oarlock import plugin

    warnings.simplefilter("ignore", DeprecationWarning)
    started = threading.Event()

    def set_up(backend):
        started.set()
        time.sleep(0.2)
        return "it is only a test"

    class Plugin:
        @plugin.hookimpl
        def oarlock_register(self, registry):
            self.backend = registry.backend("slow", place="cpu", setup=set_up)

    plugin.register(slow := Plugin(), "slow")
    threading.Thread(target=lambda: slow.backend.unavailable).start()
    started.wait()
    if os.fork() == 0:
        import signal

        signal.alarm(20)
        os._exit(slow.backend.unavailable != "it is only a test")
    print(os.wait()[1])
    """
    assert run_python(code).strip() == "0"
