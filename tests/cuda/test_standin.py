"""The backend's own kernels and launch code, run on the host through the stand-in driver."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oarlock as ol
from oarlock import introspect
from oarlock_cuda import _launcher, _toolkit
from tests.cuda import emulation
from tests.cuda.emulation import plant
from tests.support import IS_FULL, ROOT, run_process, run_python

JOBS = str(min(len(os.sched_getaffinity(0)), 8))
LAUNCH_CODE = ROOT / "backends/cuda/src"


def check(*arguments, **variables):
    return run_process("-m", "oarlock_cli", "check", "cuda", *arguments, **variables)


def test_the_kit_passes(whole_standin):
    # The largest cases of attention have hundreds of millions of scores.
    extent = ["--timeout", "1200"] if IS_FULL else ["--quick"]
    result = check("--json", "--jobs", JOBS, *extent, **whole_standin)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    unsupported = [
        item for item in json.loads(result.stdout)["kernels"] if item["status"] != "passed"
    ]
    through_the_host = {*ol.linalg.__all__, *ol.fft.__all__} - {"matmul"}
    # on_gpu/test_array_api.py and on_gpu/test_decompositions.py show that these stay on the GPU.
    decomposed = {info.name for info in introspect.ops() if info.decomposition}
    excused = through_the_host | decomposed | {"repeat_positions"}
    lacking = {item["dtype"] for item in unsupported if item["op"] not in excused}
    assert lacking <= {"complex64", "complex128"}


def test_the_gpu_tests_pass(whole_standin):
    folder = Path(__file__).with_name("on_gpu")
    result = run_process(
        "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", folder, **whole_standin
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert set(re.findall(r"SKIPPED .*: (.*)", result.stdout)) == {"needs a real GPU"}


def test_later_calls_neither_enter_python_nor_wait(standin):
    script = """
        import ctypes, sys
        from oarlock.nn import functional as F
        driver = ctypes.CDLL("libcuda.so.1")
        launches = ctypes.c_long.in_dll(driver, "standin_launches")
        waits = ctypes.c_long.in_dll(driver, "standin_waits")
        x = ol.rand((40, 40), device="gpu")
        ids = ol.arange(3, device="gpu")
        def work():
            y = F.layer_norm(F.softmax(F.linear(x, x, x[0]) @ x.T * 2.5), 40).astype("float16") + 1
            y += ol.concat([y.sort(), y]).sum(0)
            return ol.where(y > 0, y, 0).take(ids // 1, 0).index_add(ids, 0, y[:3]).argmax()
        work()
        entered = []
        launches.value = waits.value = 0
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        work()
        sys.setprofile(None)
        print([code.co_name for code in entered], launches.value > 15, waits.value)
    """
    assert run_python(script, **standin) == "['work'] True 0"


def test_the_pool_is_trimmed_before_memory_runs_out(standin):
    script = """
        for megabytes in range(40, 50):
            ol.empty(megabytes << 20, "uint8", device="gpu")
        kept = ol.empty(60 << 20, "uint8", device="gpu")
        try:
            kept.clone()
        except MemoryError as error:
            print(error)
        del kept
        print(ol.empty(99 << 20, "uint8", device="gpu").size >> 20)
    """
    assert run_python(script, **standin, STANDIN_MEMORY=str(100 << 20)).splitlines() == [
        "clone: cannot allocate 62914560 bytes on a GPU that has 104857600 in all",
        "99",
    ]


def test_ctrl_c_while_a_kernel_compiles(standin):
    script = """
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        x = ol.ones(3, device="gpu")
        def interrupt(frame, event, _):
            if frame.f_code.co_name == "cubin_for":
                signal.raise_signal(signal.SIGINT)
        try:
            try:
                sys.setprofile(interrupt)
                -x
            except Exception as error:
                print(error)
        except KeyboardInterrupt:
            print("interrupted")
        print((-x).tolist())
    """
    assert run_python(script, **standin).splitlines()[-2:] == ["interrupted", "[-1.0, -1.0, -1.0]"]


def test_an_export_orders_the_consumers_stream(standin):
    script = """
        import ctypes
        driver, context, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        x = ol.zeros(1, "int32", device="gpu")
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxPushCurrent_v2(context)
        driver.cuStreamCreate(ctypes.byref(stream), 1)
        for asked in (-1, stream.value):
            ol.synchronize()
            x += 1
            capsule, seen = x.__dlpack__(stream=asked), ctypes.c_int()
            address = ctypes.c_void_p(x.data_ptr())
            driver.cuMemcpyDtoHAsync_v2(ctypes.byref(seen), address, ctypes.c_size_t(4), stream)
            driver.cuStreamSynchronize(stream)
            print(seen.value)
    """
    assert run_python(script, **standin).split() == ["0", "2"]


def test_the_script_for_a_gpu_keeps_what_each_step_found(standin, tmp_path):
    def run(**variables):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        command = [ROOT / "tests/cuda/run-on-gpu", "", tmp_path]
        return subprocess.run(command, env=os.environ | standin | variables | {"PATH": path})

    assert run(STEPS="models", PYTEST_ADDOPTS="-k op_harness").returncode == 0
    assert "1 passed" in (tmp_path / "models.log").read_text()
    assert run(STEPS="kit", MINUTES="0").returncode == 1
    assert re.findall(r"== (.*) \(", (tmp_path / "summary.txt").read_text()) == [
        "models: passed",
        "kit-quick: not run, for lack of time",
        "kit-full: not run, for lack of time",
    ]


def test_bench_and_explain_use_the_gpu(standin):
    def command(*arguments):
        result = run_process(
            "-m", "oarlock_cli", *arguments, "--backend", "cuda", "--json", **standin
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    results = command("bench", "add", "ones", "--shape", "100", "--rounds", "1")
    assert [(item["backend"], item["fallback"]) for item in results] == [("cuda", False)] * 2
    assert [command("explain", "exp")[key] for key in ("backend", "place")] == ["cuda", "gpu:0"]


@pytest.mark.parametrize(
    ("op", "kernel", "file", "old", "new", "sign"),
    [
        (
            "sum",
            "Reduce<Sum<f32>>",
            "threads.cuh",
            "__syncthreads();  // All have posted.",
            "",
            "wrong",
        ),
        (
            "sum",
            "Reduce<Sum<f32>>",
            "threads.cuh",
            "__syncthreads();  // All have read.",
            "",
            "wrong",
        ),
        (
            "sum",
            "Reduce<Sum<f32>>",
            "reduce.cuh",
            "State state = a.reads",
            "if (!lane.has_line) return;\nState state = a.reads",
            "missed a",
        ),
        (
            "add",
            "Map<Add, f32,",
            "map.cuh",
            "a.is_packed &&",
            "a.rank == 1 && a.inputs[0].strides[0] == 1 &&",
            "crash",
        ),
        (
            "concat",
            "Concat<u32>",
            "indexing.cuh",
            "int part = 0;",
            "int part = 0; static_cast<Unit*>(a.output)[a.count] = {};",
            "past the end",
        ),
    ],
    ids=["missing barrier", "missing second barrier", "early exit", "misaligned load", "overrun"],
)
def test_faults_planted_in_kernels_are_caught(standin, tmp_path, op, kernel, file, old, new, sign):
    headers = shutil.copytree(_toolkit.KERNEL_FOLDER, tmp_path / "kernels")
    plant(headers / file, old, new)
    sources = [source for source in _launcher.kernel_sources() if kernel in source]
    library = emulation.build_kernels(tmp_path / "planted.so", sources, headers)
    variables = standin | {"STANDIN_KERNELS": f"{library}:{standin['STANDIN_KERNELS']}"}
    result = check("--op", op, "--dtype", "float32", "--json", **variables)
    assert result.returncode == 1
    assert sign in result.stdout + result.stderr


def test_faults_planted_in_the_launch_code_are_caught(standin, tmp_path):
    code = shutil.copytree(LAUNCH_CODE, tmp_path / "src")
    plant(
        code / "runtime/blas.cpp",
        "session.start(blas, gpu);",
        "session.start(blas, gpu); std::swap(a.leading_stride, b.leading_stride);",
    )
    plant(code / "ops/creation.cpp", "return {nullptr, *data};", "return {data, 0};")
    plant(code / "ops/sorting.cpp", "ceil_div(size_of(x), kThreads)", "size_of(x) / kThreads")
    library = emulation.build_launcher(code)
    for op, complaint in [
        ("matmul", "stand-in: a matrix goes outside"),
        ("rand", "a pointer to host memory"),
        ("sort", "the grid must have"),
    ]:
        script = f"""if True:
            from oarlock_cuda import _launcher
            _launcher._library_path = lambda: {str(library)!r}
            from oarlock_cli import main
            main(["check", "cuda", "--op", {op!r}, "--dtype", "float32", "--jobs", "0", "--json"])
        """
        result = run_process("-c", script, **standin)
        assert result.returncode == 1 and '"failed": 1' in result.stdout
        assert complaint in result.stderr
