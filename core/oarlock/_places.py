"""Places: where a tensor's memory lives."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from oarlock import _native
from oarlock._spelling import unknown_name

HOST_KIND = "cpu"
# By DLPack's numbers, which the runtime uses too.
KIND_OF_DEVICE_TYPE = {1: HOST_KIND, 2: "gpu"}


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    """A kind of memory and a device number. `str` gives the spelling that `set_device` takes."""

    kind: str
    index: int

    def __post_init__(self) -> None:
        if (self.kind, self.index) != (HOST_KIND, 0):
            raise ValueError(
                f"place '{self.kind}:{self.index}' is not available: "
                f"no installed backend provides it, so the only place is '{HOST_KIND}'"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and (self.kind, self.index) == (other.kind, other.index)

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
        super().__init__("gpu", index)


class CustomPlace(Place):
    """The memory of a kind of device that a plugin provides. A ValueError if none does."""

    def __init__(self, kind: str, index: int = 0) -> None:
        super().__init__(kind, index)


PlaceLike: TypeAlias = Place | str
HOST = CPUPlace()
_current: Place = HOST


def canonical_kind(kind: str) -> str:
    kind = kind.strip().lower()
    return "gpu" if kind == "cuda" else kind


def as_place(spelling: object) -> Place:
    """Return the place for a Place or a string such as "cpu", "gpu:0" or "cuda:0"."""
    if isinstance(spelling, Place):
        return spelling
    if not isinstance(spelling, str):
        raise TypeError(f"place must be a Place or a string such as 'cpu', got {spelling!r}")
    match = re.fullmatch(r"([^:]*)(?::(\d{1,9}))?", spelling.strip())
    kind = canonical_kind(match[1]) if match else ""
    if match is None or kind not in KIND_OF_DEVICE_TYPE.values():
        raise ValueError(unknown_name("place", spelling, KIND_OF_DEVICE_TYPE.values()))
    place = Place(kind, int(match[2] or 0))
    return HOST if place == HOST else place


def set_device(device: PlaceLike) -> Place:
    """Choose the place of new tensors, for the whole process, and return it."""
    global _current
    _current = as_place(device)
    return _current


def get_device() -> str:
    """Return the place of new tensors, as a string such as "cpu"."""
    return str(_current)


def is_compiled_with_cuda() -> bool:
    """Return whether `CUDAPlace(0)` can be used."""
    try:
        CUDAPlace(0)
    except ValueError:
        return False
    return True


_native.set_hook("as_place", as_place)
