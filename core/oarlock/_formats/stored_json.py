"""The JSON in saved files, and its limits. Saving keeps them too, so whatever is saved loads."""

import os
import re
from collections import Counter
from typing import Any, BinaryIO

MOST_PROGRAM_BYTES = 250_000_000
MOST_STATE_BYTES = 100_000_000  # safetensors' limit on a header.
MOST_DEPTH = 400  # A branch or loop takes four levels, and a dict of a state three.
MOST_DIGITS = 1000  # Converting an integer takes quadratic time.

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def require_size(size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"its JSON has {size:,} bytes, and the limit is {most:,}")


def to_text(value: object) -> str:
    import json

    text = json.dumps(value, allow_nan=False, separators=(",", ":"))
    _require_depth(text)
    return text


def from_text(text: str) -> Any:
    """No object may have a key twice."""
    import json

    _require_depth(text)
    try:
        return json.loads(text, parse_int=_integer, object_pairs_hook=dict_of)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut short, or is not JSON: {error}") from None


def from_file(file: BinaryIO, most_bytes: int) -> Any:
    import json

    require_size(file.seek(0, os.SEEK_END), most_bytes)
    file.seek(0)
    content = file.read()
    return from_text(content.decode(json.detect_encoding(content)))


def dict_of(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(result := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return result


def storable_integer(value: int) -> int:
    if value.bit_length() > 64 and abs(value) >= 10**MOST_DIGITS:
        raise _too_long()
    return value


def _integer(digits: str) -> int:
    if len(digits.lstrip("-")) > MOST_DIGITS:
        raise _too_long()
    return int(digits)


def _too_long() -> ValueError:
    return ValueError(f"it has an integer of more digits than the limit, {MOST_DIGITS:,}")


def _require_depth(text: str) -> None:
    """Python's parser recurses, and stops only where the user's recursion limit says."""
    import numpy as np

    brackets = _STRING.sub("", text).encode(errors="replace").translate(None, _NOT_BRACKETS)
    steps = np.frombuffer(brackets.translate(bytes.maketrans(b"[{]}", b"\1\1\xff\xff")), np.int8)
    # A sum passes the limit before it can wrap.
    if steps.cumsum(dtype=np.int16).max(initial=0) > MOST_DEPTH:
        raise ValueError(f"its JSON is nested more deeply than the limit, {MOST_DEPTH} levels")
