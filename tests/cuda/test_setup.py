"""Loading the backend, compiling its kernels, and what is said where that cannot be done."""

import ctypes
import json
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from oarlock_cuda import _cache, _compilations, _launcher, _libraries, _toolkit
from tests.support import IS_FULL, ROOT, install_plugins, run_process, run_python

SOURCE = next(source for source in _launcher.kernel_sources() if "Eye<u8>" in source)
(NVRTC_13,) = (path for path in _libraries._files("nvrtc", 13) if path.name == "libnvrtc.so.13")
# As importing a PyTorch for CUDA 13 does.
LOAD_NVRTC_13 = f"import ctypes; ctypes.CDLL({str(NVRTC_13)!r}, ctypes.RTLD_GLOBAL)"


def installed(*versions):
    """Return a line of code that hides the packages of other versions of CUDA."""
    return (
        "from oarlock_cuda import _libraries as libraries; files = libraries._files; "
        f"libraries._files = lambda name, version: files(name, version) * (version in {versions})"
    )


def oarlock(*arguments, first="", **variables):
    script = f"{first}\nfrom oarlock_cli import main; main({list(arguments)})"
    return run_process("-c", script, **variables)


def test_those_who_stay_on_the_cpu_load_none_of_it():
    script = """
        import sys
        ol.ones(3).sum().item()
        print([name for name in sys.modules if "cuda" in name])
        print([line for line in open("/proc/self/maps") if "launcher" in line or "nvidia" in line])
    """
    assert run_python(script).splitlines() == ["['oarlock_cuda']", "[]"]


@pytest.mark.parametrize(
    "case", ["no extra", "other extra", "no driver", "old driver", "no GPU", "mismatch"]
)
def test_each_obstacle_has_its_message(case, standin, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # Hides a real one.
    first, variables, message = {
        "no extra": (installed(), {}, 'pip install ".[cuda]"'),
        "other extra": (installed(13), standin | {"STANDIN_VERSION": "12040"}, '".[cuda12]"'),
        "no driver": ("", {"LD_LIBRARY_PATH": str(tmp_path)}, "no NVIDIA driver is installed"),
        "old driver": (
            "",
            standin | {"STANDIN_VERSION": "11080"},
            "too old: it supports CUDA 11.8",
        ),
        "no GPU": ("", standin | {"STANDIN_GPUS": "0"}, "the NVIDIA driver finds no GPU"),
        "mismatch": ("", standin | {"STANDIN_INIT_STATUS": "803"}, "(803): the versions of the"),
    }[case]
    script = f"""
        {first}
        try:
            ol.set_device("gpu")
        except ValueError as error:
            print(error)
        print(ol.is_compiled_with_cuda(), ol.ones(2).sum().item())
    """
    refusal, rest = run_python(script, **variables).splitlines()
    assert message in refusal and rest == "False 2.0"
    listed = json.loads(oarlock("backends", "--json", first=first, **variables).stdout)
    (entry,) = (item for item in listed if item["name"] == "cuda")
    assert entry["state"] == "unavailable" and message in entry["reason"] and entry["ops"] > 90
    result = oarlock("check", "cuda", first=first, **variables)
    assert result.returncode == 2 and message in result.stderr


ASK_ABOUT_GPUS = """
        from oarlock import introspect
        (cuda,) = (item for item in introspect.backends() if item.name == "cuda")
        print(ol.is_compiled_with_cuda(), cuda.state, ol.__array_namespace_info__().devices())
        print(cuda.reason or cuda.details["gpu:0"])
"""


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"STANDIN_INIT_STATUS": "3"}, "may have been forked"),
        ({"STANDIN_INIT_STATUS": "999"}, "(999)"),
        ({"STANDIN_VERSION_STATUS": "34"}, "the toolkit's stub"),
        ({"STANDIN_GPUS": "1", "STANDIN_OPEN_STATUS_0": "46"}, "the GPU is busy"),
        ({"STANDIN_GPUS": "1", "STANDIN_OPEN_STATUS_0": "2"}, "memory is full"),
        ({"STANDIN_ARCHITECTURE": "70"}, "the GPU is too old"),
        ({"OARLOCK_CUDA_VERSION": "12.4"}, "OARLOCK_CUDA_VERSION must be 12 or 13"),
    ],
)
def test_a_failing_driver_is_listed_with_its_cause(standin, variables, cause):
    answers, reason = run_python(ASK_ABOUT_GPUS, **standin, **variables).splitlines()
    assert answers == "False unavailable (Place(cpu),)"
    assert cause in reason and ("fork" in reason) == ("fork" in cause)


