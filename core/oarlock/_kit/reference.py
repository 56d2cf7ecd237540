"""The expected result of a call, from the reference backend."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from oarlock import _native
from oarlock._base.places import HOST, HOST_KIND
from oarlock._declare.catalog import OpInfo
from oarlock._declare.samples import Sample
from oarlock._dispatch.choice import use_backend
from oarlock._dispatch.discovery import all_backends
from oarlock._native import Tensor


@cache
def _reference_name() -> str:
    for backend in all_backends():
        if (backend.place, backend.role) == (HOST_KIND, "reference") and not backend.unavailable:
            return backend.name
    raise RuntimeError("there is no reference backend to compare with")


def on_reference() -> AbstractContextManager[None]:
    return use_backend(_reference_name(), fallback="error")


def expected_result(info: OpInfo, sample: Sample) -> Any:
    """Return the reference result for a sample on the host. It is differentiable."""
    with on_reference():
        return info.function(*sample.args, **sample.kwargs)


def results_in(returned: Any) -> list[Tensor]:
    return list(returned) if isinstance(returned, tuple) else [returned]


def comparable(info: OpInfo, sample: Sample, results: list[Tensor]) -> list[Tensor]:
    """Return the results, or their invariants where signs or order are arbitrary."""
    invariants = info._accuracy.invariants
    return list(invariants(sample.args[0], *results)) if invariants else results


def on_host(tensor: Tensor) -> Any:
    """Return the elements as a NumPy array, which may share their memory."""
    return _native.to_numpy(tensor) if tensor.place is HOST else tensor.numpy()
