"""Saving and copying what a schedule keeps in its attributes, at any depth.

A record is plain data that `oarlock.save` takes: an atom, a tensor, or `[kind, content]`.
"""

import copy
import random
import sys
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from oarlock._base.modes import Override, eagerly
from oarlock._base.places import HOST
from oarlock._formats.states import misfit
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor

_ATOMS = (type(None), bool, int, float, str)
_CODE = (FunctionType, BuiltinFunctionType, ModuleType, type)
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": deque, "set": set}
_KEPT = ["kept", None]  # What is no state, such as a function or a model, stays as it is.
_MANAGED = ("last_epoch", "last_lr", "_first_records")  # A schedule sees to these itself.

# What is being walked around a nested schedule, which may refer back to it.
_holders: ContextVar[tuple[object, ...]] = ContextVar("oarlock.state_holders", default=())


class Stateful:
    """The base of schedules. One that another holds is saved by its own `state_dict`."""

    def __copy__(self) -> Any:
        """It shares only what a state would not hold."""
        result, walk = object.__new__(type(self)), _Walk(copies=True)
        walk.attributes(self)
        memo = {id(item): twin for item, twin in walk.twins} | {id(self): result}
        with eagerly():
            vars(result).update(copy.deepcopy(vars(self), memo))
        return result


def records_of(owner: Stateful) -> dict[str, Any]:
    return _Walk().attributes(owner)