def test_a_busy_gpu_hides_no_other_and_is_tried_again(standin):
    script = f"""{ASK_ABOUT_GPUS}
        import os
        del os.environ["STANDIN_OPEN_STATUS_0"]
        print(ol.is_compiled_with_cuda())
    """
    answers, reason, later = run_python(script, **standin, STANDIN_OPEN_STATUS_0="46").splitlines()
    assert answers == "False available (Place(cpu), Place(gpu:1))"
    assert "the GPU is busy" in reason and later == "True"


def test_a_full_gpu_is_let_go_and_a_forked_child_has_none(standin):
    script = """
        import ctypes, os
        retained = ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), "standin_retained")
        print(ol.is_compiled_with_cuda(), retained.value, flush=True)
        del os.environ["STANDIN_MEMORY"]
        if os.fork():
            os.wait()
        print(ol.is_compiled_with_cuda(), retained.value, flush=True)
    """
    answers = run_python(script, **standin, STANDIN_MEMORY="1").splitlines()
    assert answers == ["False 0", "False 0", "True 1"]


@pytest.mark.parametrize(
    ("version", "unknown"),
    [
        ((12, 1), {"--minimal", "--no-cache", _toolkit.QUICKLY}),
        ((12, 4), {"--no-cache", _toolkit.QUICKLY}),
        ((12, 8), {"--no-cache"}),
        ((12, 9), set()),
        ((13, 0), set()),
    ],
)
def test_an_older_nvrtc_gets_only_the_options_that_it_knows(monkeypatch, version, unknown):
    nvrtc = mock.Mock(wraps=_toolkit._nvrtc())
    monkeypatch.setattr(_toolkit, "compiler_version", lambda: version)
    monkeypatch.setattr(_toolkit, "_nvrtc", lambda: nvrtc)
    assert _toolkit.compile_source(SOURCE, 90, _toolkit.QUICKLY).startswith(b"\x7fELF")
    given = set(map(bytes.decode, nvrtc.nvrtcCompileProgram.call_args.args[2]))
    assert {*_toolkit.OPTIONS, _toolkit.QUICKLY} - given == unknown


@pytest.mark.parametrize(
    ("first", "variables"),
    [
        (installed(12), {}),
        (LOAD_NVRTC_13, {"STANDIN_VERSION": "12000"}),
        ("", {"OARLOCK_CUDA_VERSION": "12", "STANDIN_ARCHITECTURE": "70"}),
    ],
    ids=["installed alone", "all that the driver runs", "chosen for an older GPU"],
)
def test_cuda_12_is_used(standin, tmp_path, first, variables):
    script = f"""
        {first}
        from oarlock_cuda import _toolkit
        print(ol.eye(2, device="gpu").tolist(), _toolkit.compiler_version()[0])
    """
    variables = standin | variables | {"OARLOCK_CUDA_CACHE": str(tmp_path)}
    assert run_python(script, **variables) == "[[1.0, 0.0], [0.0, 1.0]] 12"


def test_cuda_12_compiles_the_kernels():
    """By default, the last kernel of each header."""
    script = f"""
        from oarlock_cuda import _launcher, _toolkit
        sources = _launcher.kernel_sources()
        for source in sources if {IS_FULL} else {{x.split()[1]: x for x in sources}}.values():
            _toolkit.compile_source(source, 70, _toolkit.QUICKLY)
        print(_toolkit.compiler_version()[0])
    """
    assert run_python(script, OARLOCK_CUDA_VERSION="12") == "12"


def test_an_old_gpu_is_refused(standin):
    result = oarlock("explain", "--backend", "cuda", **standin, STANDIN_ARCHITECTURE="70")
    assert result.returncode == 1 and "the GPU is too old: it is sm_70" in result.stderr


