"""Programs written against a release keep working. docs/compatibility.md has the promise."""

import json
import re

import pytest

from tests.support import REFRESH, TESTS_PATH, run_python
from tests.surface.stubs import METHODS
from tests.surface.surface import breaks, recorded


def test_the_surface_is_as_recorded():
    code = "import json; from tests.surface import surface; print(json.dumps(surface.current()))"
    current = json.loads(run_python(code, PYTHONPATH=TESTS_PATH))
    assert breaks(recorded(), current) == []
    added = [name for name, words in current.items() if recorded().get(name) != words]
    assert added == [], f"make these private, or promise them by running `{REFRESH}`"


def test_the_stubs_list_tensors_members():
    methods = METHODS.read_text("utf-8")
    code = "from tests.surface import stubs; print(stubs.current())"
    assert methods.strip() == run_python(code, PYTHONPATH=TESTS_PATH), f"run `{REFRESH}`"
    native = METHODS.with_name("_native.pyi").read_text("utf-8")
    text = methods + native.partition("class Tensor")[2].partition("@final")[0]
    listed = set(re.findall(r"^    (?:def )?([a-zA-Z]\w*) ?[=(:]", text, re.MULTILINE))
    members = run_python("print(*(name for name in dir(ol.Tensor) if name[0] != '_'))")
    assert listed == set(members.split())


@pytest.mark.parametrize(
    ("earlier", "later", "is_compatible"),
    [
        ("x y=1", "x y=1 z=2", True),
        ("x y=1", "x y|why=1 * z=2", True),
        ("x y", "x y=1", True),
        ("_ * y=1", "x y=1", True),
        ("* y=1 z=2", "* z=2 y=1", True),
        ("*_", "*_ y=1", True),
        ("x y=1", "x", False),
        ("x y=1", "x y", False),
        ("x y=1", "x y=2", False),
        ("x y=1", "x why=1", False),
        ("x y|why=1", "x y=1", False),
        ("x y=1", "x z=2 y=1", False),
        ("x y=1", "x * y=1", False),
        ("x y=1", "_ y=1", False),
        ("x y=1", "x y=1 * z", False),
        ("x **_", "x", False),
        ("*_", "x=1 *_", False),
    ],
)
def test_which_signatures_take_every_earlier_call(earlier, later, is_compatible):
    assert (breaks({"f()": earlier.split()}, {"f()": later.split()}) == []) == is_compatible


def test_each_kind_of_loss_is_found():
    planted = """
        import oarlock.paddle  # It is built from what is about to go.
        from tests.surface import surface
        from oarlock_cli import main
        ol.__all__.remove("erf")
        del ol.Tensor.tolist, ol.Tensor.__iter__, ol.nn.Layer.eval
        del ol.static.Scope().var("x").__class__.get_lod_tensor_array
        ol.nn.Linear.__init__.__defaults__ = (None, False, None)
        main.commands["check"].params[-2].opts = ["--renamed"]
        surface.json_surface = lambda folder: {"json ops": ["[].name"]}
        print(*surface.breaks(surface.recorded(), surface.current()), sep="\\n")
    """
    found = run_python(planted, PYTHONPATH=TESTS_PATH)
    for line in (
        "oarlock.erf() is gone",
        "oarlock.Tensor.tolist() is gone",
        "oarlock.Tensor has lost ['__iter__']",
        "oarlock.nn.Layer.eval() is gone",
        "oarlock.static.Scope.var() result.get_lod_tensor_array() is gone",
        "oarlock.nn.Linear() took",
        "command check() took",
        "json ops has lost ['[].kernels'",
    ):
        assert line in found
