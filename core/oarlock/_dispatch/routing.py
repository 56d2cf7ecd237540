"""The order in which candidates get a call, stated once for the runtime and for `explain`."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType, int32
from oarlock._base.messages import plain
from oarlock._base.places import HOST_KIND, Place, held_as
from oarlock._base.threads import configure_threads
from oarlock._declare.catalog import OPS, OpInfo, decomposition_on_devices, find_op
from oarlock._dispatch import choice as choices
from oarlock._dispatch.backend import Backend
from oarlock._dispatch.choice import Choice, Policy
from oarlock._dispatch.discovery import all_backends
from oarlock._dispatch.new_ops import FUNCTION_REFERENCES, NEW_OPS
from oarlock._native import Kernel, Op, PendingCall, Tensor


class NoKernelError(NotImplementedError):
    """No candidate can run a call, or the fallback policy forbids those that could."""


class FallbackWarning(UserWarning):
    """An op left the chosen backend while the fallback policy was "warn"."""


class Option(NamedTuple):
    """One candidate: a backend's kernel, if it has one, or the op's decomposition."""

    backend: Backend
    runner: Kernel | Callable[..., Tensor] | None
    is_fallback: bool

    @property
    def decomposes(self) -> bool:
        return callable(self.runner)


class Verdict(NamedTuple):
    option: Option
    objection: str | None  # None for the winner.
    asked_predicate: bool = False  # If so, it may differ for other lengths and strides.


_follower: Any = None


def set_follower(follower: Callable[[Callable[..., Any], PendingCall], list[PendingCall]]) -> None:
    """Supply `calls_in`, which needs the packages that record graphs."""
    global _follower
    _follower = follower


def calls_in(decomposition: Callable[..., Any], call: PendingCall) -> list[PendingCall]:
    """Return the calls that a decomposition would make. Nothing runs, and nothing is allocated."""
    return _follower(decomposition, call)  # type: ignore[no-any-return]


def options(info: OpInfo, place: str, dtype: DType, choice: Choice) -> Iterator[Option]:
    """Yield the candidates in order. Going on to the fallbacks sets their backends up."""
    configure_threads()

    def kernels(backends: Iterable[Backend], is_fallback: bool) -> list[Option]:
        unique = dict.fromkeys(backends)
        return [Option(item, _kernel_of(item, info, dtype), is_fallback) for item in unique]

    def decompositions(backends: Iterable[Backend], is_fallback: bool) -> list[Option]:
        return [Option(item, decomposition, is_fallback) for item in backends if decomposition]

    is_host = place == HOST_KIND
    decomposition = info.decomposition if is_host else decomposition_on_devices(info, dtype)
    chosen, owners = choices.chosen_backend(choice, place), _owners(info)
    first = [chosen, *(item for item in owners if item.place == place)]
    yield from kernels(first, is_fallback=False)
    yield from decompositions([chosen], is_fallback=False)
    if info._is_fused:
        return

    later = [item for item in (*owners, *choices.fallback_backends(place)) if item not in first]
    on_device = [] if is_host else [item for item in later if item.place == place]
    yield from kernels(on_device, is_fallback=True)
    yield from decompositions(on_device, is_fallback=True)
    yield from kernels((item for item in later if item.place == HOST_KIND), is_fallback=True)


def chosen_backend_has(op: str, dtype: DType, place: Place) -> bool:
    backend = choices.chosen_backend(choices.dispatch_state.get().choice, place.kind)
    return (op, held_as(dtype, place)) in backend._kernels


def _owners(info: OpInfo) -> list[Backend]:
    """Return the backend that declared an op, if one did and it is available."""
    new = NEW_OPS.get(info.name)
    declarers = [item for item in all_backends() if item.name == new.owner] if new else []
    return [item for item in declarers if not item.unavailable]


def _kernel_of(backend: Backend, info: OpInfo, dtype: DType) -> Kernel | None:
    """The host's reference backend runs a plugin's op by that op's reference function."""
    kernel = backend._kernels.get((info.name, dtype))
    new = NEW_OPS.get(info.name)
    reference = new.reference if new else FUNCTION_REFERENCES.get(info.name)
    if reference and (backend.place, backend.role) == (HOST_KIND, "reference"):
        return kernel or _reference_kernel(backend.name, reference)
    return kernel


