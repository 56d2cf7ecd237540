"""The docs' examples run, and print what their comments say."""

import doctest
import inspect
import operator
import pydoc
import re

import pytest
from click.testing import CliRunner

import oarlock as ol
import oarlock_cli
from oarlock._declare.catalog import FUNCTIONS
from tests.support import ROOT, run_python

# What the declaration in adding-an-op.md has around it, and a call of it.
DECLARING = """
import doctest
import math
from oarlock import Tensor
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.samples import unary
{}
x = ol.to_tensor([3.0, 0], "float64", stop_gradient=False)
ol.exp2 = exp2
doctest.run_docstring_examples(exp2.__doc__, globals())
print(x.exp2().tolist(), (ol.grad(exp2(x), x)[0] / math.log(2)).tolist())
# [8.0, 1.0] [8.0, 1.0]
"""
# The examples of the functions of tensors run in tests/ops/test_reference.py.
MAIN_ENTRIES = """amp.auto_cast asarray explain grad io.DataLoader jit.save jit.to_static nn.Layer
nn.Sequential nn.quant.quantize no_grad onnx.InferenceSession onnx.export onnx.load optimizer.AdamW
plugin.Backend.kernel profile save static.Executor testing.check_backend to_tensor use_backend
""".split()
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = examples_in(page)
    if page.name == "adding-an-op.md":
        code = DECLARING.format(code)
    assert run_python(code).splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


@pytest.mark.parametrize("name", MAIN_ENTRIES)
def test_the_examples_of_the_api_reference(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples_in(ROOT / "docs/api.md"), names := {})
    text = inspect.getdoc(operator.attrgetter(name)(ol))
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.failed == 0 < result.attempted


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)# ]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*bin/pytest .*$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_tools_see_every_public_function():
    reference = CliRunner().invoke(oarlock_cli.main, ["reference"], catch_exceptions=False).output
    assert all(f"`{name}(x" in reference for name in ("nn.functional.relu", "linalg.qr", "fft.fft"))
    for name in (FUNCTIONS.keys() & ol.__all__) - {"fft"}:  # That name is the module's.
        function = getattr(ol, name)
        first = next(iter(inspect.signature(function).parameters))
        assert f"{function.__name__}({first}" in pydoc.plaintext.document(function)
        assert f"`{name}({first}" in reference
        assert inspect.getdoc(function).splitlines()[0] in reference
