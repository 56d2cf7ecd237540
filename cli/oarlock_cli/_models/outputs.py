"""Summing up a model's outputs, and saving them."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from oarlock_cli._models.description import Array
from oarlock_cli._models.given import is_beyond_npy
from oarlock_cli._samples import Shape

_SHOWN_VALUES = 4
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Summary:
    """One entry of `outputs` in the JSON. docs/cli.md describes the fields."""

    name: str
    dtype: str
    shape: Shape
    min: float | None
    max: float | None
    mean: float | None
    not_finite: int
    first: list[float | None]
    saved_as: str | None


def flattened(names: Iterable[str], outputs: Sequence[Any]) -> Iterator[tuple[str, Array]]:
    """Yield each array with its name. Those of a sequence are NAME.0, NAME.1 and so on."""
    for name, value in zip(names, outputs, strict=True):
        if isinstance(value, list) and value and isinstance(value[0], dict):  # ZipMap's rows.
            yield name, np.array([list(row.values()) for row in value], np.float32)
        elif isinstance(value, list):
            yield from flattened((f"{name}.{index}" for index in range(len(value))), value)
        elif value is not None:
            yield name, np.asarray(value)


def _storable(array: Array) -> Array:
    if not is_beyond_npy(array.dtype):
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def summary(name: str, array: Array, saved_as: str | None) -> Summary:
    values = _storable(array).ravel()
    values = np.abs(values) if values.dtype.kind == "c" else values
    finite = values[np.isfinite(values)]
    low, high, mean = None, None, None
    if finite.size:
        low, high = finite.min().item(), finite.max().item()
        mean = float(np.divide(finite, finite.size, dtype=np.float64).sum())
    first = [item.item() if np.isfinite(item) else None for item in values[:_SHOWN_VALUES]]
    not_finite = values.size - finite.size
    return Summary(
        name, array.dtype.name, array.shape, low, high, mean, not_finite, first, saved_as
    )


def save(arrays: list[tuple[str, Array]], target: Path, keep: Iterable[str | Path]) -> list[str]:
    """Write a .npy file, a .npz file or else a folder, and return where each array is.

    No file of `keep` is replaced, and any other only by a whole one.
    """
    names = _file_names(name for name, _ in arrays)
    values = [_storable(array) for _, array in arrays]
    suffix = "" if target.is_dir() else target.suffix.lower()
    if suffix == ".npy" and len(values) != 1:
        raise ValueError(f"a .npy file cannot hold {len(values)} outputs: name a .npz or a folder")
    is_file = suffix in (".npy", ".npz")
    paths = [target] if is_file else [target / f"{name}.npy" for name in names]
    kept = {os.path.realpath(os.path.expanduser(item)) for item in keep}
    for path in paths:
        if os.path.realpath(path) in kept:
            raise ValueError(f"saving would replace {path}, which the run reads")
    try:
        (target.parent if is_file else target).mkdir(parents=True, exist_ok=True)
        if suffix == ".npz":
            _replace(target, _write_archive, dict(zip(names, values, strict=True)))
            return [f"{target}:{name}" for name in names]
        for path, value in zip(paths, values, strict=True):
            _replace(path, np.save, value)
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"cannot save to {target}: {cause or error}") from None
    return list(map(str, paths))


def _file_names(names: Iterable[str]) -> list[str]:
    """Return names that hold no path, and that differ even where letter case does not count."""
    chosen: dict[str, str] = {}
    for position, name in enumerate(names):
        safe = re.sub(r"[^\w.-]|^[.-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME] or "_"
        while safe.lower() in chosen:
            safe += f"_{position}"
        chosen[safe.lower()] = safe
    return list(chosen.values())


def _replace(path: Path, write: Callable[[Path, Any], None], content: Any) -> None:
    with TemporaryDirectory(dir=path.parent) as folder:
        write(partial := Path(folder, "partial.npy"), content)
        partial.replace(path)


def _write_archive(path: Path, arrays: dict[str, Array]) -> None:
    """`numpy.savez` cannot name an array "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
