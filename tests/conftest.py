import sys

import pytest

import oarlock as ol
from oarlock._dispatch import discovery
from tests.support import ROOT

# The examples are scripts, which import the files beside them by their bare names.
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "examples/vault_device")]


@pytest.fixture(scope="module", autouse=True)
def plugins_withdrawn():
    """Some tests go through every place and op, and must not meet those that another file made."""
    before = [item.name for item in discovery.all_backends()]
    yield
    discovery._withdraw_all_but(before)


@pytest.fixture(params=["cpu_cpp", "numpy_ref"])
def backend(request):
    """Runs the test on each built-in backend."""
    with ol.use_backend(request.param):
        yield request.param


@pytest.fixture
def threads():
    """Gives `set_num_threads`, and undoes it afterwards."""
    before = ol.get_num_threads()
    yield ol.set_num_threads
    ol.set_num_threads(before)
