"""Checking a state that is about to be set."""

from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from oarlock._base.dtypes import DType, integer_range
from oarlock._base.places import HOST, Place
from oarlock._formats.shared_memory import are_same, contradictions, overlapping
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor


def checked_state(given: object, model: Mapping[str, Any]) -> dict[str, Any]:
    """Return `given` with the types, dtypes and places of `model`, sharing no memory with either.

    Both are nested dicts of tensors and numbers. One ValueError lists all that does not fit.
    """
    _require_fit(given, model)
    return _converted(given, model)  # type: ignore[no-any-return]


def without(state: Any, key: str) -> Any:
    """Return a state less one entry. What is no dict is left for `checked_state` to refuse."""
    if not isinstance(state, Mapping):
        return state
    return {name: item for name, item in state.items() if name != key}


def write_state(given: Any, targets: Mapping[str, Tensor]) -> None:
    """Copy a state into tensors, which may share memory with it and with one another."""
    _require_fit(given, targets)
    values = {name: asarray(given[name], device=_own_place(given[name])) for name in targets}

    def fitted(name: str) -> Tensor:
        """One at a time, so that there is never a second copy of them all."""
        return asarray(values[name].detach(), targets[name].dtype, device=targets[name].place)

    for tied in overlapping(targets):
        _refuse(contradictions({name: (targets[name], fitted(name)) for name in tied}))
    read_only = [name for name, target in targets.items() if not _is_writable(target)]
    _refuse(
        f"{name} is read-only or broadcast, but is given new values"
        for name in read_only
        if not are_same(targets[name].detach(), fitted(name))
    )
    sources = {(name, True): value for name, value in values.items()}
    for group in overlapping(sources | {(name, False): x for name, x in targets.items()}):
        if not all(map(sources.__contains__, group)):  # One could be overwritten before it is read.
            values |= {name: values[name].detach().clone() for name, is_read in group if is_read}
    for name, target in targets.items():
        if name not in read_only:
            target.set_value(fitted(name))


def _is_writable(tensor: Tensor) -> bool:
    view = tensor.detach()
    try:
        view[...] = view  # The runtime checks this write, and then skips it.
    except ValueError:
        return False
    return True


def _own_place(value: object) -> Place | None:
    """An array is to stay on the host until its turn comes."""
    return HOST if hasattr(value, "__array_interface__") else None


def _require_fit(given: object, model: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"set_state_dict: the state must be a dict, got {type(given).__name__}")
    _refuse(_problems(given, model, ""))


def misfit(problems: list[str]) -> ValueError:
    heading = "set_state_dict: the state does not fit, so nothing was changed:"
    return ValueError("\n  ".join([heading, *problems]))


def _refuse(problems: Iterator[str]) -> None:
    if found := list(problems):
        raise misfit(found)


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
        elif (number := _out_of_range(value, model.dtype)) is not None:
            yield f"{path} must be within the range of {model.dtype.name}, got {number}"
    elif not isinstance(given, {int: Integral, float: Real}.get(type(model), type(model))):
        yield f"{path} must be of type {type(model).__name__}, got {type(given).__name__}"
    elif isinstance(model, int) and given < 0:
        yield f"{path} is a count, so it must not be negative, got {given}"


def _out_of_range(value: Tensor, dtype: DType) -> int | None:
    """Return an integer that converting to `dtype` would wrap, if there is one."""
    if dtype.kind not in ("int", "uint") or value.dtype.itemsize <= dtype.itemsize:
        return None
    array = value.numpy()
    ends = int(array.min(initial=0)), int(array.max(initial=0))
    return next((end for end in ends if end not in integer_range(dtype)), None)


def _converted(given: Any, model: Any) -> Any:
    if isinstance(model, Mapping):
        return {key: _converted(given[key], item) for key, item in model.items()}
    if isinstance(model, Tensor):
        return asarray(asarray(given).detach(), model.dtype, device=model.place, copy=True)
    return type(model)(given)
