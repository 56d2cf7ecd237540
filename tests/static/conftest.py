import pytest

from oarlock import static
from tests.support import run


@pytest.fixture
def building():
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        yield


@pytest.fixture(params=["eager", "static"])
def values(request):
    """Runs a test in both modes, and gives the function that reads results."""
    if request.param == "eager":
        yield lambda *tensors: [item.tolist() for item in tensors]
    else:
        request.getfixturevalue("building")
        yield run
