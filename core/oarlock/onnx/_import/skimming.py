"""Leaving a model's large tensors out of what protobuf parses.

Parsing copies every byte, and reading a field copies it again, so a load would hold the weights
three times. Instead each goes from the file straight to the memory where it stays. Only the framing
of fields is read here. Protobuf still judges all the rest, and all of a file whose framing is odd.
"""

import os
from typing import BinaryIO, NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

TOKEN_BYTES = 16
_FEWEST_BYTES = 16 << 10
_LONGEST_HEAD = 20  # A key and a length or an integer.
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

# By field number: the way on to the tensors' bytes, or None at those.
_Paths = dict[int, "_Paths | None"]
_TENSOR: _Paths = {TensorProto.RAW_DATA_FIELD_NUMBER: None}
_NODE: _Paths = {NodeProto.ATTRIBUTE_FIELD_NUMBER: {AttributeProto.T_FIELD_NUMBER: _TENSOR}}
_GRAPH: _Paths = {GraphProto.INITIALIZER_FIELD_NUMBER: _TENSOR, GraphProto.NODE_FIELD_NUMBER: _NODE}
_MODEL: _Paths = {ModelProto.GRAPH_FIELD_NUMBER: _GRAPH}


class Cut(NamedTuple):
    file: BinaryIO
    start: int
    size: int


def skimmed(file: BinaryIO) -> tuple[bytes, dict[bytes, Cut]]:
    """Return the model with a token as each large tensor's `raw_data`, and what those stand for."""
    cuts: dict[bytes, Cut] = {}
    try:
        return _message(file, 0, file.seek(0, os.SEEK_END), _MODEL, cuts), cuts
    except ValueError:
        file.seek(0)
        return file.read(), {}


def _message(file: BinaryIO, start: int, end: int, paths: _Paths, cuts: dict[bytes, Cut]) -> bytes:
    parts, position = list[bytes](), start  # All before `start` is in the parts.
    while position < end:
        file.seek(position)
        head = file.read(_LONGEST_HEAD)
        key, key_end = _varint(head, 0)
        if key & 7 not in (_VARINT, _SIZED):
            if key & 7 not in _FIXED_BYTES:
                raise ValueError
            position += key_end + _FIXED_BYTES[key & 7]
            continue
        number, head_end = _varint(head, key_end)
        body, size = position + head_end, number if key & 7 == _SIZED else 0
        if size >= _FEWEST_BYTES and key >> 3 in paths and body + size <= end:
            if (inner := paths[key >> 3]) is None:
                cuts[contents := os.urandom(TOKEN_BYTES)] = Cut(file, body, size)
            else:
                contents = _message(file, body, body + size, inner, cuts)
            file.seek(start)
            parts += file.read(position + key_end - start), _as_varint(len(contents)), contents
            start = body + size
        position = body + size
    if position != end:
        raise ValueError
    file.seek(start)
    return b"".join([*parts, file.read(end - start)])


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number, and where it ends."""
    number = shift = 0
    for byte in data[start : start + 10]:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number, start + shift // 7
    raise ValueError


def _as_varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)
    )
