"""These tests need a GPU. Where there is none, test_standin.py runs them on the stand-in."""

import os
from unittest import mock

import pytest

import oarlock as ol
from oarlock import introspect
from oarlock_cuda import _libraries


@pytest.fixture(scope="session", autouse=True)
def cublas_hidden_on_request():
    """For racecheck: see run-on-gpu. The backend looks for cuBLAS only once."""
    if os.environ.get("TEST_WITHOUT_CUBLAS"):
        x = ol.ones((70, 70), device="gpu")  # This loads NVRTC.
        missing = _libraries.MissingLibraryError("cublas", _libraries.cuda_version())
        with (
            mock.patch.object(_libraries, "load", side_effect=missing),
            pytest.warns(RuntimeWarning),
        ):
            x @ x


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
