"""The kit's reports, and the command that prints them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import oarlock as ol
from oarlock.testing import Case, check_backend
from oarlock_cli import main
from tests.support import install_plugins, new_backend, run_process, run_python


def with_kernel(op, function, dtype="float32", **options):
    backend = new_backend()
    backend.kernel(op, dtypes=[dtype], **options)(np.errstate(all="ignore")(function))
    return backend


def command(arguments):
    return CliRunner().invoke(main, f"check {arguments}", catch_exceptions=False)


def test_unsupported_is_counted_apart():
    backend = with_kernel("negative", lambda x: -x)
    report = check_backend(backend.name, ops=["negative", "exp", "reshape"], jobs=0)
    report.assert_passed()
    assert report.counts == {"passed": 1, "failed": 0, "unsupported": 13 + 6}


def test_one_kernel_is_enough_for_gradients_and_conversions():
    backend = with_kernel("multiply", lambda x, y: x * y, "float16")
    with ol.use_backend(None, fallback="error"):
        check_backend(backend.name, jobs=0).assert_passed()


def test_a_declined_case_is_not_a_pass():
    def decline(x):
        return None if len(x.shape) == 1 else "it takes vectors"

    backend = with_kernel("negative", lambda x: -x if x.ndim == 1 else x, decline=decline)
    (kernel,) = check_backend(backend.name, ops="negative", dtypes="float32", jobs=0).kernels
    assert kernel.status == "passed" and kernel.cases > 0 and kernel.declined > 0
    with pytest.raises(ValueError, match="no kernel that takes"):
        Case(backend.name, "negative", "float32", (3, 4)).check()


def test_neither_a_decomposition_nor_a_fallback_stands_in():
    backend = with_kernel("square", lambda x: x, decline=lambda x: "never")
    backend.kernel("multiply")(lambda x, y: x * y)
    report = check_backend(backend.name, ops="square", jobs=0)
    assert report.status == "unchecked"
    with pytest.raises(AssertionError, match="declined every case"):
        report.assert_passed()


def test_a_gradient_shows_a_fault_in_the_ops_that_compute_it():
    backend = with_kernel("sin", lambda x: np.sin(x))
    backend.kernel("cos", dtypes=["float32"])(lambda x: np.cos(x) * np.float32(1.001))
    (failure,) = check_backend(backend.name, ops="sin", jobs=0).failures
    assert failure.case.aspect == "gradient" and "gradient" in failure.message


def test_sums_may_take_another_order():
    def matmul(x, y):
        """One running total for each element, as on a GPU."""
        if x.size * y.shape[-1] > 2**25 or x.shape[-1] == 0:
            return x @ y
        return np.cumsum(x[..., None] * y[..., None, :, :], -2)[..., -1, :]

    check_backend(with_kernel("matmul", matmul).name, jobs=0).assert_passed()


def test_a_failure_gives_its_arguments():
    report = check_backend(with_kernel("abs", lambda x: x.copy()).name, jobs=0)
    (failure,) = report.failures
    assert (failure.op, failure.dtype, failure.fault) == ("abs", "float32", "wrong")
    assert failure.case.sample().args[0].min() < 0
    with pytest.raises(AssertionError, match=r"(?s)FAILED abs in float32.*\.check\(\).*1 failed"):
        report.assert_passed()


def test_workers_cannot_see_a_backend_that_is_not_installed():
    report = check_backend(with_kernel("negative", lambda x: -x).name)
    assert report.status == "unchecked" and "jobs=0" in report.reason


def test_the_kit_loads_on_first_use():
    assert run_python("import sys; print('oarlock._kit' in sys.modules)") == "False"


def test_the_command_passes():
    result = command(
        "cpu_cpp --op add --op pinv --dtype float32 --dtype Complex64 --quick --jobs 2"
    )
    assert result.exit_code == 0
    assert result.stdout.startswith("cpu_cpp: 2 passed, 0 failed, 2 unsupported")
    assert "[2/2]" in result.stderr


def test_the_command_fails():
    name = with_kernel("abs", lambda x: x.copy()).name
    result = command(f"{name} --jobs 0")
    assert result.exit_code == 1 and f"Case('{name}', 'abs', 'float32'" in result.stdout
    found = json.loads(command(f"{name} --jobs 0 --op abs --json").stdout)
    assert [found[key] for key in ("status", "passed", "failed", "unsupported")] == [
        "failed", 0, 1, 14
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cpu_ccp", "cpu_cpp"),
        ("cpu_cpp --op ad", "add"),
        ("cpu_cpp --dtype float", "float32"),
        ("cpu_cpp --op reshape", "no kernel"),
        ("cpu_cpp --op exp --dtype int8", "no kernel"),
        ("cpu_cpp --timeout 0", "positive"),
        ("cpu_cpp --timeout 1e30", "at most"),
        ("cpu_cpp --jobs -1", "--jobs"),
    ],
)
def test_nothing_could_be_checked(arguments, message):
    result = command(arguments)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


def test_an_unavailable_backend():
    result = command(f"{new_backend(unavailable='no driver').name} --json")
    found = json.loads(result.stdout)
    assert result.exit_code == 2 and found["status"] == "unchecked"
    assert "no driver" in found["reason"]


def test_a_plugin_that_fails_to_load(tmp_path):
    install_plugins(tmp_path, broken="raise OSError('no library')")
    result = run_process("-m", "oarlock_cli", "check", "broken", PYTHONPATH=str(tmp_path))
    assert result.returncode == 2 and "no library" in result.stderr
