"""Finding plugins, on first use."""

import os
import threading

from oarlock import _native
from oarlock._dispatch.backend import Backend, Registry
from oarlock._places import HOST_KIND, set_openers
from oarlock._spelling import unknown_name

_lock = threading.RLock()
_is_discovering = False
_is_discovered = False
_tried: set[tuple[str, str]] = set()
_backends: dict[str, Backend] = {}
_failures: dict[str, str] = {}

# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def all_backends() -> list[Backend]:
    with _lock:
        _discover()
        return list(_backends.values())


def failed_plugins() -> dict[str, str]:
    """Return the error of each plugin that could not be loaded."""
    with _lock:
        _discover()
        return dict(_failures)


def find_backend(name: str) -> Backend:
    """Return a backend whether or not it is available. ValueError if there is none."""
    if not isinstance(name, str):
        raise TypeError(f"a backend's name must be a string, got {name!r}")
    backends = {backend.name: backend for backend in all_backends()}
    if name in backends:
        return backends[name]
    if name in _failures:
        raise ValueError(f"plugin {name!r} failed to load: {_failures[name]}")
    raise ValueError(unknown_name("backend", name, backends))


def register(plugin: object, name: str | None = None) -> None:
    """Load a plugin that is not installed: a module or object with an `oarlock_register` hook.

    If the hook raises, so does this, and none of the plugin's backends is added.
    """
    from oarlock._dispatch.hooks import run_register_hook

    with _lock:
        registry = Registry(all_backends())
        run_register_hook(plugin, name or getattr(plugin, "__name__", "plugin"), registry)
        _backends.update((backend.name, backend) for backend in registry._added)
        _native.invalidate_routes()


def _discover() -> None:
    global _is_discovering, _is_discovered
    if _is_discovered or _is_discovering:  # A plugin may run ops while it is imported.
        return
    _is_discovering = True
    try:
        _load_installed_plugins()
        _is_discovered = True  # After Ctrl-C, the next call goes on where this one stopped.
    finally:
        _is_discovering = False


def _load_installed_plugins() -> None:
    from importlib.metadata import EntryPoint, entry_points

    from oarlock._dispatch.hooks import GROUP

    # Those that ship with oarlock go first, so that installing a plugin cannot take their roles.
    def order(entry: EntryPoint) -> tuple[bool, str]:
        return entry.dist is None or entry.dist.name != "oarlock", entry.name

    for entry in sorted(entry_points(group=GROUP), key=order):
        if (entry.name, entry.value) in _tried:
            continue
        try:
            register(entry.load(), entry.name)
        except (Exception, SystemExit) as error:
            _failures[entry.name] = f"{type(error).__name__}: {error}"
        _tried.add((entry.name, entry.value))


set_openers(
    lambda: {
        backend.place: backend._open
        for backend in all_backends()
        if backend.role == "default" and backend.place != HOST_KIND
    }
)
