"""The order in which candidates get a call, stated once for the runtime and for `explain`."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from oarlock import _native
from oarlock._declare.catalog import OPS, OpInfo, find_op
from oarlock._dispatch import choice as choices
from oarlock._dispatch.backend import Backend
from oarlock._dispatch.choice import Choice, Policy
from oarlock._dispatch.discovery import all_backends
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._dtypes import DType
from oarlock._native import Kernel, Op, PendingCall, Tensor
from oarlock._ops.primitives import decomposition_on_devices
from oarlock._places import HOST_KIND, Place, placed_on
from oarlock._spelling import plain
from oarlock._threads import configure_threads


class NoKernelError(NotImplementedError):
    """No candidate can run a call, or the fallback policy forbids those that could."""


class FallbackWarning(UserWarning):
    """An op left the chosen backend while the fallback policy was "warn"."""


class Step(NamedTuple):
    """One candidate: a backend's kernel, if it has one, or the op's decomposition."""

    backend: Backend
    runner: Kernel | Callable[..., Tensor] | None
    is_fallback: bool

    @property
    def decomposes(self) -> bool:
        return callable(self.runner)


class Verdict(NamedTuple):
    step: Step
    objection: str | None  # None for the winner.


def steps(info: OpInfo, place: str, dtype: DType, choice: Choice) -> list[Step]:
    configure_threads()
    is_host = place == HOST_KIND
    decomposition = info.decomposition if is_host else decomposition_on_devices(info, dtype)
    chosen, owners = choices.chosen_backend(choice, place), _owners(info)
    first = dict.fromkeys([chosen, *(item for item in owners if item.place == place)])
    later = [item for item in (*owners, *choices.fallback_backends(place)) if item not in first]

    if _is_fused(info):
        later = []

    def kernels(backends: Iterable[Backend], is_fallback: bool) -> list[Step]:
        unique = dict.fromkeys(backends)
        return [Step(item, _kernel_of(item, info, dtype), is_fallback) for item in unique]

    def decompositions(backends: Iterable[Backend], is_fallback: bool) -> list[Step]:
        return [Step(item, decomposition, is_fallback) for item in backends if decomposition]

    on_device = [] if is_host else [item for item in later if item.place == place]
    return [
        *kernels(first, is_fallback=False),
        *decompositions([chosen], is_fallback=False),
        *kernels(on_device, is_fallback=True),
        *decompositions(on_device, is_fallback=True),
        *kernels((item for item in later if item.place == HOST_KIND), is_fallback=True),
    ]


def _is_fused(info: OpInfo) -> bool:
    """Such an op never falls back whole, which would pass over the chosen kernels for its parts."""
    return info.name.startswith("fused_") and info.name not in NEW_OPS


def chosen_backend_has(op: str, dtype: DType, place: Place) -> bool:
    backend = choices.chosen_backend(choices.scope.get().choice, place.kind)
    return (op, dtype) in backend._kernels


def _owners(info: OpInfo) -> list[Backend]:
    """Return the backend that declared an op, if one did and it is available."""
    new = NEW_OPS.get(info.name)
    declarers = [item for item in all_backends() if item.name == new.owner] if new else []
    return [item for item in declarers if not item.unavailable]


def _kernel_of(backend: Backend, info: OpInfo, dtype: DType) -> Kernel | None:
    """The host's reference backend runs a plugin's op by that op's reference function."""
    kernel = backend._kernels.get((info.name, dtype))
    new = NEW_OPS.get(info.name)
    if new and new.reference and (backend.place, backend.role) == (HOST_KIND, "reference"):
        return kernel or _reference_kernel(backend.name, new.reference)
    return kernel


@cache
def _reference_kernel(backend: str, function: Callable[..., None]) -> Kernel:
    return Kernel(backend, True, function, None, False, True)


def verdicts(call: PendingCall) -> Iterator[Verdict]:
    """Yield each candidate with the objection to it, if any. The first with none wins."""
    choice = choices.scope.get().choice
    policy = choices.chosen_policy(choice, call.place.kind)
    info = find_op(call.op.__name__)
    order = steps(info, call.place.kind, call.dtype, choice)
    has_kernel = not _is_fused(info) and any(isinstance(step.runner, Kernel) for step in order)
    for step in order:
        yield Verdict(step, _objection(step, call, policy, has_kernel))


