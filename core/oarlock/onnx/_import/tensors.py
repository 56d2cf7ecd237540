"""Reading the tensors that a model stores, in itself or in files beside it."""

import bisect
import math
import mmap
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from oarlock._base.dtypes import numpy_dtype
from oarlock._base.places import HOST
from oarlock._formats.other_kinds import kind_of
from oarlock._ops.creation.filled import empty
from oarlock.onnx._dtypes import DTYPES, NARROW
from oarlock.onnx._import.limits import MOST_AXES, Allowance
from oarlock.onnx._import.skimming import TOKEN_BYTES, Cut

_LFS_POINTER = b"version https://git-lfs"


class _DataFile:
    """One private mapping: a write to a weight copies its page, and never reaches the file."""

    def __init__(self, path: Path) -> None:
        with open(path, "rb") as file:
            is_empty = not path.stat().st_size
            self.memory = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._taken: list[tuple[int, int]] = []

    def read(self, start: int, count: int) -> NDArray[np.uint8]:
        """Return a copy if another tensor has some of these bytes, so that each is its own."""
        view = np.frombuffer(self.memory, np.uint8, count, start)
        at = bisect.bisect(self._taken, span := (start, start + count))
        if any(a < span[1] and start < b for a, b in self._taken[max(at - 1, 0) : at + 1]):
            return view.copy()
        self._taken[at:at] = [span] if count else []
        return view


class TensorReader:
    """An array that it gives as writable is the only one to use its memory."""

    def __init__(
        self, model_path: Path | None, allowance: Allowance, cuts: Mapping[bytes, Cut] = {}
    ) -> None:
        self._cuts = cuts
        self._model_path = model_path
        self._allowance = allowance
        self._files: dict[Path, _DataFile] = {}

    def dense(self, proto: TensorProto) -> NDArray[Any]:
        """Requires an element type that has a dtype."""
        try:
            return self._dense(proto).astype(numpy_dtype(DTYPES[proto.data_type]), copy=False)
        except ValueError as error:
            raise ValueError(f"the tensor {proto.name!r}: {error}") from None

    def sparse(self, proto: SparseTensorProto) -> NDArray[Any]:
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        self._allowance.spend(_size(proto.dims) * values.itemsize)
        result = np.zeros(proto.dims, values.dtype)
        if indices.ndim == 2:
            result[tuple(indices.T)] = values
        else:
            result.reshape(-1)[indices] = values
        return result

    def _dense(self, proto: TensorProto) -> NDArray[Any]:
        element, size = proto.data_type, _size(dims := proto.dims[:])
        dtype = helper.tensor_dtype_to_np_dtype(element)
        bits = len(NARROW[element]).bit_length() - 1 if element in NARROW else 8 * dtype.itemsize
        count = -(-size * bits // 8)
        if proto.data_location == TensorProto.EXTERNAL:
            data = self._external(proto, count)
        elif proto.HasField("raw_data"):
            raw = proto.raw_data
            cut = self._cuts.get(raw) if len(raw) == TOKEN_BYTES else None
            data = np.frombuffer(raw, np.uint8) if cut is None else self._read(cut)
        else:
            held = len(getattr(proto, helper.tensor_dtype_to_field(element)))
            if held != (count if element in NARROW else size * (1 + (dtype.kind == "c"))):
                raise ValueError(f"its {held} numbers do not make the shape {list(proto.dims)}")
            return numpy_helper.to_array(proto)
        if data.size != count:
            raise ValueError(
                f"the shape {list(proto.dims)} takes {count} bytes, but it has {data.size}"
            )
        if element in NARROW:
            packed = helper.make_tensor("", element, proto.dims, data.tobytes(), raw=True)
            return numpy_helper.to_array(packed)
        return data.view(dtype).reshape(dims)

    def _read(self, cut: Cut) -> NDArray[np.uint8]:
        self._allowance.spend(cut.size)
        data = np.asarray(empty([cut.size], "uint8", device=HOST))  # Aligned, and in huge pages.
        cut.file.seek(cut.start)
        return data[: cut.file.readinto(data)]  # type: ignore[attr-defined]

    def _external(self, proto: TensorProto, count: int) -> NDArray[np.uint8]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        file = self._file(location)
        start, length = int(entries.get("offset", 0)), int(entries.get("length", count))
        if not 0 <= start <= start + length <= len(file.memory):
            raise ValueError(
                f"{location!r} is cut short or is another model's: it has {len(file.memory)} "
                f"bytes, and {length} are wanted from offset {start}"
            )
        self._allowance.spend(length)
        return file.read(start, length)

    def _file(self, location: str) -> _DataFile:
        if (model := self._model_path) is None:
            raise ValueError(f"its data is in the file {location!r}, so load the model by its path")
        name = PurePath(location)
        path = (model.parent / name).resolve()
        # A hub's cache makes a link of each file, all to one other folder.
        folders = model.parent.resolve(), model.resolve().parent
        if name.is_absolute() or ".." in name.parts or not any(map(path.is_relative_to, folders)):
            raise ValueError(f"its data must be in the model's folder, and {location!r} is not")
        if path not in self._files:
            if not path.is_file():
                raise ValueError(f"its data is in {location!r}, and the model has no such file")
            file = self._files[path] = _DataFile(path)
            if file.memory[: len(_LFS_POINTER)] == _LFS_POINTER:
                raise ValueError(f"{location!r} is {kind_of(path)}")
            self._allowance.earn(len(file.memory))
        return self._files[path]


def _size(dims: Any) -> int:
    if len(dims) > MOST_AXES or min(dims, default=0) < 0:
        raise ValueError(f"a shape has at most {MOST_AXES} lengths, from 0 up, got {dims[:70]}")
    return math.prod(dims)
