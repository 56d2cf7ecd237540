"""How a saved layer's inputs and results are nested, as JSON values."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

from oarlock._base.nested import parts_of
from oarlock._formats.nodes import decoded, encoded


class Slot:
    """Stands for the feed or the fetch at a position."""

    def __init__(self, position: int) -> None:
        self.position = position


def encoded_nesting(value: Any) -> Any:
    """A named tuple becomes a tuple, and a dataclass a dict."""
    if isinstance(value, Slot):
        return {"position": value.position}
    if isinstance(value, dict) or (is_dataclass(value) and parts_of(value) is not None):
        items = (parts_of(value) or {}).items()
        return {"dict": [[encoded_nesting(key), encoded_nesting(item)] for key, item in items]}
    if isinstance(value, list | tuple | slice | complex | bool | int | float | str | None):
        return encoded(value, encoded_nesting)
    raise TypeError(
        "jit.save: inputs and results may hold tensors, numbers, strings, None, lists, tuples and "
        f"dicts, got {type(value).__name__}"
    )


def decoded_nesting(value: Any, items: Sequence[Any]) -> Any:
    match value:
        case {"position": int(position)} if 0 <= position < len(items):
            return items[position]
        case {"dict": list(pairs)}:
            return {decoded_nesting(k, ()): decoded_nesting(item, items) for k, item in pairs}
    return decoded(value, lambda item: decoded_nesting(item, items))
