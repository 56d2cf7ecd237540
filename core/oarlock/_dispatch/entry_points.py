"""Listing the installed plugins.

Importing importlib.metadata is a sixth of the time to a first result. So packages that lie in plain
folders, as pip leaves them, are read here, and anything unusual is left to it.
"""

import os
import re
import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

GROUP = "oarlock"


class EntryPoint(NamedTuple):
    name: str
    module: str
    attribute: str | None
    package: str | None

    def load(self) -> object:
        path = self.attribute.split(".") if self.attribute else []
        return reduce(getattr, path, import_module(self.module))


class _Unusual(Exception):
    pass


def installed() -> list[EntryPoint]:
    try:
        return _read_folders()
    except (_Unusual, OSError, TypeError):
        return _ask_importlib()


def _read_folders() -> list[EntryPoint]:
    if any(
        item is not PathFinder and hasattr(item, "find_distributions") for item in sys.meta_path
    ):
        raise _Unusual
    found, seen = [], set()
    for folder in (item or "." for item in sys.path):
        if not os.path.exists(folder):
            continue
        if os.fspath(folder).lower().endswith(".egg"):
            raise _Unusual
        for child in os.listdir(folder):
            stem, _, suffix = child.lower().rpartition(".")
            if suffix not in ("dist-info", "egg-info"):
                continue
            package = re.sub(r"[_.]+", "_", stem.partition("-")[0])
            if package not in seen:  # An earlier copy hides a later one.
                seen.add(package)
                found += _read_file(os.path.join(folder, child, "entry_points.txt"), package)
    return found


def _read_file(path: str, package: str) -> list[EntryPoint]:
    try:
        with open(path, "rb") as file:
            text = file.read().decode(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return []
    found, section = [], None
    for line in map(str.strip, text.splitlines() if GROUP in text else ()):
        if line.startswith("["):
            section = line
        elif section == f"[{GROUP}]" and line:
            if not (parts := re.fullmatch(r"([\w.-]+) *= *([\w.]+)(?::([\w.]+))?", line)):
                raise _Unusual
            found.append(EntryPoint(parts[1], parts[2], parts[3], package))
    return found


def _ask_importlib() -> list[EntryPoint]:
    from importlib import metadata

    try:
        entries = list(metadata.entry_points(group=GROUP))
    except Exception:  # Some package's metadata is damaged, and that must not hide the others'.
        entries = []
        for package in metadata.distributions():
            with suppress(Exception):
                entries += package.entry_points.select(group=GROUP)
    return [_converted(entry) for entry in entries]


def _converted(entry: Any) -> EntryPoint:
    module, _, attribute = (part.strip() for part in entry.value.partition("[")[0].partition(":"))
    return EntryPoint(entry.name, module, attribute or None, entry.dist and entry.dist.name)
