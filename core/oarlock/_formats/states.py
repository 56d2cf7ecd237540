"""Checking a state that is about to be set."""

from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor


def checked_state(given: object, model: Mapping[str, Any]) -> dict[str, Any]:
    """Return `given` with the types, dtypes and places of `model`, sharing no memory with either.

    Both are nested dicts of tensors and numbers. One ValueError lists all that does not fit.
    """
    if not isinstance(given, Mapping):
        raise TypeError(f"set_state_dict: the state must be a dict, got {type(given).__name__}")
    if problems := list(_problems(given, model, "")):
        heading = "set_state_dict: the state does not fit, so nothing was changed:"
        raise ValueError("\n  ".join([heading, *problems]))
    return _converted(given, model)  # type: ignore[no-any-return]


def _problems(given: Any, model: Any, path: str) -> Iterator[str]:
    if isinstance(model, Mapping) and isinstance(given, Mapping):
        prefix = f"{path}." if path else ""
        yield from (f"{prefix}{key} is missing" for key in model if key not in given)
        yield from (f"{prefix}{key} is not expected" for key in given if key not in model)
        for key in filter(given.__contains__, model):
            yield from _problems(given[key], model[key], prefix + key)
    elif isinstance(model, Tensor) and hasattr(given, "__dlpack__"):
        value = asarray(given)
        if value.shape != model.shape:
            yield f"{path} must have shape {model.shape}, got {value.shape}"
        elif value.dtype.kind != model.dtype.kind:
            yield f"{path} must be of the kind of {model.dtype.name}, got {value.dtype.name}"
    elif not isinstance(given, {int: Integral, float: Real}.get(type(model), type(model))):
        yield f"{path} must be of type {type(model).__name__}, got {type(given).__name__}"
    elif isinstance(model, int) and given < 0:
        yield f"{path} is a count, so it must not be negative, got {given}"


def _converted(given: Any, model: Any) -> Any:
    if isinstance(model, Mapping):
        return {key: _converted(given[key], item) for key, item in model.items()}
    if isinstance(model, Tensor):
        return asarray(asarray(given).detach(), model.dtype, device=model.place, copy=True)
    return type(model)(given)
