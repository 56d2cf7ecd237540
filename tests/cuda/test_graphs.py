"""Captures that fail, and the stand-in's rules for them. on_gpu/test_replay.py has the rest."""

import shutil

import pytest

from tests.cuda import emulation
from tests.support import ROOT, run_process

SCRIPT = """if True:
    import ctypes, sys
    import oarlock as ol
    from oarlock_cuda import _launcher

    if sys.argv[1:]:
        _launcher._library_path = lambda: sys.argv[1]

    def chain(x):
        for _ in range(3):
            x = x.cumsum(0).sort(-1) / 3
        return x

    traced, inputs = ol.jit.to_static(chain), ol.rand((5, 2, 40), device="gpu")
    is_right = all([traced(x).allclose(chain(x)) for x in inputs])
    driver = ctypes.CDLL("libcuda.so.1")
    counts = [ctypes.c_long.in_dll(driver, f"standin_{x}") for x in ("graph_launches", "graphs")]
    print(is_right, *(count.value for count in counts))
"""


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [
        ({}, "True 2 1"),
        ({"OARLOCK_CUDA_NO_GRAPHS": "1"}, "True 0 0"),
        ({"STANDIN_INSTANTIATE_STATUS": "2"}, "True 0 0"),
    ],
)
def test_a_plan_runs_with_or_without_its_graph(standin, variables, outcome):
    result = run_process("-c", SCRIPT, **standin, **variables)
    assert (result.stdout.strip(), result.stderr) == (outcome, "")


# What each launch does first while it is captured; the stand-in's complaint; the script's output.
FAULTS = {
    "waits for its stream": ("driver().wait_for_stream(gpu.stream)", "stream waits", "True 0 0"),
    "waits for the context": ("driver().wait_for_context()", "context is waited for", "True 0 0"),
    "uploads": ("driver().upload(gpu.fault, &blocks, 1, gpu.stream)", "host memory", "True 0 0"),
    "frees what it uses": (
        "void* data = gpu.memory->allocate(9); driver().fill(data, 0, 9, gpu.stream); "
        "gpu.memory->free(data, 9)",
        "a graph has a pointer that is stale",
        "",
    ),
    "takes another stream": (
        "is_capturing = false; launch(Gpu::at(0), blocks, arguments, bytes); is_capturing = true; "
        "return",
        "",
        "False 2 1",
    ),
}


@pytest.fixture(scope="module")
def faulty_launcher(tmp_path_factory):
    """Gives one library with all the faults, of which the variable FAULT chooses one."""
    code = shutil.copytree(ROOT / "backends/cuda/src", tmp_path_factory.mktemp("faults") / "src")
    faults = "".join(
        f'if (is_capturing && std::getenv("FAULT") == std::string("{name}")) {{ {fault}; }}\n'
        for name, (fault, *_) in FAULTS.items()
    )
    launch = "check(driver().launch("
    emulation.plant(code / "launch/function.cpp", launch, faults + launch)
    return emulation.build_launcher(code)


def test_faults_planted_in_captured_launches_are_caught(standin, faulty_launcher):
    for name, (_, complaint, outcome) in FAULTS.items():
        result = run_process("-c", SCRIPT, faulty_launcher, FAULT=name, **standin)
        assert complaint in result.stderr and result.stdout.strip() == outcome, name
