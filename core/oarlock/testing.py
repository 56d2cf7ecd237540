"""Testing a backend's kernels, and running one test of an op everywhere that it can run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oarlock._base.places import Place, as_place, known_kinds
from oarlock._dispatch.choice import use_backend
from oarlock._dispatch.discovery import all_backends
from oarlock._static.operator import Operator
from oarlock._static.scope import Scope

if TYPE_CHECKING:
    from oarlock._kit import BackendReport, Case, KernelReport, check_backend, check_result

__all__ = [
    "BackendReport",
    "Case",
    "KernelReport",
    "OpReport",
    "check_backend",
    "check_op",
    "check_result",
]


def __getattr__(name: str) -> Any:
    """The conformance kit needs NumPy, so it loads on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from oarlock import _kit

    return getattr(_kit, name)


@dataclass(frozen=True)
class OpReport:
    """The (place, backend) pairs on which a test passed, and why each other place was skipped."""

    passed: list[tuple[str, str]]
    skipped: dict[str, str]


def check_op(
    type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any] = {},
    *,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> OpReport:
    """Run an Operator in a new Scope on each available place, with each of its own backends.

    `inputs` and `outputs` give an array for each slot, or a list for a repeatable one. An output
    with another shape, dtype or values raises AssertionError, which names the place.
    """
    info = Operator.Info(type)
    if not outputs or not set(outputs) <= set(info.outputs()):
        raise ValueError(f"{type}: outputs must be some of {info.outputs()}, got {list(outputs)}")
    report = OpReport([], {})
    for kind in known_kinds():
        try:
            place = as_place(kind)
        except ValueError as error:
            report.skipped[kind] = str(error)
            continue
        for backend in all_backends():
            if backend.place != kind or backend.role is None or backend.unavailable:
                continue
            try:
                with use_backend(backend.name):
                    _compare(_run(info, inputs, attrs, place), outputs, rtol, atol)
            except Exception as error:
                raise AssertionError(
                    f"{type} failed on {place} ({backend.name}): {error}"
                ) from error
            report.passed.append((str(place), backend.name))
    return report


def _run(
    info: Any, inputs: Mapping[str, Any], attrs: Mapping[str, Any], place: Place
) -> dict[str, Any]:
    scope = Scope()
    bindings: dict[str, list[str]] = {}
    for slot, given in inputs.items():
        for index, array in enumerate(given if info.is_repeatable(slot) else [given]):
            bindings.setdefault(slot, []).append(f"{slot}{index}")
            scope.var(f"{slot}{index}").get_tensor().set(array, place)
    operator = Operator(info.type, **bindings, **attrs)
    operator.run(scope, place)
    return {slot: scope.var(name).get_tensor() for slot, (name,) in operator.outputs().items()}


def _compare(actual: dict[str, Any], expected: Mapping[str, Any], rtol: float, atol: float) -> None:
    import numpy as np

    for slot, array in expected.items():
        got, wanted = np.array(actual[slot]), np.asarray(array)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise AssertionError(
                f"{slot} must be {wanted.dtype} of shape {wanted.shape}, "
                f"got {got.dtype} of shape {got.shape}"
            )
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, slot)
        else:
            np.testing.assert_allclose(
                got.astype(complex), wanted.astype(complex), rtol, atol, err_msg=slot
            )
