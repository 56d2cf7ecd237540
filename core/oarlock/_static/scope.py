"""Scopes: where parameters live between runs."""

import copy
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from oarlock._base.modes import Override
from oarlock._ops.creation.containers import DenseTensor, SelectedRows, TensorArray

Content = TypeVar("Content")


class ScopeVariable:
    """A named entry of a Scope. The first of its `get_` methods to be called fixes its kind."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._content: Any = None
        self._digest: str | None = None  # Of the model that gave it a value under a made-up name.

    def get_tensor(self) -> DenseTensor:
        return self._as_kind(DenseTensor)

    def get_selected_rows(self) -> SelectedRows:
        return self._as_kind(SelectedRows)

    def get_dense_tensor_array(self) -> TensorArray:
        return self._as_kind(TensorArray)

    get_lod_tensor_array = get_dense_tensor_array

    def __copy__(self) -> "ScopeVariable":
        result, held = ScopeVariable(self._name), self._content
        is_array = isinstance(held, TensorArray)
        result._content = TensorArray(map(copy.copy, held)) if is_array else copy.copy(held)
        result._digest = self._digest
        return result

    def _as_kind(self, kind: type[Content]) -> Content:
        if self._content is None:
            self._content = kind()
        if not isinstance(self._content, kind):
            held = type(self._content).__name__
            raise ValueError(f"variable {self._name!r} holds a {held}, not a {kind.__name__}")
        return self._content


class Scope:
    """Variables by name. A child sees its ancestors' variables, and they cannot see its own."""

    def __init__(self) -> None:
        self._parent: Scope | None = None
        self._variables: dict[str, ScopeVariable] = {}
        # The saved names of loaded parameters that had to get others. They tie no two models.
        self._aliases: dict[str, ScopeVariable] = {}

    def var(self, name: str) -> ScopeVariable:
        """Return this scope's own variable of that name, made if need be."""
        return self._variables.get(name) or self._aliases.get(name) or self._own(name)

    def find_var(self, name: str) -> ScopeVariable | None:
        """Return the variable from this scope or the nearest ancestor that has it, or None."""
        scope: Scope | None = self
        while scope is not None and name not in scope._variables and name not in scope._aliases:
            scope = scope._parent
        return None if scope is None else scope.var(name)

    def new_scope(self) -> "Scope":
        """Return a new child."""
        child = Scope()
        child._parent = self
        return child

    def _own(self, name: str) -> ScopeVariable:
        """As `var`, for a program."""
        return self._variables.setdefault(name, ScopeVariable(name))

    def _find(self, name: str) -> ScopeVariable | None:
        """As `find_var`, for a program."""
        scope: Scope | None = self
        while scope is not None and name not in scope._variables:
            scope = scope._parent
        return None if scope is None else scope._variables[name]

    def __copy__(self) -> "Scope":
        """It has the same parent, and copies of this scope's own variables."""
        result = Scope()
        result._parent = self._parent
        copies = cache(copy.copy)  # An alias stays one.
        result._variables = {name: copies(item) for name, item in self._variables.items()}
        result._aliases = {name: copies(item) for name, item in self._aliases.items()}
        return result

    def _find_loaded(self, saved_as: Mapping[str, str]) -> ScopeVariable | None:
        """Return what loading one of these models, given by digest, put under that name."""
        found = ((self.find_var(name), digest) for digest, name in saved_as.items())
        return next((entry for entry, digest in found if entry and entry._digest == digest), None)

    def _require_room_for_tensor(self, name: str) -> None:
        """Raise as `_own(name).get_tensor()` would, and change nothing."""
        if name in self._variables and self._variables[name]._content is not None:
            self._variables[name].get_tensor()


_PROCESS_SCOPE = Scope()
_current = ContextVar("oarlock.static_scope", default=_PROCESS_SCOPE)


def global_scope() -> Scope:
    """Return the scope that executors use."""
    return _current.get()


def scope_guard(scope: Scope) -> Override:
    """Make executors use `scope` within a `with` block, in this thread or task."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard: scope must be a Scope, got {type(scope).__name__}")
    return Override({_current: scope})
