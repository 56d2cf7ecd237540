import pytest

import oarlock as ol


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
