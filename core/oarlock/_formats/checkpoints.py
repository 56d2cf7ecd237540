"""Saving and loading states: tensors and plain values, nested in dicts, lists and tuples."""

import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, current_place
from oarlock._formats import shards, stored_json, tensor_files
from oarlock._formats.files import cannot, drafting, open_plain, target_of
from oarlock._formats.other_kinds import INDEX, SAFETENSORS, kind_of
from oarlock._formats.tensor_files import Form, NoHeaderError, Reader
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor

VERSION = 1

# Keys of the file's metadata.
_VERSION, _STATE, _CHECKSUM = _KEYS = "oarlock.version", "oarlock.state", "oarlock.crc32"
# Hugging Face's loaders refuse metadata without this. They read any file as PyTorch's.
_FORMAT = {"format": "pt"}


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a state, such as `layer.state_dict()`, to a safetensors file.

    A state is a tensor, a NumPy array, a number, a string or None, or any nesting of those in
    dicts, lists and tuples. If this is interrupted, a file that was at `path` stays whole.

    >>> ol.save({"weight": ol.ones([2]), "epoch": 3}, "run.safetensors")
    >>> state = ol.load("run.safetensors")
    >>> state["weight"].tolist(), state["epoch"]
    ([1.0, 1.0], 3)
    """
    path = _as_path("save", path)
    tensors: dict[str, Tensor] = {}
    try:
        with eagerly():
            state = stored_json.to_text(_encode(obj, (), tensors))
        forms = tensor_files.in_file_order({name: _form(x) for name, x in tensors.items()})
        metadata = _FORMAT | {_VERSION: str(VERSION), _STATE: state, _CHECKSUM: "0" * 8}
        header_size = len(tensor_files.header(forms, metadata))
    except RecursionError:
        raise ValueError("save: obj contains itself, or is nested too deeply") from None
    except ValueError as error:
        raise cannot("save", path, str(error)) from None
    with eagerly(), drafting(target := target_of(path)) as draft:
        draft.file.seek(header_size)  # The header comes last, since it holds the checksum.
        crcs = dict.fromkeys(forms, 0)
        for name in forms:
            for piece in tensor_files.bytes_of(tensors[name]):
                crcs[name] = zlib.crc32(piece, crcs[name])
                draft.file.write(piece)
        metadata[_CHECKSUM] = _checksum(state, forms, crcs)
        draft.file.seek(0)
        draft.file.write(tensor_files.header(forms, metadata))
        draft.finish()
        draft.replace(target)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the state that `save` wrote, with its tensors on the current place.

    Any other safetensors file gives a dict of its tensors, and so does the index of a sharded
    checkpoint. Loading runs no code from the file, and a damaged one is a ValueError.
    """
    path = _as_path("load", path)
    try:
        with eagerly(), _opened(path) as file:
            try:
                return _read(file)
            except NoHeaderError:
                if not shards.is_json(file, path) or _other_kind(path):
                    raise
            return shards.read_shards(file, path.parent, _read_shard)
    except ValueError as error:
        raise cannot("load", path, str(error)) from None
    except FileNotFoundError as error:
        if kind := kind_of(model := Path(f"{path}.json")):
            error.strerror = f"{error.strerror} ({model.name} is {kind})"
        raise


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Whatever is wrong with the file's contents becomes a ValueError."""
    if path.is_dir():
        raise ValueError(f"it is {kind_of(path)}")
    with open_plain(path) as file:
        try:
            yield file
        except NoHeaderError as error:
            kind = _other_kind(path)
            raise ValueError(f"it is {kind}" if kind else str(error)) from None
        except KeyError as error:
            raise ValueError(f"it is damaged: it lacks {error}") from None
        except (TypeError, OverflowError, RecursionError) as error:
            raise ValueError(str(error)) from None


def _other_kind(path: Path) -> str | None:
    return kind_of(path, other_than=[SAFETENSORS, INDEX])


def _read_shard(path: Path) -> object:
    with _opened(path) as file:
        return _read(file)


