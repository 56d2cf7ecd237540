import itertools

import pytest

import oarlock as ol
import oarlock_vault
from oarlock import plugin
from oarlock._dispatch import discovery
from oarlock_vault.memory import Vault

_serial = itertools.count()


@pytest.fixture(scope="module")
def vault():
    """The place of the example device."""
    if all(item.name != "vault" for item in discovery.all_backends()):
        plugin.register(oarlock_vault)
    return ol.CustomPlace("vault")


@pytest.fixture
def on_vault(vault):
    """Makes new tensors on the example device, and lets no op leave it."""
    ol.set_device(vault)
    with ol.use_backend("vault", fallback="error"):
        yield vault
    ol.set_device("cpu")


@pytest.fixture
def new_device():
    """Gives a function that adds a kind of place with no kernels. Its backend has its name."""

    def add(open_device=Vault):
        kind = f"device{next(_serial)}"
        backend = plugin.registry.backend(kind, place=kind, role="default")
        backend.provide_place(open_device)
        return backend

    return add
