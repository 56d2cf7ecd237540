import json
import re

import pytest
from click.testing import CliRunner

from oarlock import introspect
from oarlock_cli import main
from oarlock_cli._terminal import parse_shape
from tests.support import KERNEL_OPS, run_process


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
    assert run("explain fft --dtype Complex64 --json")["backend"] == "cpu_cpp"
    assert run("explain mod --backend numpy_ref --shape 3 --json")["op"] == "remainder"
    for info in introspect.ops():
        assert run(f"explain {info.name} --json")["backend"] in ["cpu_cpp", "core"]


def test_explain_says_when_it_takes_another_shape():
    def warning(command):
        return CliRunner().invoke(main, command, catch_exceptions=False).stderr

    assert "no sample of shape 9x4, so it takes 4x4 instead" in warning("explain inv --shape 9x4")
    assert not warning("explain inv --shape 4x4") and not warning("explain conv2d")


def test_the_reference_has_every_op_and_what_its_kernels_take():
    entries = re.findall(r"^### (?:\w+\.)*(\w+)(.*?)(?=^##|\Z)", run("reference"), re.S | re.M)
    kernels = {name: text for name, text in entries if "Its kernels take" in text}
    assert {info.name for info in KERNEL_OPS} <= kernels.keys()
    assert {info.name for info in introspect.ops() if "." not in info.name} <= dict(entries).keys()
    assert "`(x, weight, bias, *, stride, padding, dilation, groups)`" in kernels["conv2d"]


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