def _as_path(caller: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{caller}: path must be a str or a Path, got {type(path).__name__}")
    return Path(path)


def _encode(value: object, keys: tuple[object, ...], tensors: dict[str, Tensor]) -> object:
    """Return the JSON for the value that `keys` lead to, and put its tensors in `tensors`."""
    import numpy as np

    if isinstance(value, np.number | np.bool):
        value = value.item()
    if isinstance(value, Tensor | np.ndarray):
        tensor = value if isinstance(value, Tensor) else asarray(value, device=HOST)
        return _encode_tensor(tensor, keys, tensors)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, int):
        return stored_json.storable_integer(value)
    if value is None or isinstance(value, float | str):
        return value
    if isinstance(value, complex):
        return {"complex": _encode([value.real, value.imag], keys, tensors)}
    if isinstance(value, list | tuple):
        items = [_encode(item, (*keys, index), tensors) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    where = "obj" + "".join(f"[{key!r}]" for key in keys)
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str | int):
                raise TypeError(f"save: the keys of {where} must be str or int, got {key!r}")
            _encode(key, keys, tensors)  # Refuses a huge one.
        return {
            "dict": [[key, _encode(item, (*keys, key), tensors)] for key, item in value.items()]
        }
    hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
    raise TypeError(
        f"save: {where} must be a Tensor, an array, a number, a str, None, or a dict, list or "
        f"tuple of those, got {type(value).__name__}{hint}"
    )


def _encode_tensor(tensor: Tensor, keys: tuple[object, ...], tensors: dict[str, Tensor]) -> object:
    name = ".".join(map(str, keys)).encode(errors="replace").decode() if keys else "tensor"
    while name in tensors or name == tensor_files.METADATA:
        name += "'"
    if type(tensor) is not Tensor:
        tensor.numpy()  # A traced value says why it cannot be read.
    tensors[name] = tensor.detach()
    return {"complex128" if tensor.dtype is dtypes.complex128 else "tensor": name}


def _form(tensor: Tensor) -> Form:
    is_paired = tensor.dtype is dtypes.complex128  # safetensors lacks it.
    return tensor_files.form_as(tensor, dtypes.float64 if is_paired else tensor.dtype)


class _Stored:
    """The tensors of a file that `save` wrote."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.unread = dict(reader.forms)
        self.crcs = dict.fromkeys(reader.forms, 0)

    def take(self, name: str, dtype: DType | None = None) -> Tensor:
        """Each can be taken once, so that a small file cannot ask for many copies."""

        def observe(piece: Any) -> None:
            self.crcs[name] = zlib.crc32(piece, self.crcs[name])

        stored = self.unread.pop(name).dtype
        if dtype is dtypes.complex128 and stored is not dtypes.float64:
            raise ValueError(f"its tensor {name!r} must be pairs of float64")
        return self._reader.tensor(name, dtype or stored, current_place(), observe)


def _decode(node: object, tensors: _Stored) -> object:
    match node:
        case list():
            return [_decode(item, tensors) for item in node]
        case {"tuple": list(items)}:
            return tuple(_decode(item, tensors) for item in items)
        case {"dict": list(pairs)}:
            return stored_json.dict_of([_decode_pair(pair, tensors) for pair in pairs])
        case {"tensor": str(name)}:
            return tensors.take(name)
        case {"complex128": str(name)}:
            return tensors.take(name, dtypes.complex128)
        case {"float": str(text)}:
            return float(text)
        case {"complex": [real, imaginary]}:
            return complex(_decode(real, tensors), _decode(imaginary, tensors))  # type: ignore[call-overload]
        case dict():
            raise ValueError(f"its state holds an unknown kind of value: {list(node)}")
    return node


def _decode_pair(pair: object, tensors: _Stored) -> tuple[object, object]:
    match pair:
        case [str() | int() as key, item]:
            return key, _decode(item, tensors)
    raise ValueError("a dict of its state must hold pairs, with str or int keys")


def _checksum(state: str, forms: Mapping[str, Form], crcs: Mapping[str, int]) -> str:
    import json

    digests = {name: [form.dtype.name, form.shape, crcs[name]] for name, form in forms.items()}
    text = json.dumps([state, digests], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def _read(file: BinaryIO) -> object:
    reader = Reader(file)
    metadata, forms = reader.metadata, reader.forms
    if not any(key in metadata for key in _KEYS):
        found = {name: reader.tensor(name, x.dtype, current_place()) for name, x in forms.items()}
        reader.require_unchanged()
        return dict(sorted(found.items()))
    if metadata[_VERSION] != str(VERSION):
        raise ValueError(
            f"its format has version {metadata[_VERSION]}, and this oarlock reads {VERSION}"
        )
    tensors = _Stored(reader)
    state = _decode(stored_json.from_text(metadata[_STATE]), tensors)
    for name in list(tensors.unread):
        tensors.take(name)
    if _checksum(metadata[_STATE], forms, tensors.crcs) != metadata[_CHECKSUM]:
        raise ValueError("it is damaged: its checksum differs")
    return state
