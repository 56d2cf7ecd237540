"""Indexing by Paddle's rule, which applies a key's integers before its lists and tensors.

NumPy's rule counts them among those, so that `x[0, :, [1, 2]]` has its axes the other way round.
"""

from typing import Any

import numpy as np

_WHOLE = slice(None)
_BASIC = {int, slice, type(None), type(...)}


def _is_integer(item: Any) -> bool:
    is_number = getattr(item, "ndim", None) == 0 and "bool" not in str(item.dtype)
    return is_number or type(item) is int


def _axes_of(item: Any) -> int:
    """Return how many axes a list, an array, a tensor or a slice applies to."""
    if isinstance(item, list | tuple):
        item = np.asarray(item)
    return item.ndim if "bool" in str(getattr(item, "dtype", "")) else 1


def _integers_first(x: Any, key: Any) -> tuple[Any, Any]:
    """Return a view with the integers applied, and the rest of the key."""
    if type(key) is not tuple or _BASIC.issuperset(map(type, key)):
        return x, key
    first, rest = [], []
    for item in key:
        if _is_integer(item):
            first.append(item)
            continue
        rest.append(item)
        if item is not None and type(item) is not bool:
            first += [item] if item is ... else [_WHOLE] * _axes_of(item)
    if len(rest) == len(key) or _BASIC.issuperset(map(type, rest)):
        return x, key
    return x[tuple(first)], tuple(rest)


def give_paddles_indexing(cls: Any) -> None:
    get, put = cls.__getitem__, cls.__setitem__
    cls.__getitem__ = lambda x, key: get(*_integers_first(x, key))
    cls.__setitem__ = lambda x, key, value: put(*_integers_first(x, key), value)
