"""`oarlock ops` and `oarlock reference` take the names of ops."""

import json
import re

import pytest
from click.testing import CliRunner

from oarlock_cli import main


def invoke(*arguments):
    return CliRunner().invoke(main, arguments)


def test_ops_keeps_those_named_even_where_a_backend_lacks_them():
    listed = json.loads(invoke("ops", "pinv", "less_than", "--backend=cpu_cpp", "--json").output)
    assert [(x["name"], bool(x["kernels"])) for x in listed] == [("pinv", False), ("less", True)]
    assert re.findall(r"(?m)^\w+", invoke("ops", "exp", "exp").output) == ["op", "exp"]


@pytest.mark.parametrize(
    ("names", "headings"),
    [
        (["take", "linalg.qr"], ["take", "linalg.qr", "qr (op)"]),
        (["conv2d"], ["nn.functional.conv2d", "conv2d (op)"]),
        (["fused_linear", "stack"], ["fused_linear", "stack"]),
    ],
)
def test_reference_prints_those_named(names, headings):
    output = invoke("reference", *names).output
    assert re.findall(r"(?m)^#+ (.*)", output) == headings and "Its kernels take" in output


@pytest.mark.parametrize("command", ["ops", "reference"])
def test_an_unknown_name_is_refused(command):
    result = invoke(command, "add", "matmull")
    assert result.exit_code != 0 and result.stdout == "" and "matmul'" in result.stderr
