"""These tests need a GPU. Where there is none, test_standin.py runs them on the stand-in."""

import pytest

import oarlock as ol
from oarlock import introspect


@pytest.fixture(autouse=True)
def on_the_gpu():
    if reason := introspect.find_backend("cuda").reason:
        pytest.skip(f"needs a GPU: {reason}")
    with ol.use_backend("cuda", fallback="error"):
        yield
    ol.set_device("cpu")
    ol.synchronize()


@pytest.fixture
def real_gpu():
    if "Stand-in" in introspect.find_backend("cuda").details["devices"]:
        pytest.skip("needs a real GPU")
