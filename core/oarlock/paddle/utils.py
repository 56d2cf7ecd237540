"""Helpers that model files import."""

import importlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from oarlock._tensor import settings
from oarlock.paddle import version
from oarlock.paddle._arguments import module_of

__all__ = ["deprecated", "require_version", "try_import"]


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"{module_name} is needed, but is not installed") from error


def require_version(min_version: str, max_version: str | None = None) -> None:
    def numbers(text: str) -> list[int]:
        return [*map(int, text.split(".")), 0, 0, 0][:4]

    own = version.full_version
    if not numbers(min_version) <= numbers(own) <= numbers(max_version or own):
        raise RuntimeError(f"require_version: oarlock follows Paddle {own}")


def deprecated(*_: object, **__: object) -> Callable[[Any], Any]:
    return lambda function: function


def _path_from_url(url: str, root_dir: str | os.PathLike[str], md5sum: str | None = None) -> str:
    """Return the file that Paddle would have downloaded, if it is there."""
    import hashlib

    if not (path := Path(root_dir, url.rpartition("/")[2])).is_file():
        raise FileNotFoundError(f"downloading is not provided by oarlock: save {url} as {path}")
    with open(path, "rb") as file:
        if md5sum and hashlib.file_digest(file, "md5").hexdigest() != md5sum:
            raise ValueError(f"{path} is damaged, or is not the file at {url}")
    return str(path)


def _weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    return _path_from_url(url, Path.home() / ".cache/paddle/hapi/weights", md5sum)


@contextmanager
def _names_from_zero() -> Iterator[None]:
    before, settings.name_counts = settings.name_counts, defaultdict(count)
    try:
        yield
    finally:
        settings.name_counts = before


download = module_of(
    get_path_from_url=_path_from_url, get_weights_path_from_url=_weights_path_from_url
)
unique_name = module_of(generate=settings.unique_name, guard=_names_from_zero)