@cache
def _reference_kernel(backend: str, function: Callable[..., None]) -> Kernel:
    return Kernel(backend, True, function, None, 0, True)


def verdicts(call: PendingCall) -> Iterator[Verdict]:
    """Yield each candidate with the objection to it, if any. The first with none wins."""
    choice = choices.dispatch_state.get().choice
    policy = choices.chosen_policy(choice, call.place.kind)
    info = find_op(call.op.__name__)
    order = list(options(info, call.place.kind, call.dtype, choice))
    has_kernel = not info._is_fused and any(isinstance(option.runner, Kernel) for option in order)
    for option in order:
        yield _judge(option, call, policy, has_kernel)


def _judge(option: Option, call: PendingCall, policy: Policy, has_kernel: bool) -> Verdict:
    if option.runner is None:
        return Verdict(option, f"has no {call.dtype.name} kernel")
    if option.is_fallback and policy == "error":
        return Verdict(option, "would be a fallback, and the fallback policy is 'error'")
    if not isinstance(option.runner, Kernel):
        # With no kernel anywhere, each part is dispatched by itself and may fall back.
        return _judge_parts(option, option.runner, call) if has_kernel else Verdict(option, None)
    reason = call.declined_by(option.runner)
    objection = None if reason is None else f"declined: {reason}"
    return Verdict(option, objection, option.runner.has_predicate)


def _judge_parts(option: Option, decomposition: Callable[..., Any], call: PendingCall) -> Verdict:
    """A decomposition wins only if its backend can run every part."""
    asked_predicate = False
    with choices.changed_dispatch_state(choice=choices.make_choice(option.backend, "error")):
        for part in calls_in(decomposition, call):
            found = _until_winner(part)
            asked_predicate |= any(verdict.asked_predicate for verdict in found)
            if found[-1].objection is not None:
                objection = f"needs {part.op.__name__} in {part.dtype.name}, which it cannot run"
                return Verdict(option, objection, asked_predicate)
    return Verdict(option, None, asked_predicate)


def _until_winner(call: PendingCall) -> list[Verdict]:
    found = []
    for verdict in verdicts(call):
        found.append(verdict)
        if verdict.objection is None:
            break
    return found


def _settle(call: PendingCall) -> list[Verdict]:
    """As `_until_winner`. The runtime keeps a winner of which nobody need be warned."""
    *_, last = found = _until_winner(call)
    policy = choices.chosen_policy(choices.dispatch_state.get().choice, call.place.kind)
    if last.objection is None and (policy == "allow" or not last.option.is_fallback):
        runner = _named_in_profiles(last.option.runner, call)
        call.remember(runner, any(verdict.asked_predicate for verdict in found))
    return found


def _named_in_profiles(runner: Any, call: PendingCall) -> Any:
    """Return a kernel as it is, and a decomposition as a function that `__wrapped__` leads from."""
    if not callable(runner):
        return runner
    name, place = call.op.__name__, call.place

    def decomposition(*operands: Any, **attributes: Any) -> Any:
        if not choices.dispatch_state.get().profiles:
            return runner(*operands, **attributes)
        from oarlock._dispatch.profile import within

        with within(name, place):
            return runner(*operands, **attributes)

    vars(decomposition)["__wrapped__"] = runner
    return decomposition


def choose(call: PendingCall) -> Kernel | Callable[..., Tensor] | None:
    """Settle a call that its cached route did not."""
    first, *_ = found = _settle(call)
    option, objection, _ = found[-1]
    if objection is not None:
        raise NoKernelError(_no_kernel_message(call, found))
    if option.is_fallback:
        winner = option.backend
        target = winner.name + ", through the host" * (winner.place != call.place.kind)
        reason = f"{first.option.backend.name} {first.objection}"
        warn_of_fallback(call.op.__name__, call.place, target, reason)
    return _named_in_profiles(option.runner, call)  # type: ignore[no-any-return]


