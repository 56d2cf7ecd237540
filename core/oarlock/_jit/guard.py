"""Telling whether the Python state that a traced function could read is as it was."""

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from oarlock._base.modes import eagerly
from oarlock._base.nested import Identity, WeakIdentity
from oarlock._jit import snapshots
from oarlock._jit.reach import Probe, Reach
from oarlock._native import Probes, Tensor, fingerprint
from oarlock._recording.builder import Symbolic

_Held = TypeVar("_Held")


class _Condition(NamedTuple):
    """What one Probe must find."""

    source: Any
    fingerprint: int
    objects: list[WeakIdentity]
    is_scratch: bool = False  # The function replaces its tensors without reading them.
    left_as: bool | None = None  # For a flag that the function switches, as `layer.eval()` does.


class State:
    """What a function found. `objects` are those of its parts that count by their addresses."""

    def __init__(self, conditions: list[_Condition], roots: list[WeakIdentity]) -> None:
        self.objects = {*roots, *(item for x in conditions for item in x.objects)}
        sources = [x.source for x in conditions if not x.is_scratch]
        self._attributes = Probes(list(filter(_is_attribute, sources)))
        self._others = [source for source in sources if not _is_attribute(source)]
        self._scratch = [x.source for x in conditions if x.is_scratch]
        self._total = sum(x.fingerprint for x in conditions) % 2**64
        self._switches = [(x.source, x.left_as) for x in conditions if x.left_as is not None]

    def holds(self, arguments: list[Any]) -> bool:
        total = self._attributes.fingerprint(Symbolic, arguments)
        total += fingerprint(self._others, Symbolic, arguments)
        if self._scratch:
            total += fingerprint(self._scratch, Symbolic, None)
        return total % 2**64 == self._total

    def switch_flags(self) -> None:
        """Leave them as the function did."""
        for (owner, name), flag in self._switches:
            setattr(owner(), name, flag)


class Guarded(Generic[_Held]):
    """Holds something for a state, until an object of that state is gone.

    Another object may then get its address. This also frees the plans of a dropped model.
    """

    def __init__(self, held: _Held, state: State) -> None:
        objects = [item.reference() for item in state.objects]
        self.box = box = [(held, state)] if all(item is not None for item in objects) else []
        mortal = (item for item in objects if type(item).__weakrefoffset__)
        self._references = [weakref.ref(item, lambda _: box.clear()) for item in mortal]


class _Reading(NamedTuple):
    probe: Probe
    exact: int
    loose: int  # Tensors are all alike in it.


class Watcher:
    """Notes the state before a function is traced, and compares it afterwards."""

    def __init__(
        self, function: Callable[..., Any], objects: Sequence[Any], arguments: list[Any]
    ) -> None:
        self._arguments = arguments
        self._before: list[_Reading] = []
        self._layers: set[Identity] = set()
        self._reach = Reach(function, lambda probe: self._before.append(self._read(probe)))
        self._roots = list(map(WeakIdentity, self._reach.add([function, *objects])))

    def reaches(self, value: object) -> bool:
        """Return whether it is part of the state, however else the function may get it."""
        return self._reach.has_met(value)

    def add_used_layer(self, layer: object) -> None:
        if Identity(layer) not in self._layers:
            self._layers.add(Identity(layer))
            with eagerly():
                self._reach.add_used_layer(layer)

    def finish(self, captured: Collection[Tensor]) -> State | None:
        """Return None if the function changed what it reads, which a plan would not do again."""
        conditions, roots = self._conditions(captured), self._roots
        self.close()  # The layers that the function made for itself go now.
        if conditions is None:
            return None
        return State([item for item in conditions if item.source[0]() is not None], roots)

    def close(self) -> None:
        vars(self).clear()

    def _conditions(self, captured: Collection[Tensor]) -> list[_Condition] | None:
        if any(snapshots.stream_state(item) != state for item, state in self._reach.streams):
            return None
        found = []
        for probe, exact, loose in self._before:
            source, objects = probe.source, list(map(WeakIdentity, probe.objects))
            if fingerprint([source], Symbolic, self._arguments) == exact:
                found.append(_Condition(source, exact, objects))
            elif probe.name is not None and probe.name not in self._reach.used:
                continue  # A count or a log, to which the function only adds.
            elif (flag := _flag_in(source)) is not None:
                found.append(_Condition(source, exact, objects, left_as=flag))
            elif fingerprint([source], Symbolic, None) == loose and not any(
                type(item) is Tensor and item in captured for item in probe.objects
            ):
                others = [item for item in objects if type(item.held) is not Tensor]
                found.append(_Condition(source, loose, others, is_scratch=True))
            else:
                return None
        return found

    def _read(self, probe: Probe) -> _Reading:
        sources = [probe.source]
        exact = fingerprint(sources, Symbolic, self._arguments)
        return _Reading(probe, exact, fingerprint(sources, Symbolic, None))


def _is_attribute(source: Any) -> bool:
    return type(source[0]) is weakref.ref and type(source[1]) is str


def _flag_in(source: Any) -> bool | None:
    owner, reader = source
    value = getattr(owner(), reader, None) if isinstance(reader, str) else None
    return value if type(value) is bool else None
