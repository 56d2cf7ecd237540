import json

import numpy as np
import pytest
from click.testing import CliRunner

from oarlock import introspect
from oarlock_cli import main
from oarlock_cli._bench import suites
from oarlock_cli._bench.cases import op_case
from oarlock_cli._bench.libraries import OURS
from oarlock_cli._bench.measure import _check_ours, _check_peer
from oarlock_cli._bench.worker import Worker
from oarlock_cli._terminal import parse_shape
from tests.support import FOURIER_OPS, install_plugins, run_process


def run(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in command else result.stdout


def test_ops():
    listing = {item["name"]: item["kernels"] for item in run("ops --json")}
    assert list(listing) == [info.name for info in introspect.ops()]
    assert listing["gelu"]["cpu_cpp"] == ["float16", "bfloat16", "float32", "float64"]
    assert len(listing["add"]["numpy_ref"]) == 15 and listing["reshape"] == {}
    kept = run("ops --backend cpu_cpp --json")
    assert {item["name"] for item in kept} == {
        name for name in listing if "cpu_cpp" in listing[name]
    }
    rows = {" ".join(line.split()) for line in run("ops --backend cpu_cpp").splitlines()}
    assert "add bool integers float16 bfloat16 float32 float64 complex" in rows


def test_backends():
    first = run("backends --json")[0]
    assert (first["name"], first["state"], first["role"]) == ("cpu_cpp", "available", "default")
    assert first["threads"] >= 1 and f"isa: {first['details']['isa']}" in run("backends")


def test_the_baseline_can_be_forced():
    result = run_process("-m", "oarlock_cli", "backends", "--json", OARLOCK_CPU_ISA="baseline")
    assert json.loads(result.stdout)[0]["details"]["isa"] == "baseline"


def test_explain():
    assert "add in float32 on cpu runs on cpu_cpp" in run("explain")
    assert run("explain fft --dtype Complex64 --json")["backend"] == "numpy_ref"
    assert run("explain mod --backend numpy_ref --shape 3 --json")["op"] == "remainder"
    for info in introspect.ops():
        backends = ["numpy_ref"] if info.name in FOURIER_OPS else ["cpu_cpp", "core"]
        assert run(f"explain {info.name} --json")["backend"] in backends


def test_bench():
    add, product = run("bench add matmul --shape 30x20 --dtype float64 --rounds 1 --json")
    assert (add["op"], add["shape"], add["backend"]) == ("add", [30, 20], "cpu_cpp")
    assert add["gb_per_s"] == pytest.approx(3 * 600 * 8 / add["seconds"] / 1e9)
    assert product["gflop_per_s"] == pytest.approx(2 * 30 * 20 * 30 / product["seconds"] / 1e9)
    numpy = add["peers"]["numpy"]
    assert numpy["ratio"] == pytest.approx(numpy["seconds"] / add["seconds"])


def test_bench_with_no_options():
    table = run("bench")
    assert all(word in table for word in ("GB/s", "GFLOP/s", "spread", "numpy", "geometric mean"))


def test_bench_shows_a_fallback():
    assert "numpy_ref (fallback)" in run("bench fft --shape 8 --dtype complex64 --rounds 1")


def test_every_case_runs_and_numpy_does_the_same_work():
    cases = [op_case(info.name, (6, 5), None) for info in introspect.ops()]
    ours, numpy = Worker(OURS, "cpu_cpp", "cpu"), Worker("numpy", "cpu_cpp", "cpu")
    try:
        for case in [*cases, *suites.small(), *suites.large(odd=True)]:
            inputs = case.make_inputs()
            problem = _check_peer(case, "numpy", numpy, inputs, _check_ours(case, ours, inputs))
            is_lacking = case.expressions["numpy"] is None
            assert problem == ("has no such op" if is_lacking else None), case.name
            assert not (is_lacking and hasattr(np, case.op)), case.name
    finally:
        ours.close()
        numpy.close()


def test_bench_refuses_to_time_a_wrong_result(tmp_path):
    install_plugins(tmp_path, wrong='registry.backend("wrong").kernel("add")(lambda x, y: x - y)')
    result = run_process(
        "-m", "oarlock_cli", "bench", "add", "--backend", "wrong", PYTHONPATH=str(tmp_path)
    )
    assert result.returncode == 1 and result.stdout == ""
    assert "the result differs from the reference's" in result.stderr


@pytest.mark.parametrize("text", ["2x3", "2X3", "2,3", "(2, 3)", "[2, 3]", " 2 x 3 ", "2 3"])
def test_shape_spellings(text):
    assert parse_shape(text) == (2, 3)
    assert parse_shape("(5,)") == (5,) and parse_shape("()") == ()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain matmull", "did you mean 'matmul'"),
        ("bench sofmax", "did you mean 'softmax'"),
        ("ops --backend numpy", "did you mean 'numpy_ref'"),
        ("bench add --backend cpu", "unknown backend 'cpu'"),
        ("bench add --dtype flaot32", "did you mean 'float32'"),
        ("bench add --shape 2x-3", "--shape must be lengths"),
        ("bench add --shape 99999999999x99999999999", "too large"),
        ("bench add --shape 9999999x9999999", "allocate"),
        ("bench matmul --shape ()", "matmul has no float32 sample of shape ()"),
        ("bench --plot chart", "must end in .png"),
        ("bench --plot absent/chart.png", "there is no folder 'absent'"),
        ("bench --plot chart.png --shape 4", "of over 16 elements"),
        ("bench --compare absent.json other.json", "'absent.json': No such file"),
        ("bench bitwise_and --dtype float32", "must be integer or bool, got float32"),
    ],
)
def test_bad_input_is_one_message(command, message):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 1 and result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ") and message in line
