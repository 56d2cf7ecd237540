"""Listing the installed plugins."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from importlib.metadata import Distribution, EntryPoint

GROUP = "oarlock"


class Plugin(NamedTuple):
    entry: EntryPoint
    is_built_in: bool


def installed() -> list[Plugin]:
    """Return the plugins by name, built-in ones first so that no other can take their roles."""
    from importlib import metadata  # It is slow to import, so it waits for the first op.

    try:
        entries = list(metadata.entry_points(group=GROUP))
    except Exception:  # Some package's metadata is damaged, and that must not hide the others'.
        entries = _readable_entries(metadata.distributions())
    built_in = _readable_entries(islice(metadata.distributions(name="oarlock"), 1))
    plugins = (Plugin(entry, entry in built_in) for entry in entries)
    return sorted(plugins, key=lambda plugin: (not plugin.is_built_in, plugin.entry.name))


def _readable_entries(packages: Iterable[Distribution]) -> list[EntryPoint]:
    """Of several entry points with one name, the first on the import path counts."""
    entries: dict[str, EntryPoint] = {}
    for package in packages:
        with suppress(Exception):
            for entry in package.entry_points.select(group=GROUP):
                entries.setdefault(entry.name, entry)
    return list(entries.values())
