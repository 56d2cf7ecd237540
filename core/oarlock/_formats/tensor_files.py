"""The safetensors layout, written from tensors and read into them a piece at a time.

The library of that name needs every tensor contiguous on the host at once, reads into a second
copy, and panics when memory runs out.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._base.places import HOST, Place
from oarlock._dispatch.choice import use_backend
from oarlock._formats import stored_json
from oarlock._native import Tensor
from oarlock._ops.creation.filled import empty

METADATA = "__metadata__"
_PIECE_BYTES = 2**23
_LENGTH_BYTES = 8
# In the order in which tensors are written, which leaves each of them aligned.
_DTYPES = {
    "U64": dtypes.uint64,
    "I64": dtypes.int64,
    "F64": dtypes.float64,
    "C64": dtypes.complex64,
    "F32": dtypes.float32,
    "U32": dtypes.uint32,
    "I32": dtypes.int32,
    "BF16": dtypes.bfloat16,
    "F16": dtypes.float16,
    "U16": dtypes.uint16,
    "I16": dtypes.int16,
    "I8": dtypes.int8,
    "U8": dtypes.uint8,
    "BOOL": dtypes.bool_,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class Form(NamedTuple):
    """What a file says that a tensor's bytes are."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


class NoHeaderError(ValueError):
    """The file does not begin as safetensors do, so it may be of another kind."""


def form_as(tensor: Tensor, dtype: DType) -> Form:
    """A complex tensor that is stored as floats gets a last axis of 2."""
    pairs = (2,) if dtype.itemsize < tensor.dtype.itemsize else ()
    return Form(dtype, (*tensor.shape, *pairs))


def in_file_order(forms: Mapping[str, Form]) -> dict[str, Form]:
    ranks = list(_CODES)
    return {
        name: forms[name] for name in sorted(forms, key=lambda x: (ranks.index(forms[x].dtype), x))
    }


def header(forms: Mapping[str, Form], metadata: Mapping[str, str] | None = None) -> bytes:
    """Return what comes before the bytes of these tensors."""
    import json

    entries: dict[str, object] = {METADATA: metadata} if metadata else {}
    end = 0
    for name, form in forms.items():
        span = [end, end := end + form.size]
        entries[name] = {"dtype": _CODES[form.dtype], "shape": form.shape, "data_offsets": span}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stored_json.require_size(len(text), stored_json.MOST_STATE_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def bytes_of(tensor: Tensor) -> Iterator[Any]:
    """Yield the elements in logical order, in pieces. It needs eager mode.

    Each is a copy, so that no other thread changes it between its checksum and its writing.
    """
    for piece in _pieces(tensor.detach()):
        content = _as_bytes(piece.numpy())
        yield _cleaned(content, tensor.dtype)


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    size = tensor.size * tensor.dtype.itemsize
    if size <= _PIECE_BYTES:
        yield tensor
    elif rows := _PIECE_BYTES * len(tensor) // size:
        yield from (tensor[start : start + rows] for start in range(0, len(tensor), rows))
    else:
        for row in tensor:
            yield from _pieces(row)


def _as_bytes(array: Any) -> Any:
    return array.reshape(-1).view("uint8")


def _cleaned(content: Any, dtype: DType) -> Any:
    """Other libraries take True to be 1."""
    return content.clip(max=1, out=content) if dtype is dtypes.bool_ else content


class Reader:
    """Checks a file's header against its size, and reads its tensors in any order.

    It reads and never maps: a mapped file ends the process if someone truncates it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._status = os.fstat(file.fileno())
        self.header = self._read_header()
        try:
            entries = stored_json.from_text(self.header[_LENGTH_BYTES:].decode())
        except ValueError as error:
            raise NoHeaderError(f"its header is damaged: {error}") from None
        if not isinstance(entries, dict):
            raise NoHeaderError("its header is damaged: it is no JSON object")
        self.metadata: dict[str, str] = entries.pop(METADATA, None) or {}
        if not isinstance(self.metadata, dict) or set(map(type, self.metadata.values())) - {str}:
            raise ValueError("it is damaged: its metadata must be strings by name")
        self.forms: dict[str, Form] = {}  # In the file's order.
        self._starts: dict[str, int] = {}
        end = 0
        for first, last, name, form in sorted(_entry(*item) for item in entries.items()):
            if first != end or last - first != form.size:
                raise ValueError(f"it is damaged: the offsets of its tensor {name!r} do not fit")
            self.forms[name], self._starts[name], end = form, len(self.header) + first, last
        if (wanted := len(self.header) + end) != (size := self._status.st_size):
            raise ValueError(f"it is cut short or damaged: it has {size:,} bytes, not {wanted:,}")

    def _read_header(self) -> bytes:
        start = self._file.read(_LENGTH_BYTES)
        length, most = int.from_bytes(start, "little"), stored_json.MOST_STATE_BYTES
        cause = "it is cut short, damaged or not a safetensors file"
        if _LENGTH_BYTES + length > self._status.st_size:
            raise NoHeaderError(cause)
        if length > most:
            raise NoHeaderError(f"{cause}. A header may have {most:,} bytes")
        return start + self._file.read(length)

    def tensor(
        self, name: str, dtype: DType, place: Place, observe: Callable[..., Any] | None = None
    ) -> Tensor:
        """Return a tensor's bytes as `dtype`, and show them to `observe`. It needs eager mode."""
        form = self.forms[name]
        shape = form.shape
        if dtype.itemsize > form.dtype.itemsize:
            if shape[-1:] != (2,):
                raise ValueError(f"its tensor {name!r} must be pairs of {form.dtype.name}")
            shape = shape[:-1]
        self._file.seek(self._starts[name])
        if place is HOST or form.size <= _PIECE_BYTES:
            return self._next(shape, dtype, place, observe)
        with use_backend(None, fallback="allow"):  # A device may lack the kernel to copy a dtype.
            tensor = empty(shape, dtype, device=place)
            for piece in _pieces(tensor):
                piece[...] = self._next(piece.shape, dtype, place, observe)
        return tensor

    def _next(
        self, shape: tuple[int, ...], dtype: DType, place: Place, observe: Callable[..., Any] | None
    ) -> Tensor:
        tensor = empty(shape, dtype, device=HOST)
        content = _as_bytes(_native.to_numpy(tensor))
        for start in range(0, len(content), _PIECE_BYTES):
            piece = content[start : start + _PIECE_BYTES]
            if self._file.readinto(piece) != len(piece):  # type: ignore[attr-defined]
                raise ValueError("it was cut short while it was read")
            if observe is not None:
                observe(piece)
            _cleaned(piece, dtype)
        return tensor if place is HOST else _native.copy_as("load", tensor, dtype, place._device)

    def require_unchanged(self) -> None:
        """For a file with no checksum, whose writer may not replace it at one stroke."""
        now = os.fstat(self._file.fileno())
        if (now.st_mtime_ns, now.st_size) != (self._status.st_mtime_ns, self._status.st_size):
            raise ValueError("it was written to while it was read")


def _entry(name: str, entry: object) -> tuple[int, int, str, Form]:
    match entry:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [first, last]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, first, last)
        ):
            if code not in _DTYPES:
                raise ValueError(f"its tensor {name!r} has the dtype {code}, which oarlock lacks")
            try:
                _native.placeholder(shape, _DTYPES[code])  # Refuses a huge shape.
            except ValueError as error:
                raise ValueError(f"its tensor {name!r} is damaged: {error}") from None
            return first, last, name, Form(_DTYPES[code], tuple(shape))
    raise ValueError(f"it is damaged: its tensor {name!r} needs a dtype, a shape and offsets")
