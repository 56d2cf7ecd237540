"""The pluggy hook through which every backend arrives."""

import pluggy

from oarlock._dispatch.backend import Registry
from oarlock._dispatch.entry_points import GROUP

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class Hooks:
    @hookspec
    def oarlock_register(self, registry: Registry) -> None:
        """Add the plugin's backends to `registry`."""


def run_register_hook(plugin: object, name: str, registry: Registry) -> None:
    """Call one plugin alone, so that its failure can touch no other."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(plugin, name)
    manager.check_pending()
    if not manager.hook.oarlock_register.get_hookimpls():
        raise TypeError(f"plugin {name!r} has no oarlock_register function marked with @hookimpl")
    manager.hook.oarlock_register(registry=registry)
