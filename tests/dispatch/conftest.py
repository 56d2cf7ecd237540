import itertools

import pytest

from oarlock import plugin
from oarlock_vault.memory import Vault

_serial = itertools.count()


@pytest.fixture
def new_device():
    """Gives a function that adds a kind of place with no kernels. Its backend has its name."""

    def add(open_device=Vault):
        kind = f"device{next(_serial)}"
        backend = plugin.registry.backend(kind, place=kind, role="default")
        backend.provide_place(open_device)
        return backend

    return add
