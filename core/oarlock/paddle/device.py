"""Choosing and asking about devices."""

import oarlock as ol
from oarlock import (
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    set_device,
    synchronize,
)
from oarlock._base.places import available_places
from oarlock.paddle._arguments import module_of

__all__ = [
    "get_all_custom_device_type",
    "get_all_device_type",
    "get_available_device",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]


def is_compiled_with_xpu() -> bool:
    return False


is_compiled_with_cinn = is_compiled_with_rocm = is_compiled_with_xpu


def get_available_device() -> list[str]:
    return [str(place) for place in available_places()]


def get_all_device_type() -> list[str]:
    return list(dict.fromkeys(place.kind for place in available_places()))


def get_all_custom_device_type() -> list[str]:
    return [kind for kind in get_all_device_type() if kind not in ("cpu", "gpu")]


def _synchronize_gpu(device: int | str | ol.Place | None = None) -> None:
    synchronize(ol.CUDAPlace(device) if isinstance(device, int) else device)


cuda = module_of(
    device_count=lambda: sum(place.kind == "gpu" for place in available_places()),
    empty_cache=lambda: None,  # oarlock frees its cache by itself, when an allocation fails.
    synchronize=_synchronize_gpu,
)
