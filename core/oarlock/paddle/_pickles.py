"""Paddle's checkpoints, such as .pdparams and .pdopt: pickles of containers and NumPy arrays."""

import io
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import oarlock as ol
from oarlock._base.dtypes import numpy_dtype
from oarlock._base.modes import eagerly
from oarlock._base.nested import Identity
from oarlock._formats.files import cannot, drafting, open_plain, target_of

__all__ = ["load", "save"]

# Paddle's own entries in a state: the parameters' names, and arrays that were saved in slices.
_NAMES, _SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_PLAIN = bool | int | float | complex | str | bytes | None
_ARRAY_KINDS = "biufcSU"  # NumPy's codes for bool, numbers and strings.
_PROTOCOL_MARK = b"\x80"


class _DType:
    """Stands for a NumPy dtype. NumPy itself would trust a file's account of the layout."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in _ARRAY_KINDS:
            raise ValueError(f"it has an array of {self.dtype.name}, and not of numbers or text")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands for a NumPy array, which is made from its bytes alone."""

    array: Any

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_by_columns, data = state[-4:]
        data = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote it.
        self.array = _from_buffer(data, dtype, shape, "F" if is_by_columns else "C")


def _from_buffer(data: bytes, dtype: _DType, shape: Any, order: Any = "C") -> Any:
    array = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


_ADMITTED: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # Protocol 2 writes bytes so.
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "builtins.tuple": tuple,
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, ())[()],
    "numpy._core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        today = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if (found := _ADMITTED.get(f"{today}.{name}")) is None:
            raise ValueError(f"it names {module}.{name}, but only arrays and containers are read")
        return lambda *args: found(*args)  # A new function, since a pickle can set attributes.


def _rebuilt(value: Any, convert: Callable[[Any], Any], done: dict[Identity, Any]) -> Any:
    """Return a container with its leaves converted. A part that it holds twice is done once."""
    if (known := Identity(value)) not in done:
        if (result := convert(value)) is value and isinstance(value, Mapping):
            items = [(key, _rebuilt(item, convert, done)) for key, item in value.items()]
            result = OrderedDict(items) if isinstance(value, OrderedDict) else dict(items)
        elif result is value and isinstance(value, list | tuple):
            parts = [_rebuilt(item, convert, done) for item in value]
            result = parts if isinstance(value, list) else tuple(parts)
        done[known] = result
    return done[known]


def _joined(state: dict[Any, Any]) -> None:
    for key, account in state.pop(_SLICES, {}).items():
        slices = [state.pop(name).array for name in account["slices"]]
        state[key] = np.concatenate(slices).reshape(account["OriginShape"])


def _read(file: BinaryIO, return_numpy: bool, keep_name_table: bool) -> Any:
    def convert(value: Any) -> Any:
        name = None
        if type(value) is tuple and list(map(type, value)) == [str, _Array]:
            name, value = value  # A tensor anywhere but at the top of a dict.
        array = value.array if isinstance(value, _Array) else value
        if not isinstance(array, np.ndarray):
            return array
        if return_numpy or array.dtype.kind in "SU":
            return array.copy()
        is_bfloat16 = array.dtype == np.uint16  # Paddle has no uint16, and NumPy no bfloat16.
        tensor = ol.to_tensor(array.view(numpy_dtype(ol.bfloat16)) if is_bfloat16 else array)
        tensor.name = name or tensor.name
        return tensor

    state, names = _Unpickler(file, encoding="latin1").load(), {}
    if isinstance(state, dict):
        _joined(state)
        names = state.get(_NAMES, {}) if keep_name_table else state.pop(_NAMES, {})
    state = _rebuilt(state, convert, {})
    for key, name in names.items():
        if ol.is_tensor(state.get(key)):
            state[key].name = name
    return state


def load(
    path: str | os.PathLike[str] | io.BytesIO,
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
) -> Any:
    """Return what Paddle's `save` wrote, or whatever `oarlock.load` reads.

    A pickle that names any class but NumPy's arrays and plain containers is a ValueError, and
    nothing in it runs.
    """
    if isinstance(path, io.BytesIO):
        return _load(path, Path("the buffer"), return_numpy, keep_name_table)
    if (path := Path(path)).is_file():
        with open_plain(path) as file:
            # A safetensors file may begin as a pickle does, but has a brace after its length.
            if (start := file.read(9)).startswith(_PROTOCOL_MARK) and start[4:] != b"\0\0\0\0{":
                file.seek(0)
                return _load(file, path, return_numpy, keep_name_table)
    state = ol.load(path)
    return _rebuilt(state, _as_array, {}) if return_numpy else state


def _load(file: BinaryIO, path: Path, *options: bool) -> Any:
    try:
        with eagerly():
            return _read(file, *options)
    except (EOFError, pickle.UnpicklingError) as error:
        raise cannot("load", path, f"it is damaged or cut short: {error}") from None
    except OSError:
        raise
    except Exception as error:  # A damaged pickle can make the admitted functions raise anything.
        raise cannot("load", path, str(error) or type(error).__name__) from None


def _as_array(value: Any) -> Any:
    if not isinstance(value, ol.Tensor):
        return value
    array = value.numpy()
    return array.view(np.uint16) if value.dtype is ol.bfloat16 else array


def _storable(value: Any) -> Any:
    if isinstance(value, ol.Tensor):
        if value.dtype is ol.uint16:
            raise TypeError("save: Paddle's files would give uint16 back as bfloat16")
        return value.name, _as_array(value)
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _ARRAY_KINDS
    if not is_array and not isinstance(value, _PLAIN | Mapping | list | tuple):
        raise TypeError(f"save: obj must hold tensors and plain values, got {type(value).__name__}")
    return value


def save(obj: Any, path: str | os.PathLike[str] | io.BytesIO, protocol: int = 4) -> None:
    """Write a state as Paddle does. If this is interrupted, a file at `path` stays whole."""
    if protocol not in (2, 3, 4):
        raise ValueError(f"save: protocol must be 2, 3 or 4, got {protocol!r}")
    with eagerly():
        stored = _rebuilt(obj, _storable, {})
    if isinstance(obj, Mapping) and (keys := [key for key in obj if ol.is_tensor(obj[key])]):
        stored[_NAMES] = {key: stored[key][0] for key in keys}
        stored.update({key: stored[key][1] for key in keys})
    if isinstance(path, io.BytesIO):
        pickle.dump(stored, path, protocol)
        return
    with drafting(target := target_of(Path(path))) as draft:
        pickle.dump(stored, draft.file, protocol)
        draft.finish()
        draft.replace(target)