def _objection(step: Step, call: PendingCall, policy: Policy, has_kernel: bool) -> str | None:
    if step.runner is None:
        return f"has no {call.dtype.name} kernel"
    if step.is_fallback and policy == "error":
        return "would be a fallback, and the fallback policy is 'error'"
    if not isinstance(step.runner, Kernel):
        # With no kernel anywhere, each part is dispatched by itself and may fall back.
        return _missing_part(step.backend, step.runner, call) if has_kernel else None
    reason = call.declined_by(step.runner)
    return None if reason is None else f"declined: {reason}"


class _MissingPart(Exception):
    pass


def _missing_part(
    backend: Backend, decomposition: Callable[..., Tensor], call: PendingCall
) -> str | None:
    """Walk through a decomposition with no kernel running, to see if `backend` has every part."""

    def probe(part: PendingCall) -> None:
        if all(verdict.objection for verdict in verdicts(part)):
            raise _MissingPart(
                f"needs {part.op.__name__} in {part.dtype.name}, which it cannot run"
            )

    try:
        choice = choices.make_choice(backend, "error")
        with placed_on(call.place), choices.changed_scope(choice=choice, probe=probe):
            decomposition(*call.operands(), **call.attributes())
    except _MissingPart as missing:
        return str(missing)
    return None


def _choose(call: PendingCall) -> Kernel | Callable[..., Tensor] | None:
    """Settle a call that its cached route did not."""
    losers: list[Verdict] = []
    for verdict in verdicts(call):
        if verdict.objection is None:
            if verdict.step.is_fallback:
                first, winner = losers[0], verdict.step.backend
                target = winner.name + ", through the host" * (winner.place != call.place.kind)
                _warn_of_fallback(call, target, f"{first.step.backend.name} {first.objection}")
            return verdict.step.runner
        losers.append(verdict)
    raise NoKernelError(_no_kernel_message(call, losers))


def _leave_device(call: PendingCall, backend: str) -> None:
    """Apply the policy to a copy that the runtime needs for itself, and a device cannot make."""
    reason = f"{call.place} has no strided {call.dtype.name} kernel without a predicate"
    if choices.chosen_policy(choices.scope.get().choice, call.place.kind) == "error":
        raise NoKernelError(
            f"clone: a copy would pass through the host, since {reason}, "
            "and the fallback policy is 'error'"
        )
    _warn_of_fallback(call, f"{backend}, through the host", reason)


def _warn_of_fallback(call: PendingCall, target: str, reason: str) -> None:
    name = call.op.__name__
    policy = choices.chosen_policy(choices.scope.get().choice, call.place.kind)
    if policy == "warn" and name not in choices.warned:
        warnings.warn(
            f"{name} falls back to {target}: {plain(reason)}", FallbackWarning, stacklevel=3
        )
        choices.warned.add(name)


def _no_kernel_message(call: PendingCall, losers: list[Verdict]) -> str:
    name = call.op.__name__
    lines = [f"{name}: nothing can run this call in {call.dtype.name}"]
    lines += [
        f"  {step.backend.name}{', by decomposition,' if step.decomposes else ''} {objection}"
        for step, objection in losers
    ]
    lines.append(f"Kernels for {name}:")
    for backend in all_backends():
        if dtypes := [item.name for item in OPS[name].dtypes if (name, item) in backend._kernels]:
            lines.append(f"  {backend.name}: {', '.join(dtypes)}")
    return "\n".join(lines)


# Stands in for a choice when the runtime needs a copy or a conversion for itself.
_MOVER = Choice(None, None)


def _route(op: Op, place: Place, dtype: DType, choice: Choice) -> list[Kernel]:
    """Return the leading candidates that the runtime can try without coming back here."""
    info = find_op(op.__name__)
    if choice is _MOVER:
        return [_mover(info, place.kind, dtype)]
    allows_fallback = choices.chosen_policy(choice, place.kind) == "allow"
    kernels = []
    for step in steps(info, place.kind, dtype, choice):
        if step.decomposes or (step.is_fallback and not allows_fallback):
            break
        if isinstance(step.runner, Kernel):
            kernels.append(step.runner)
    return kernels


def _mover(info: OpInfo, place: str, dtype: DType) -> Kernel:
    configure_threads()
    for backend in choices.fallback_backends(place):
        kernel = backend._kernels.get((info.name, dtype))
        if kernel is not None and kernel.is_strided and not kernel.has_predicate:
            return kernel
    raise NoKernelError(f"{info.name}: no backend has a strided {dtype.name} kernel")


_native.set_hook("route", _route)
_native.set_hook("choose", _choose)
_native.set_hook("leave_device", _leave_device)
_native.set_hook("mover", _MOVER)
