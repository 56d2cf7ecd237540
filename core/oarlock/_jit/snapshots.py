"""Reading Python state as plain values, for a fingerprint."""

import array
import io
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FunctionType, MemberDescriptorType
from typing import Any

from oarlock._base.modes import eagerly
from oarlock._interchange.arrays import asarray
from oarlock._jit import containers

_unlike_any_other = itertools.count()


def cell(index: int, function: Any) -> Any:
    return function.__closure__[index].cell_contents


def global_variable(name: str, function: FunctionType) -> Any:
    return function.__globals__[name]


def stored_attribute(name: str, instance: object) -> Any:
    return vars(instance)[name]


def attribute_names(instance: object) -> list[str]:
    return list(vars(instance))


def calls_of(cached: Any) -> int:
    """Return how often a function under `lru_cache` has been called since its cache was cleared."""
    return sum(cached.cache_info()[:2])


def has_been_cleared(earlier_calls: int, cached: Any) -> bool:
    return calls_of(cached) < earlier_calls


def runs_no_code(member: object) -> bool:
    """Return whether looking up this attribute of a class is all that it takes to get its value."""
    kind = type(member)
    is_binding = kind in (FunctionType, staticmethod, classmethod, MemberDescriptorType)
    return is_binding or not hasattr(kind, "__get__")


def _is_array(value: object) -> bool:
    """Return whether it is NumPy's, another library's, or a buffer."""
    kind = type(value)
    protocols = ("__array__", "__array_interface__", "__dlpack__")
    return issubclass(kind, (bytearray, array.array)) or any(hasattr(kind, x) for x in protocols)


def elements(value: Any) -> Any:
    """Return the contents of an array, mostly without a copy."""
    import numpy as np

    try:
        try:
            found = np.asarray(value)
        except TypeError:  # A dtype or a device that NumPy lacks.
            with eagerly():
                found = asarray(value).numpy()
    except Exception:
        return next(_unlike_any_other)
    form = [str(found.dtype), found.shape, elements(value.mask) if np.ma.isMA(value) else None]
    if isinstance(value, np.memmap) and value.mode == "r":  # It may be larger than memory.
        return form
    if found.dtype.hasobject:
        return form, found.tolist()
    return form, found.ravel("K").view(np.uint8).data, found.strides


def reader_of_contents(value: object) -> Callable[[Any], Any] | None:
    """Return a function that gives what it holds, if that is neither items nor attributes."""
    readers: dict[type, Callable[[Any], Any]] = {
        ContextVar: ContextVar.get,
        threading.local: vars,
        weakref.ref: operator.call,
    }
    reader = next((item for kind, item in readers.items() if issubclass(type(value), kind)), None)
    return elements if reader is None and _is_array(value) else reader


def is_stream(value: object) -> bool:
    """Return whether it gives something new each time: an iterator, or random numbers."""
    kind = type(value)
    if issubclass(kind, Iterator) and not containers.is_plain(kind):
        return not issubclass(kind, io.IOBase)
    modules = (base.__module__ for base in kind.__mro__)
    return any(name == "random" or name.startswith("numpy.random.") for name in modules)


def global_streams() -> list[Any]:
    return [sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules]


def stream_state(stream: Any) -> Any:
    """Return what changes with each item that it gives."""
    import pickle

    if isinstance(stream, Iterator):
        remaining = operator.length_hint(stream, -1)
        return remaining if remaining >= 0 else object()
    for name in ("getstate", "get_state"):
        if hasattr(stream, name):
            try:
                return pickle.dumps(getattr(stream, name)())
            except NotImplementedError:  # SystemRandom has no state.
                return object()
    return pickle.dumps(stream)
