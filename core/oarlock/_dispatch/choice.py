"""The choice of backend and fallback policy: scoped, process-wide or from the environment."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast, get_args

from oarlock import _native
from oarlock._base.messages import lowercased, plain, unknown_name
from oarlock._base.modes import Changes, ContextGuard
from oarlock._base.places import HOST_KIND, current_place
from oarlock._dispatch.backend import Backend, Role
from oarlock._dispatch.discovery import (
    all_backends,
    built_in_failures,
    find_backend,
    unloaded_plugins,
)
from oarlock._native import PendingCall

Policy: TypeAlias = Literal["allow", "warn", "error"]
Setting = TypeVar("Setting")
_Result = TypeVar("_Result")


class Choice(NamedTuple):
    """None leaves a field to the next wider setting."""

    backend: Backend | None
    fallback: Policy | None


class DispatchState(NamedTuple):
    """The runtime reads these fields by position on every call."""

    choice: Choice
    profiles: tuple[Any, ...]
    probe: Callable[[PendingCall], None] | None  # If set, is shown each call in place of a kernel.


# The runtime's cache compares choices by identity.
make_choice = cache(Choice)

_OUTERMOST = DispatchState(make_choice(None, None), (), None)
dispatch_state: ContextVar[DispatchState] = ContextVar("oarlock.dispatch_state", default=_OUTERMOST)
_process_choice = make_choice(None, None)
# The ops whose fallback has been warned of since the choice last changed.
warned: set[str] = set()


class DispatchGuard(ContextGuard[_Result]):
    """`change` makes the state of its block from the one around it."""

    def __init__(
        self, change: Callable[[DispatchState], DispatchState], result: Any = None
    ) -> None:
        self._values = {dispatch_state: None}
        self._change, self._result = change, result

    def _new_values(self, before: Changes) -> Changes:
        return {dispatch_state: self._change(before[dispatch_state])}


def changed_dispatch_state(**fields: Any) -> ContextGuard[None]:
    return DispatchGuard(lambda outer: outer._replace(**fields))


def set_backend(name: str | None, *, fallback: Policy | None = None) -> None:
    """Choose the backend, and what happens where it has no kernel, for the whole process.

    It applies to tensors on its own kind of place, and moves none: `set_device` does that.
    None for either goes back to OARLOCK_BACKEND or OARLOCK_FALLBACK, or else to the default.
    """
    global _process_choice
    _process_choice = _checked(name, fallback)
    warned.clear()
    _native.invalidate_routes()


def use_backend(name: str | None, *, fallback: Policy | None = None) -> ContextGuard[None]:
    """As `set_backend`, within a `with` block and for this thread or task alone.

    None for either keeps what is in force.

    >>> with ol.use_backend("numpy_ref", fallback="error"):
    ...     ol.get_backend()
    'numpy_ref'
    """

    def change(state: DispatchState) -> DispatchState:
        inner, outer = _checked(name, fallback), state.choice
        warned.clear()
        return state._replace(
            choice=make_choice(inner.backend or outer.backend, inner.fallback or outer.fallback)
        )

    return DispatchGuard(change)


def get_backend() -> str:
    """Return the name of the backend that is tried first on the place of new tensors."""
    return chosen_backend(dispatch_state.get().choice, current_place().kind).name


def choices_in_force() -> tuple[Choice, Choice]:
    """Return what settles the backend and the policy here, as a key for what depends on them."""
    return dispatch_state.get().choice, _process_choice


def chosen_backend(choice: Choice, place: str) -> Backend:
    backend = (
        choice.backend or _process_choice.backend or _from_environment("OARLOCK_BACKEND", _usable)
    )
    if backend is not None and backend.place == place:
        return backend
    if defaults := _with_roles(place):
        if place == HOST_KIND and defaults[0].role == "reference":
            _warn_once_of_stand_in(defaults[0].name)
        return _usable(defaults[0].name)  # Passing over it in silence would hide a fallback.
    problems = [f"{name}: {item.reason}" for name, item in unloaded_plugins().items()]
    raise RuntimeError(f"no backend is installed for {place!r}. " + "; ".join(problems))


@cache
def _warn_once_of_stand_in(name: str) -> None:
    if failures := built_in_failures():
        causes = plain("; ".join(failures))
        warnings.warn(
            f"oarlock runs on {name}, which is slow, since {causes}", RuntimeWarning, stacklevel=1
        )


def chosen_policy(choice: Choice, place: str) -> Policy:
    return (
        choice.fallback
        or _process_choice.fallback
        or _from_environment("OARLOCK_FALLBACK", _policy)
        or ("allow" if place == HOST_KIND else "warn")
    )


def fallback_backends(place: str) -> Iterator[Backend]:
    """Yield the place's default backend and reference, then the host's: those available."""
    places = dict.fromkeys([place, HOST_KIND])
    return (backend for item in places for backend in _with_roles(item) if not backend.unavailable)


def fallbacks_are_set_up(place: str) -> bool:
    return all(backend._is_set_up for item in (place, HOST_KIND) for backend in _with_roles(item))


def _with_roles(place: str) -> list[Backend]:
    here = [backend for backend in all_backends() if backend.place == place]
    return [backend for role in get_args(Role) for backend in here if backend.role == role]


def _checked(name: str | None, fallback: str | None) -> Choice:
    return make_choice(
        None if name is None else _usable(name), None if fallback is None else _policy(fallback)
    )


def _usable(name: str) -> Backend:
    backend = find_backend(name)
    if backend.unavailable:
        raise ValueError(f"backend {name!r} is unavailable: {backend.unavailable}")
    return backend


def _policy(name: str) -> Policy:
    if not isinstance(name, str) or lowercased(name) not in get_args(Policy):
        raise ValueError(unknown_name("fallback policy", name, get_args(Policy)))
    return cast(Policy, lowercased(name))


@cache
def _environment(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _from_environment(variable: str, parse: Callable[[str], Setting]) -> Setting | None:
    try:
        return parse(text) if (text := _environment(variable)) else None
    except ValueError as error:
        raise ValueError(f"{variable}: {error}") from None