def test_every_kernel_compiles():
    result = oarlock("check", "cuda", "--compile-only", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    labels = [item["label"] for item in json.loads(result.stdout)["compilations"]]
    count = len(_launcher.kernel_sources())
    assert [label.split()[-1] for label in labels if f"to {count} " in label] == ["sm_80", "sm_90"]


def test_compile_only_reports_failures_and_having_nothing_to_do(tmp_path):
    body = (
        "from oarlock_cuda._compilations import compilations\n"
        "registry.backend('broken').compilations.update(compilations(['not C++']))"
    )
    install_plugins(tmp_path, broken=body)
    result = oarlock("check", "broken", "--compile-only", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1 and "kernel.cu(1): error" in result.stdout
    assert f"0 compilations passed, {len(_compilations.ARCHITECTURES)} failed" in result.stdout
    assert oarlock("check", "cpu_cpp", "--compile-only").returncode == 2
    assert oarlock("check", "cuda", "--compile-only", first=installed()).returncode == 2


def test_a_plugins_names_reach_no_source(standin, tmp_path):
    """Its ops run as the kernels that they decompose into, whose sources are all known ahead."""
    script = """
        from oarlock import plugin
        from oarlock_cuda import _launcher, _toolkit

        def größe(x: ol.Tensor) -> ol.Tensor: ...

        declare = plugin.registry.backend("a-b.c").op
        größe = declare(dtypes="float32", reference=lambda x: -x, decomposition=lambda x: -x)(größe)
        sources, compile_source = [], _toolkit.compile_source
        _toolkit.compile_source = lambda *key: sources.append(key[0]) or compile_source(*key)
        x = ol.to_tensor([2.0], place="gpu")
        print(größe(x).item(), len(sources), set(sources) <= set(_launcher.kernel_sources()))
    """
    cache = tmp_path / 'a "b" ü\n#'
    assert run_python(script, **standin | {"OARLOCK_CUDA_CACHE": str(cache)}) == "-2.0 1 True"
    assert len(list(cache.iterdir())) == 1


def test_the_oldest_architecture_compiles():
    source = next(item for item in _launcher.kernel_sources() if "Exp, bf16" in item)
    assert _toolkit.compile_source(source, 75).startswith(b"\x7fELF")


def test_cublas_has_every_function_that_is_looked_up():
    header = (ROOT / "backends/cuda/src/runtime/blas_library.h").read_text()
    names = re.findall(r'"(cublas\w+)"', header)
    library = ctypes.CDLL(_libraries.load("cublas"))
    assert len(names) > 10 and [name for name in names if not hasattr(library, name)] == []


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Gives an empty cache, and the list of what has been compiled since."""
    calls = []
    compile_source = _toolkit.compile_source
    monkeypatch.setenv("OARLOCK_CUDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        _toolkit, "compile_source", lambda *key: calls.append(key) or compile_source(*key)
    )
    return calls


def test_a_kernel_is_compiled_once_for_each_architecture(compiled):
    cubins = [_cache.cubin_for(SOURCE, architecture) for architecture in (90, 80, 90)]
    assert len(compiled) == 2 and cubins[0] == cubins[2] != cubins[1]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:99] + b"?" + data[100:]],
)
def test_a_damaged_entry_is_rebuilt(compiled, damage):
    cubin = _cache.cubin_for(SOURCE, 90)
    path = _cache.entry_path(SOURCE, 90)
    path.write_bytes(damage(path.read_bytes()))
    assert [_cache.cubin_for(SOURCE, 90) for _ in range(2)] == [cubin] * 2
    assert len(compiled) == 2


def test_writers_at_once_leave_one_whole_entry(compiled):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(_cache.cubin_for, [SOURCE] * 4, [90] * 4))) == 1
    path = _cache.entry_path(SOURCE, 90)
    assert list(path.parent.iterdir()) == [path]


def test_a_cache_that_cannot_be_written_is_done_without(compiled, tmp_path):
    (tmp_path / "cache").touch()
    assert _cache.cubin_for(SOURCE, 90).startswith(b"\x7fELF")


def test_a_first_launch_compiles_for_the_device_at_hand(standin, tmp_path):
    variables = standin | {"OARLOCK_CUDA_CACHE": str(tmp_path), "STANDIN_ARCHITECTURE": "86"}
    assert (
        run_python("print(ol.eye(2, device='gpu').tolist())", **variables)
        == "[[1.0, 0.0], [0.0, 1.0]]"
    )
    assert [path.suffix for path in tmp_path.iterdir()] == [".sm_86"]
