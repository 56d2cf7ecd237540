"""Scopes: where parameters live between runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from oarlock._interchange import copy_of
from oarlock._native import Tensor
from oarlock._places import PlaceLike


class DenseTensor:
    """A scope's tensor. Write it with `set`, and read it with `np.array`."""

    def __init__(self) -> None:
        self._value: Tensor | None = None

    def set(self, array: object, place: PlaceLike | None = None) -> None:
        """Hold a copy of `array`."""
        source = array.detach() if isinstance(array, Tensor) else array
        self._value = copy_of("set", source, None, place)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self._value is None:
            raise ValueError("this tensor has not been set")
        array = self._value.numpy()
        return array if dtype is None else array.astype(dtype)


class ScopeVariable:
    """A named entry of a Scope."""

    def __init__(self) -> None:
        self._tensor = DenseTensor()

    def get_tensor(self) -> DenseTensor:
        return self._tensor


class Scope:
    """Variables by name. A child sees its ancestors' variables, and they cannot see its own."""

    def __init__(self) -> None:
        self._parent: Scope | None = None
        self._variables: dict[str, ScopeVariable] = {}

    def var(self, name: str) -> ScopeVariable:
        """Return this scope's own variable of that name, made if need be."""
        return self._variables.setdefault(name, ScopeVariable())

    def find_var(self, name: str) -> ScopeVariable | None:
        """Return the variable from this scope or the nearest ancestor that has it, or None."""
        scope: Scope | None = self
        while scope is not None and name not in scope._variables:
            scope = scope._parent
        return None if scope is None else scope._variables[name]

    def new_scope(self) -> "Scope":
        """Return a new child."""
        child = Scope()
        child._parent = self
        return child


_PROCESS_SCOPE = Scope()
_current = ContextVar("oarlock.static_scope", default=_PROCESS_SCOPE)


def global_scope() -> Scope:
    """Return the scope that executors use."""
    return _current.get()


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make executors use `scope` within a `with` block, in this thread or task."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard: scope must be a Scope, got {type(scope).__name__}")
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
