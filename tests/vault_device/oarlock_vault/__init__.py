"""vault: a simulated device with kernels for the primitive ops and no others."""

from oarlock.plugin import Backend, Registry, hookimpl


@hookimpl
def oarlock_register(registry: Registry) -> None:
    registry.backend("vault", place="vault", role="default", setup=set_up)


def set_up(backend: Backend) -> None:
    """Runs on first use, so that other processes do not pay for these imports."""
    from oarlock_vault.kernels import add_kernels
    from oarlock_vault.memory import Vault

    backend.provide_place(Vault)
    add_kernels(backend)