def changed_records(records: Mapping[str, Any], first: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that differ from the first ones, and those of schedules and other objects."""
    return {
        name: record
        for name, record in records.items()
        if name not in first or not _is_unchanged(record, first[name])
    }


def restore(owner: Stateful, first: Mapping[str, Any], changed: Any) -> None:
    """Where the records do not fit, raise ValueError and change nothing."""
    before, held = records_of(owner), dict(vars(owner))
    try:
        _put(owner, {**first, **changed})
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        vars(owner).update(held)
        _put(owner, before)
        raise misfit([f"attributes: {error}"]) from None


def _put(owner: Stateful, records: Mapping[str, Any]) -> None:
    if misplaced := [name for name in records if type(name) is not str or name in _MANAGED]:
        raise ValueError(f"{misplaced[0]} is not expected")
    held, later = vars(owner), records_of(owner).keys() - records.keys()
    with eagerly(), Override({_holders: (*_holders.get(), owner)}):
        held.update({name: _value(item, held.get(name)) for name, item in records.items()})
    for name in later:
        del held[name]


def _is_unchanged(record: Any, first: Any) -> bool:
    if type(record) is not type(first):
        return False
    if type(record) is not list:
        return type(record) in _ATOMS and record == first
    return len(record) == len(first) and all(map(_is_unchanged, record, first))


def _numpy_kind(value: object) -> str | None:
    if (np := sys.modules.get("numpy")) is None:
        return None
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return "array" if isinstance(value, np.ndarray) else "scalar"
    if type(value).__module__.startswith("numpy.random"):
        return {"Generator": "generator", "RandomState": "legacy"}.get(type(value).__name__)
    return None


def _is_plain_object(value: object) -> bool:
    """Whether it is an instance of the user's own class, with all that it has in its `vars`."""
    modules = {kind.__module__.partition(".")[0] for kind in type(value).__mro__[:-1]}
    is_users = modules.isdisjoint(sys.stdlib_module_names - {"abc", "typing"} | {"oarlock"})
    return type(value) is SimpleNamespace or (is_users and hasattr(value, "__dict__"))


class _Walk:
    """Turns values into records."""

    def __init__(self, copies: bool = False) -> None:
        self.twins: list[tuple[Any, Any]] = []  # Values, and what a copy holds in their place.
        self._copies = copies
        self._open = list(_holders.get())
        self._has_met_other = False  # Something that is neither data nor code.

    def attributes(self, owner: Stateful) -> dict[str, Any]:
        self._open.append(owner)
        items = vars(owner).items()
        with eagerly():
            records = {name: self._record(item) for name, item in items if name not in _MANAGED}
        return {name: record for name, record in records.items() if record is not _KEPT}

    def _record(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if isinstance(value, _CODE) or any(value is item for item in self._open):
            self.twins.append((value, value))
            return _KEPT
        self._open.append(value)
        record = self._described(value)
        self._open.pop()
        if record is _KEPT:
            self.twins.append((value, value))
            self._has_met_other = True
        return record

    def _described(self, value: Any) -> Any:
        if type(value) is Tensor:
            return _KEPT if value._is_parameter else value.detach().clone()
        if isinstance(value, Stateful):
            with Override({_holders: tuple(self._open)}):
                if self._copies:
                    self.twins.append((value, copy.copy(value)))
                return ["schedule", value.state_dict()]  # type: ignore[attr-defined]
        if type(value) is MethodType:
            return ["method", self._record(value.__self__)]
        if isinstance(value, dict):
            pairs = [[self._record(key), self._record(item)] for key, item in value.items()]
            return _KEPT if any(key is _KEPT for key, _ in pairs) else ["dict", pairs]
        for name, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return [name, list(map(self._record, value))]
        if type(value) is random.Random:
            return ["random", self._record(value.getstate())]
        if (name := _numpy_kind(value) or "") in ("array", "scalar"):
            return [name, asarray(value, device=HOST, copy=True)]
        if name:
            state = value.get_state() if name == "legacy" else value.bit_generator.state
            return [name, self._record(state)]
        if isinstance(value, Number) or not _is_plain_object(value):
            return _KEPT
        # One that holds a model, a file or the like is a part of the program, not of this state.
        outer, self._has_met_other = self._has_met_other, False
        fields = {name: self._record(item) for name, item in vars(value).items()}
        is_state, self._has_met_other = not self._has_met_other, outer
        return ["object", fields] if is_state else _KEPT


def _value(record: Any, held: Any) -> Any:
    """Return what replaces `held`. Schedules, objects and generators are set in place."""
    if type(record) in _ATOMS:
        return record
    if hasattr(record, "__dlpack__"):
        return asarray(record, device=held.place if type(held) is Tensor else None, copy=True)
    match record:
        case ["kept", _]:
            pass
        case ["method", owner]:
            _value(owner, getattr(held, "__self__", None))
        case ["array" | "scalar" as kind, content]:
            array = asarray(content).numpy()
            return array if kind == "array" else array[()]
        case ["dict", pairs]:
            return _dict(pairs, held if isinstance(held, dict) else {})
        case [str(kind), items] if kind in _SEQUENCES:
            return _sequence(_SEQUENCES[kind], items, held)
        case ["schedule", state] if isinstance(held, Stateful):
            held.set_state_dict(state)  # type: ignore[attr-defined]
        case ["random", state] if type(held) is random.Random:
            held.setstate(_value(state, None))
        case ["generator", state] if _numpy_kind(held) == "generator":
            held.bit_generator.state = _value(state, None)
        case ["legacy", state] if _numpy_kind(held) == "legacy":
            held.set_state(_value(state, None))
        case ["object", dict(fields)] if _is_plain_object(held):
            own = vars(held)
            values = {name: _value(item, own.get(name)) for name, item in fields.items()}
            own.clear()
            own.update(values)
        case _:
            raise ValueError(f"a {type(held).__name__} cannot be set from {record!r:.80}")
    return held


def _dict(pairs: Any, held: dict[Any, Any]) -> dict[Any, Any]:
    result = copy.copy(held)  # A defaultdict stays one.
    result.clear()
    for record, item in pairs:
        key = _value(record, None)
        result[key] = _value(item, held.get(key))
    return result


def _sequence(kind: Any, records: Any, held: Any) -> Any:
    old = list(held) if isinstance(held, kind) else []
    items = [_value(item, old[i] if i < len(old) else None) for i, item in enumerate(records)]
    if kind is deque:
        return deque(items, getattr(held, "maxlen", None))
    return getattr(held, "_make", kind)(items)
