import gc
import itertools
import os
import sys

import pytest

import oarlock as ol
from oarlock._base.places import kinds_without_int64
from oarlock._dispatch import discovery
from oarlock._graph.verifier import verify
from oarlock._passes import pipeline
from tests.markers import LISTED, markers_of
from tests.support import ROOT

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # For ONNX Runtime, the peer.
# The examples are scripts, which import the files beside them by their bare names.
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests/vault_device")]
_serial = itertools.count()


def pytest_ignore_collect(collection_path, config):
    """`-m quick` does not load the files that it would leave out, since they may fail to import."""
    return True if config.option.markexpr == "quick" and markers_of(collection_path) else None


def pytest_itemcollected(item):
    for marker in markers_of(item.path, item.originalname):
        item.add_marker(marker)
    if not any(map(item.get_closest_marker, LISTED)):
        item.add_marker("quick")


def pytest_collection_finish():
    """Spare each later garbage collection the walk through all the tests and their libraries."""
    gc.collect()
    gc.freeze()


def verify_after(graph, name_of_pass):
    try:
        verify(graph)
    except AssertionError as error:
        error.add_note(f"after the pass {name_of_pass!r}")
        raise


pipeline.observers.append(verify_after)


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


@pytest.fixture(scope="module")
def torch_on_one_thread():
    """Its threads spin, which makes small calls crawl on a busy machine."""
    import torch

    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


@pytest.fixture(scope="module")
def vault():
    """The place of the simulated device."""
    import oarlock_vault

    if all(item.name != "vault" for item in discovery.all_backends()):
        ol.plugin.register(oarlock_vault)
    return ol.CustomPlace("vault")


@pytest.fixture
def new_device():
    """Gives a function that adds a kind of place with no kernels. Its backend has its name."""

    from oarlock_vault.memory import Vault

    def add(open_device=Vault):
        kind = f"device{next(_serial)}"
        backend = ol.plugin.registry.backend(kind, place=kind, role="default")
        backend.provide_place(open_device)
        return backend

    return add


@pytest.fixture(scope="module")
def narrow():
    """The place of a vault that has no int64."""
    from oarlock_vault.kernels import add_kernels
    from oarlock_vault.memory import Vault

    name = f"narrow{next(_serial)}"
    backend = ol.plugin.registry.backend(name, place=name, role="default")
    backend.limits = ol.plugin.Limits(index_bits=32)
    backend.provide_place(Vault)
    add_kernels(backend)
    yield ol.CustomPlace(name)
    kinds_without_int64.remove(name)


@pytest.fixture
def on_vault(vault):
    """Makes new tensors on the simulated device, and lets no op leave it."""
    ol.set_device(vault)
    with ol.use_backend("vault", fallback="error"):
        yield vault
    ol.set_device("cpu")


@pytest.fixture(params=["cpu_cpp", "numpy_ref", "vault"])
def anywhere(request):
    """Runs the test on each built-in backend, and on the vault, which decomposes most."""
    is_device = request.param == "vault"
    ol.set_device(request.getfixturevalue("vault") if is_device else "cpu")
    with ol.use_backend(request.param, fallback="allow"):
        yield
    ol.set_device("cpu")
