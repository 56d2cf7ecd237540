"""Saving and loading states: tensors and plain values, nested in dicts, lists and tuples."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oarlock._base import dtypes
from oarlock._base.places import HOST
from oarlock._formats import stored_json
from oarlock._formats.files import cannot, replacing, size_of_plain_file
from oarlock._interchange.arrays import asarray, copy_of
from oarlock._native import Tensor

VERSION = 1

# Keys of the file's metadata.
_VERSION, _STATE, _CHECKSUM = _KEYS = "oarlock.version", "oarlock.state", "oarlock.crc32"
_READABLE = "BOOL I8 I16 I32 I64 U8 U16 U32 U64 F16 BF16 F32 F64 C64".split()
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, such as torch.save and numpy.savez write",
    rb"\x80[\x02-\x05]": "a pickle, which could run any code",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
}


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a state, such as `layer.state_dict()`, to a safetensors file.

    A state is a tensor, a NumPy array, a number, a string or None, or any nesting of those in
    dicts, lists and tuples. If this is interrupted, a file that was at `path` stays whole.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    path = _as_path("save", path)
    arrays: dict[str, Any] = {}
    try:
        state = stored_json.to_text(_encode(obj, (), arrays))
        stored_json.require_size(len(state), stored_json.MOST_STATE_BYTES)
    except RecursionError:
        raise ValueError("save: obj contains itself, or is nested too deeply") from None
    except ValueError as error:
        raise cannot("save", path, str(error)) from None
    checksum = _checksum(state, {name: _digest(array) for name, array in arrays.items()})
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {_VERSION: str(VERSION), _STATE: state, _CHECKSUM: checksum})
        except SafetensorError as error:
            if found := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None
            raise cannot("save", path, str(error)) from None


def load(path: str | os.PathLike[str]) -> Any:
    """Return the state that `save` wrote, with its tensors on the current place.

    Any other safetensors file gives a dict of its tensors. Loading runs no code from the file, and
    a damaged one is a ValueError.
    """
    from safetensors import SafetensorError

    path = _as_path("load", path)
    try:
        size_of_plain_file(path)
        with open(path, "rb") as file:
            start = file.read(32)
        return _read(path)
    except SafetensorError as error:
        kinds = (kind for magic, kind in _OTHER_FORMATS.items() if re.match(magic, start))
        cause = f"it is cut short, damaged or not a safetensors file ({error})"
        if "too large" in str(error):
            cause += f". A header may have {stored_json.MOST_STATE_BYTES:,} bytes"
        if kind := next(kinds, None):
            cause += f". It begins like {kind}"
    except KeyError as error:
        cause = f"it is damaged: it lacks {error}"
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = str(error)
    raise cannot("load", path, cause)


def _as_path(caller: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{caller}: path must be a str or a Path, got {type(path).__name__}")
    return Path(path)


def _encode(value: object, keys: tuple[object, ...], arrays: dict[str, Any]) -> object:
    """Return the JSON for the value that `keys` lead to, and put its tensors in `arrays`."""
    import numpy as np

    if isinstance(value, np.number | np.bool):
        value = value.item()
    if isinstance(value, Tensor | np.ndarray):
        tensor = value if isinstance(value, Tensor) else asarray(value, device=HOST)
        return _encode_tensor(tensor, keys, arrays)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, int):
        return stored_json.storable_integer(value)
    if value is None or isinstance(value, float | str):
        return value
    if isinstance(value, complex):
        return {"complex": _encode([value.real, value.imag], keys, arrays)}
    if isinstance(value, list | tuple):
        items = [_encode(item, (*keys, index), arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    where = "obj" + "".join(f"[{key!r}]" for key in keys)
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str | int):
                raise TypeError(f"save: the keys of {where} must be str or int, got {key!r}")
            _encode(key, keys, arrays)  # Refuses a huge one.
        return {"dict": [[key, _encode(item, (*keys, key), arrays)] for key, item in value.items()]}
    hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
    raise TypeError(
        f"save: {where} must be a Tensor, an array, a number, a str, None, or a dict, list or "
        f"tuple of those, got {type(value).__name__}{hint}"
    )


def _encode_tensor(tensor: Tensor, keys: tuple[object, ...], arrays: dict[str, Any]) -> object:
    name = ".".join(map(str, keys)).encode(errors="replace").decode() if keys else "tensor"
    while name in arrays or name == "__metadata__":
        name += "'"
    array = tensor.numpy()  # A copy, so that no other thread changes it after its checksum.
    is_paired = tensor.dtype is dtypes.complex128  # safetensors lacks it.
    arrays[name] = array[..., None].view("float64") if is_paired else array
    return {"complex128" if is_paired else "tensor": name}


def _decode(node: object, tensors: dict[str, Tensor]) -> object:
    """Each tensor is taken out of `tensors`, so that a small file cannot ask for many copies."""
    match node:
        case list():
            return [_decode(item, tensors) for item in node]
        case {"tuple": list(items)}:
            return tuple(_decode(item, tensors) for item in items)
        case {"dict": list(pairs)}:
            return dict(_decode_pair(pair, tensors) for pair in pairs)
        case {"tensor": str(name)}:
            return tensors.pop(name)
        case {"complex128": str(name)}:
            parts = tensors.pop(name)
            if parts.dtype is not dtypes.float64 or parts.shape[-1:] != (2,):
                raise ValueError(f"its tensor {name!r} must be pairs of float64")
            return loaded_tensor(parts.numpy().view("complex128").squeeze(-1))
        case {"float": str(text)}:
            return float(text)
        case {"complex": [real, imaginary]}:
            return complex(_decode(real, tensors), _decode(imaginary, tensors))  # type: ignore[call-overload]
        case dict():
            raise ValueError(f"its state holds an unknown kind of value: {list(node)}")
    return node


def _decode_pair(pair: object, tensors: dict[str, Tensor]) -> tuple[object, object]:
    match pair:
        case [str() | int() as key, item]:
            return key, _decode(item, tensors)
    raise ValueError("a dict of its state must hold pairs, with str or int keys")


def loaded_tensor(array: Any) -> Tensor:
    if array.dtype == bool:
        array = array.view("uint8") != 0  # Kernels take True to be 1.
    return copy_of("load", array, None, None)


def _digest(array: Any) -> list[object]:
    import zlib

    return [array.dtype.name, array.shape, zlib.crc32(array.reshape(-1).view("uint8"))]


def _checksum(state: str, digests: dict[str, list[object]]) -> str:
    import json
    import zlib

    text = json.dumps([state, digests], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def _read(path: Path) -> object:
    from safetensors import safe_open

    tensors, digests = {}, {}
    # A mapped file would end the process if someone truncated it meanwhile.
    with safe_open(path, "numpy", backend="pread") as file:
        metadata = file.metadata() or {}
        is_ours = any(key in metadata for key in _KEYS)
        if is_ours and metadata[_VERSION] != str(VERSION):
            raise ValueError(
                f"its format has version {metadata[_VERSION]}, and this oarlock reads {VERSION}"
            )
        for name in file.keys():  # noqa: SIM118 (It is no dict.)
            array = _read_array(file, name)
            if is_ours:
                digests[name] = _digest(array)
            tensors[name] = loaded_tensor(array)
    if not is_ours:
        return tensors
    if _checksum(metadata[_STATE], digests) != metadata[_CHECKSUM]:
        raise ValueError("it is damaged: its checksum differs")
    return _decode(stored_json.from_text(metadata[_STATE]), tensors)


def _read_array(file: Any, name: str) -> Any:
    code = file.get_slice(name).get_dtype()
    if code not in _READABLE:
        raise ValueError(f"its tensor {name!r} has the dtype {code}, which oarlock lacks")
    if code == "BF16":
        dtypes.numpy_dtype(dtypes.bfloat16)  # Makes NumPy know the name.
    return file.get_tensor(name)
