"""Finding plugins, on first use."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from oarlock import _native
from oarlock._base.messages import lowercased, unknown_name
from oarlock._base.places import HOST_KIND
from oarlock._declare import catalog
from oarlock._declare.catalog import OpInfo
from oarlock._dispatch import entry_points, new_ops
from oarlock._dispatch.backend import Backend, Registry

_DISABLING = "OARLOCK_DISABLE_PLUGINS"


class Unloaded(NamedTuple):
    state: Literal["failed", "disabled"]
    reason: str


_lock = threading.RLock()
_is_discovering = False
_is_discovered = False
_tried: set[entry_points.Plugin] = set()
_backends: dict[str, Backend] = {}
_unloaded: dict[str, Unloaded] = {}


def _lock_all() -> None:
    """A forked child must not inherit a lock, or half a setup, from a thread that it lacks."""
    locks = [*(backend._setting_up for backend in list(_backends.values())), _lock]
    for lock in locks:
        lock.acquire()
    _held_for_fork[:] = locks


def _unlock_all() -> None:
    for lock in _held_for_fork[:]:
        lock.release()


_held_for_fork: list[Any] = []
os.register_at_fork(before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all)


def all_backends() -> list[Backend]:
    with _lock:
        _discover()
        return list(_backends.values())


def unloaded_plugins() -> dict[str, Unloaded]:
    with _lock:
        _discover()
        return dict(_unloaded)


def find_backend(name: str) -> Backend:
    """Return a backend whether or not it is available. ValueError if there is none."""
    if not isinstance(name, str):
        raise TypeError(f"a backend's name must be a string, got {name!r}")
    backends = all_backends()
    for backend in backends:
        if lowercased(backend.name) == lowercased(name):
            return backend
    names = [backend.name for backend in backends]
    raise ValueError(why_unloaded(name) or unknown_name("backend", name, names))


def built_in_failures() -> list[str]:
    """Say why each plugin that ships with oarlock failed to load, if any did."""
    with _lock:
        _discover()
        names = sorted(entry.name for entry, is_built_in in _tried if is_built_in)
        failed = (name for name in names if name in _unloaded and _unloaded[name].state == "failed")
        return [f"{name} failed to load: {_unloaded[name].reason}" for name in failed]


def why_unloaded(plugin: str) -> str | None:
    unloaded = {lowercased(name): item for name, item in unloaded_plugins().items()}
    if (found := unloaded.get(lowercased(plugin))) is None:
        return None
    state = "failed to load" if found.state == "failed" else "is disabled"
    return f"plugin {plugin!r} {state}: {found.reason}"


def all_ops() -> dict[str, OpInfo]:
    """Return the catalog, with the ops of plugins and the functions that they have kernels for."""
    names = {name for backend in all_backends() for name, _ in backend._kernels}
    catalog.declare_all()
    return catalog.OPS | {name: op for name, op in catalog.FUNCTION_OPS.items() if name in names}


def find_op(name: str) -> OpInfo:
    """Return the op with this name or alias. ValueError, with the nearest names, if none."""
    is_missing = isinstance(name, str) and name not in catalog.OPS
    if is_missing and (reason := why_unloaded(name.rpartition(".")[0])):
        raise ValueError(f"there is no op {name!r}, since {reason}")
    return catalog.find_op(name)


def register(plugin: object, name: str | None = None) -> None:
    """Load a plugin that is not installed: a module or object with an `oarlock_register` hook.

    If the hook raises, so does this, and none of the plugin's backends or ops is added.
    """
    from oarlock._dispatch.hooks import run_register_hook

    with _lock:
        _discover()
        with _undone_on_failure():
            run_register_hook(plugin, name or getattr(plugin, "__name__", "plugin"), registry)


@contextmanager
def _undone_on_failure() -> Iterator[None]:
    """Needs the lock, which keeps other threads from seeing what is then undone."""
    before = set(_backends)
    try:
        yield
    except BaseException:
        _withdraw_all_but(before)
        raise


def _withdraw_all_but(kept: Collection[str]) -> None:
    for name in _backends.keys() - kept:
        del _backends[name]
        new_ops.withdraw_all_of(name)
    _native.invalidate_routes()


def _add(backend: Backend) -> None:
    with _lock:
        _backends[backend.name] = backend
        _native.invalidate_routes()


registry = Registry(all_backends, _add)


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
    disabled = re.split(r"[\s,]+", lowercased(os.environ.get(_DISABLING, "")))
    for plugin in entry_points.installed():
        if plugin in _tried:
            continue
        entry = plugin.entry
        try:
            if lowercased(entry.name) in disabled:
                _unloaded[entry.name] = Unloaded("disabled", f"{_DISABLING} names it")
            else:
                with _undone_on_failure():
                    register(entry.load(), entry.name)
        except (Exception, SystemExit) as error:
            _unloaded[entry.name] = Unloaded("failed", f"{type(error).__name__}: {error}")
        _tried.add(plugin)


def device_openers() -> dict[str, Callable[[int], _native.Device]]:
    """Return, for each kind of place, the function that opens a device from its number."""
    return {
        backend.place: backend._open
        for backend in all_backends()
        if backend.role == "default" and backend.place != HOST_KIND
    }
