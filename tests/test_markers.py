import pytest

from tests.markers import LISTED, markers_of
from tests.support import ROOT


def test_what_is_listed_exists():
    for name in " ".join(LISTED.values()).split():
        file, _, function = name.partition("::")
        path = ROOT / "tests" / file
        assert f"def {function}(" in path.read_text("utf-8") if function else path.exists(), name


@pytest.mark.parametrize(
    ("file", "markers"),
    [
        ("tensor/test_views.py", set()),
        ("interchange/test_pytorch.py", {"torch"}),
        ("onnx/export/test_round_trips.py", {"extras"}),  # Through another test, and an example.
        ("cuda/test_setup.py", {"nvidia"}),
    ],
)
def test_a_file_is_marked_by_what_it_imports_and_where_it_is(file, markers):
    assert markers_of(ROOT / "tests" / file) == markers
