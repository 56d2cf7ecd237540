"""Places: where a tensor's memory lives."""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from oarlock import _native
from oarlock._base.dtypes import DType, int32, int64
from oarlock._base.messages import lowercased, unknown_name
from oarlock._base.modes import Override
from oarlock._native import Device

HOST_KIND = "cpu"
GPU_KIND = "gpu"
_DLPACK_CUDA = 2
_MOST_DEVICES = 64  # Of one kind, when listing them: a plugin may open any number.

# By kind, what opens a device from its number. Asking discovers the plugins.
Openers: TypeAlias = Callable[[], Mapping[str, Callable[[int], Device]]]
_openers: Openers = dict
_devices: dict[tuple[str, int], Device] = {(HOST_KIND, 0): _native.HOST}
# The kinds of the open devices that hold int32 where others hold int64.
kinds_without_int64: set[str] = set()


def set_openers(openers: Openers) -> None:
    global _openers
    _openers = openers


def known_kinds() -> list[str]:
    """Return the kinds of place that can be named, whether or not they are available."""
    return list(dict.fromkeys([HOST_KIND, GPU_KIND, *_openers()]))


def _open(kind: str, index: int) -> Device:
    try:
        if kind == HOST_KIND or not 0 <= index < 2**31:
            raise ValueError("there is no such device")
        if (opener := _openers().get(kind)) is None:
            raise ValueError("no installed backend provides it")
        return opener(index)
    except ValueError as error:
        raise ValueError(f"place '{kind}:{index}' is not available: {error}") from None


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    """A kind of memory and a device number. `str` gives the spelling that `set_device` takes."""

    kind: str
    index: int
    _device: Device = field(init=False)

    def __post_init__(self) -> None:
        key = canonical_kind(self.kind), operator.index(self.index)
        device = _devices.get(key) or _devices.setdefault(key, _open(*key))
        vars(self).update(kind=key[0], index=key[1], _device=device)
        if device.place is None:
            device.place = self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._device is other._device

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __str__(self) -> str:
        return self.kind if self.kind == HOST_KIND else f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"Place({self})"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_place, (str(self),)


class CPUPlace(Place):
    """Host memory, which all CPU backends share."""

    def __init__(self) -> None:
        super().__init__(HOST_KIND, 0)


class CUDAPlace(Place):
    """The memory of an NVIDIA GPU. A ValueError if there is no such device."""

    def __init__(self, index: int = 0) -> None:
        super().__init__(GPU_KIND, index)


class CustomPlace(Place):
    """The memory of a kind of device that a plugin provides. A ValueError if none does."""

    def __init__(self, kind: str, index: int = 0) -> None:
        super().__init__(kind, index)


def canonical_kind(kind: str) -> str:
    if not isinstance(kind, str):
        raise TypeError(f"a kind of place must be a string such as 'cpu', got {kind!r}")
    kind = lowercased(kind)
    return GPU_KIND if kind == "cuda" else kind


PlaceLike: TypeAlias = Place | str
HOST = CPUPlace()
_process_place: Place = HOST
# Overrides it while a gradient, a decomposition, a composed function or a program runs.
scoped_place: ContextVar[Place | None] = ContextVar("oarlock.place", default=None)
_spelled: dict[str, Place] = {HOST_KIND: HOST}


def as_place(spelling: object) -> Place:
    """Return the place for a Place or a string such as "cpu", "gpu:0" or "cuda:0"."""
    if isinstance(spelling, Place):
        return spelling
    if not isinstance(spelling, str):
        raise TypeError(f"place must be a Place or a string such as 'cpu', got {spelling!r}")
    text = lowercased(spelling)
    if text not in _spelled:
        match = re.fullmatch(r"([^:]*)(?::\s*0*(\d{1,9}))?", text)
        kind = canonical_kind(match[1]) if match else ""
        if match is None or kind not in known_kinds():
            raise ValueError(unknown_name("place", spelling, known_kinds()))
        index = int(match[2] or 0)
        _spelled[text] = CUDAPlace(index) if kind == GPU_KIND else Place(kind, index)._device.place
    return _spelled[text]


def place_of_dlpack(device_type: int, index: int) -> Place:
    """Return the place for a DLPack device. An unknown one gives the host, which refuses it."""
    if device_type == _DLPACK_CUDA:
        return CUDAPlace(index)
    # Kinds that DLPack has no number for share one, and then nothing says whose memory it is.
    matches = [item.place for item in _devices.values() if item.dlpack == (device_type, index)]
    return matches[0] if len(matches) == 1 else HOST


def current_place() -> Place:
    return scoped_place.get() or _process_place


def place_or_current(place: PlaceLike | None) -> Place:
    return current_place() if place is None else as_place(place)


def held_as(dtype: DType, place: PlaceLike | None) -> DType:
    """Return what a tensor of this dtype holds there, or on the current place."""
    is_narrowed = dtype is int64 and place_or_current(place).kind in kinds_without_int64
    return int32 if is_narrowed else dtype


def placed_on(place: Place) -> Override:
    return Override({scoped_place: place})


def set_device(device: PlaceLike) -> Place:
    """Choose the place of new tensors, for the whole process, and return it."""
    global _process_place
    _process_place = as_place(device)
    return _process_place


def get_device() -> str:
    """Return the place of new tensors, as a string such as "cpu"."""
    return str(current_place())


def synchronize(device: PlaceLike | None = None) -> None:
    """Wait for the work queued on a device, or on every device in use, and raise its failure."""
    for item in list(_devices.values()) if device is None else [as_place(device)._device]:
        item.synchronize()


def is_compiled_with_cuda() -> bool:
    """Return whether `CUDAPlace(0)` can be used."""
    try:
        CUDAPlace(0)
    except (ValueError, RuntimeError):  # The second in a child forked after CUDA was started.
        return False
    return True


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Return whether a plugin provides this kind of place, and its first device can be used."""
    if canonical_kind(device_type) in (HOST_KIND, GPU_KIND):
        return False
    try:
        CustomPlace(device_type)
    except ValueError:
        return False
    return True


def refused_gpus() -> tuple[dict[str, str], bool]:
    """Return why each GPU before the first that opens does not, and whether any opens.

    An open GPU holds memory, so no other is tried if one is in use.
    """
    reasons: dict[str, str] = {}
    if any(kind == GPU_KIND for kind, _ in list(_devices)):
        return reasons, True
    for index in range(_MOST_DEVICES):
        try:
            CUDAPlace(index)
        except (ValueError, RuntimeError) as error:
            reasons[f"{GPU_KIND}:{index}"] = str(error)
        else:
            return reasons, True
    return reasons, False


def available_places() -> tuple[Place, ...]:
    """Return the host and every device that opens. One that is busy hides no later one."""
    places: list[Place] = [HOST]
    for kind in known_kinds()[1:]:
        for index in range(_MOST_DEVICES):
            with suppress(ValueError):
                places.append(Place(kind, index))
    return tuple(places)
