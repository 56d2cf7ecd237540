import pytest

import oarlock as ol
from oarlock._dispatch import discovery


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
