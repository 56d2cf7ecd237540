"""The docs' examples run, and print what their comments say."""

import re

import pytest

from support import ROOT, run_python

# What the declaration in adding-an-op.md has around it, and a call of it.
DECLARING = """
from oarlock import Tensor, sqrt
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.parameters import Operand
from oarlock._declare.samples import binary
{}
x = ol.to_tensor([3.0, 0], "float64", stop_gradient=False)
print(x.hypot(4).tolist(), ol.grad(hypot(x, 4), x)[0].tolist())
# [5.0, 4.0] [0.6, 0.0]
"""
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_examples(page):
    code = examples_in(page)
    if page.name == "adding-an-op.md":
        code = DECLARING.format(code)
    assert run_python(code).splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)# ]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^.*bin/pytest -n 2$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
