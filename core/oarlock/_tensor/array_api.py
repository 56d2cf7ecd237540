"""The Array API standard's `__array_namespace__` and inspection API."""

import sys
from types import ModuleType

from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._base.places import Place, PlaceLike, available_places, current_place, place_or_current
from oarlock._ops.elementwise.dtype_queries import KindLike, isdtype

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_MAX_RANK = 64


def namespace_of(self: object, /, *, api_version: str | None = None) -> ModuleType:
    """Return the module `oarlock`, which follows the Array API standard."""
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(
            f"__array_namespace__: api_version must be one of {VERSIONS}, got {api_version!r}"
        )
    return sys.modules["oarlock"]


class NamespaceInfo:
    """The standard's inspection API. Every place has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """Return which of the standard's optional features there are."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MAX_RANK,
        }

    def default_device(self) -> Place:
        """Return the place of new tensors."""
        return current_place()

    def devices(self) -> tuple[Place, ...]:
        """Return the places that are available."""
        return available_places()

    def default_dtypes(self, *, device: PlaceLike | None = None) -> dict[str, DType]:
        """Return the dtypes of new tensors and of indices."""
        place_or_current(device)
        return {
            "real floating": dtypes.PYTHON_DEFAULTS[float],
            "complex floating": dtypes.PYTHON_DEFAULTS[complex],
            "integral": dtypes.PYTHON_DEFAULTS[int],
            "indexing": dtypes.int64,
        }

    def dtypes(
        self, *, device: PlaceLike | None = None, kind: KindLike | None = None
    ) -> dict[str, DType]:
        """Return the standard's dtypes by name, or those of a kind that `isdtype` knows."""
        place_or_current(device)
        return {
            dtype.name: dtype
            for dtype in dtypes.ALL
            if dtype not in (dtypes.float16, dtypes.bfloat16)
            and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> NamespaceInfo:
    """Return an object that lists oarlock's capabilities, places and dtypes."""
    return NamespaceInfo()
