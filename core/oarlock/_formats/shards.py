"""Checkpoints in several files, with an index such as `model.safetensors.index.json`."""

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from oarlock._formats import stored_json

_START_BYTES = 1024


def is_json(file: BinaryIO, path: Path) -> bool:
    import json

    file.seek(0)
    start = file.read(_START_BYTES)
    text = start.decode(json.detect_encoding(start), "replace")
    return path.suffix == ".json" or text.lstrip().startswith("{")


def read_shards(index: BinaryIO, folder: Path, read: Callable[[Path], Any]) -> dict[str, Any]:
    """Return the tensors that the index lists, in its order, each from the file that it gives."""
    document = stored_json.from_file(index, stored_json.MOST_STATE_BYTES)
    shard_of = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(shard_of, dict):
        raise ValueError("it is JSON, but has no weight_map, as the index of a checkpoint would")
    names_in: dict[str, list[str]] = {}
    for name, shard in shard_of.items():
        if not isinstance(shard, str) or PurePath(shard).anchor or ".." in PurePath(shard).parts:
            raise ValueError(f"the shard of {name!r} must be a file beside it, got {shard!r}")
        names_in.setdefault(shard, []).append(name)
    if missing := [shard for shard in names_in if not (folder / shard).exists()]:
        raise ValueError(f"shards that it lists are not beside it: {', '.join(missing)}")
    tensors = dict.fromkeys(shard_of)
    for shard, names in names_in.items():
        try:
            state = read(folder / shard)
        except ValueError as error:
            raise ValueError(f"its shard {shard}: {error}") from None
        for name in names:
            if not isinstance(state, dict) or name not in state:
                raise ValueError(f"it says that {shard} has {name!r}, but that file does not")
            tensors[name] = state[name]
    return tensors