def first_runner(info: OpInfo, place: Place, dtype: DType) -> Kernel | Callable[..., Tensor] | None:
    """Return the kernel or the decomposition that is asked first."""
    dtype = held_as(dtype, place) if int32 in info.dtypes else dtype
    order = options(info, place.kind, dtype, choices.dispatch_state.get().choice)
    return next((option.runner for option in order if option.runner is not None), None)


def certain_decomposition(call: PendingCall) -> Callable[..., Any] | None:
    """Return the decomposition that runs a call, if no kernel is asked before it.

    None also where the policy has something to say, which it does when the call runs.
    """
    runner = first_runner(OPS[call.op.__name__], call.place, call.dtype)
    if not callable(runner):
        return None
    if call.recall() is None:
        _settle(call)
    return runner if getattr(call.recall(), "__wrapped__", None) is runner else None


def leave_device(call: PendingCall, backend: str) -> None:
    """Apply the policy to a copy that the runtime needs for itself, and a device cannot make."""
    reason = f"{call.place} has no strided {call.dtype.name} kernel without a predicate"
    if choices.chosen_policy(choices.dispatch_state.get().choice, call.place.kind) == "error":
        raise NoKernelError(
            f"clone: a copy would pass through the host, since {reason}, "
            "and the fallback policy is 'error'"
        )
    warn_of_fallback(call.op.__name__, call.place, f"{backend}, through the host", reason)


def warn_of_fallback(name: str, place: Place, target: str, reason: str) -> None:
    policy = choices.chosen_policy(choices.dispatch_state.get().choice, place.kind)
    if policy == "warn" and name not in choices.warned:
        warnings.warn(
            f"{name} falls back to {target}: {plain(reason)}", FallbackWarning, stacklevel=3
        )
        choices.warned.add(name)


def _no_kernel_message(call: PendingCall, losers: list[Verdict]) -> str:
    name = call.op.__name__
    lines = [f"{name}: nothing can run this call in {call.dtype.name}"]
    lines += [
        f"  {option.backend.name}{', by decomposition,' if option.decomposes else ''} {objection}"
        for option, objection, _ in losers
    ]
    lines.append(f"Kernels for {name}:")
    for backend in all_backends():
        if dtypes := [item.name for item in OPS[name].dtypes if (name, item) in backend._kernels]:
            lines.append(f"  {backend.name}: {', '.join(dtypes)}")
    return "\n".join(lines)


# Stands in for a choice when the runtime needs a copy or a conversion for itself.
MOVER = Choice(None, None)


def route(op: Op, place: Place, dtype: DType, choice: Choice) -> list[Kernel]:
    """Return the leading candidates that the runtime can try without coming back here."""
    info = find_op(op.__name__)
    if choice is MOVER:
        return [_mover(info, place.kind, dtype)]
    allows_fallback = choices.chosen_policy(choice, place.kind) == "allow"
    kernels = []
    for option in options(info, place.kind, dtype, choice):
        if option.decomposes or (option.is_fallback and not allows_fallback):
            break
        if isinstance(option.runner, Kernel):
            kernels.append(option.runner)
            # If it declines, `choose` sets the fallbacks up, and their kernels renew the routes.
            if not (option.runner.has_predicate and choices.fallbacks_are_set_up(place.kind)):
                break
    return kernels


def _mover(info: OpInfo, place: str, dtype: DType) -> Kernel:
    configure_threads()
    for backend in choices.fallback_backends(place):
        kernel = backend._kernels.get((info.name, dtype))
        if kernel is not None and kernel.is_strided and not kernel.has_predicate:
            return kernel
    raise NoKernelError(f"{info.name}: no backend has a strided {dtype.name} kernel")
