"""The Python state that a function can reach: variables, attributes, and what those hold.

The search starts at the function and its arguments. It follows an attribute only once some code
that it has found names it, so a traced method does not depend on all else that its object holds.
"""

import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache, cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from oarlock._base.nested import Identity, reference_to
from oarlock._jit import containers, snapshots
from oarlock._jit.bytecode import names_in
from oarlock._native import Tensor
from oarlock._recording.builder import Symbolic

# core/native/bindings/guards.cpp hashes these by their contents, and all else by its address.
_ATOMS = {type(None), bool, int, float, complex, bytes, memoryview}
_NESTING = (list, tuple, dict)
_INTERNALS = ("oarlock._", "oarlock.onnx._")  # Modules whose state no program changes.

_LOOKUPS_BY_STRING = {"getattr", "hasattr", "attrgetter", "methodcaller", "AttributeError"}
_LOOKUPS_OF_ALL = {"vars", "__dict__", "asdict", "astuple", "fields", "copy", "deepcopy"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# The special methods that a function is unlikely to call on an object that it finds.
_UNCALLED = _CONSTRUCTORS | {
    f"__{name}__"
    for name in """repr str del copy deepcopy reduce reduce_ex getstate setstate setattr delattr
    init_subclass""".split()
}
_CACHED_FUNCTION = type(cache(len))
_FUNCTIONS_WITHIN = ("fget", "func", "__func__", "__wrapped__")  # Of descriptors and wrappers.


class _Origin(Enum):
    USER = "All that its code names is followed."
    LIBRARY = "Its code is searched for attributes, but its global variables are not followed."
    SYSTEM = "Its code is not searched."


class Probe(NamedTuple):
    """One variable, attribute or container."""

    name: str | None  # Under which code finds it.
    source: tuple[Callable[[], Any], Any]  # As `_native.fingerprint` takes it.
    objects: list[Any]  # Those in it that count by their addresses.


class Reach:
    """Calls `found` with each Probe. It keeps all that it has met alive."""

    def __init__(self, function: Any, found: Callable[[Probe], None]) -> None:
        self.used: set[str] = set()  # See bytecode.Names.
        # Iterators and sources of random numbers, each with the state in which it was found.
        self.streams = [(x, snapshots.stream_state(x)) for x in snapshots.global_streams()]
        self._found = found
        self._packages = {_package_of(getattr(function, "__module__", None))}  # Count as users'.
        self._attributes: set[str] = {"__wrapped__"}
        self._strings: set[str] = set()
        self._lookups: set[str] = set()
        self._pending: list[tuple[Any, str | None]] = []
        self._seen: set[Identity] = set()
        self._instances: list[Any] = []
        self._classes: dict[Identity, list[str]] = {}
        # By an attribute's name: the objects that have it, until some code names it.
        self._unnamed: defaultdict[str, list[Any]] = defaultdict(list)
        self._followed: set[tuple[Identity, str]] = set()

    def add(self, values: Iterable[Any]) -> list[Any]:
        """Search from these values. Return those of their parts that count by their addresses."""
        objects = self._objects_in(list(values), None)
        self._search()
        return objects

    def has_met(self, value: object) -> bool:
        return Identity(value) in self._seen

    def add_used_layer(self, layer: Any) -> None:
        """Code that was not found may read any of its settings."""
        self._pending.append((layer, None))
        for name, value in vars(layer).items():
            if type(value) in (*_ATOMS, str, tuple, Tensor):
                self._follow(layer, name)
        self._search()

    def _search(self) -> None:
        while self._pending or self._follow_named():
            while self._pending:
                value, name = self._pending.pop()
                if Identity(value) not in self._seen:
                    self._seen.add(Identity(value))
                    self._explore(value, name)

    def _follow_named(self) -> bool:
        """Return whether that found more to explore."""
        by_string = not self._lookups.isdisjoint(_LOOKUPS_BY_STRING)
        takes_all = not self._lookups.isdisjoint(_LOOKUPS_OF_ALL)
        prefixes = tuple(filter(None, self._strings)) if by_string else ()
        for name in list(self._unnamed):
            if name in self._attributes or name.startswith(prefixes):
                self.used.update([name] if name not in self._attributes else [])
                for owner in self._unnamed.pop(name):
                    self._follow(owner, name)
        if by_string or takes_all:  # The code may ask which attributes there are.
            instances, self._instances = self._instances, []
            for instance in instances:
                self._probe(instance, snapshots.attribute_names, None)
                for name in containers.attributes_of(instance) if takes_all else ():
                    self._follow(instance, name)
        return bool(self._pending)

    def _explore(self, value: Any, name: str | None) -> None:
        kind = type(value)
        if kind is Tensor:
            return
        if kind is FunctionType:
            self._explore_function(value)
        elif issubclass(kind, ModuleType):
            if self._origin(value.__name__) is _Origin.USER:
                self._offer(value, vars(value))
        elif issubclass(kind, type):
            self._offer(value, self._class_attributes(value))
            self._follow_special_methods(value, _UNCALLED - _CONSTRUCTORS)
        elif snapshots.is_stream(value):
            self.streams.append((value, snapshots.stream_state(value)))
        elif reader := snapshots.reader_of_contents(value):
            self._probe(value, reader, name)
        elif kind.__module__.startswith(_INTERNALS) and not containers.is_layer(value):
            self._objects_in(getattr(value, "_function", None), name)  # A StaticFunction's.
        elif not issubclass(kind, Enum):
            self._explore_instance(value, name)

    def _explore_function(self, function: FunctionType) -> None:
        self._offer(function, vars(function))
        origin = self._origin(function.__globals__.get("__name__"))
        if origin is _Origin.SYSTEM:
            return
        code = function.__code__
        names = names_in(code)
        self._attributes |= names.attributes
        self.used |= names.used
        for index, name in enumerate(code.co_freevars):
            if name != "__class__":  # That is for `super()`.
                self._probe(function, partial(snapshots.cell, index), name)
        if origin is _Origin.USER:
            self._strings |= names.strings
            self._lookups |= names.globals | (names.attributes - {"copy"})
            if not {"environ", "getenv"}.isdisjoint(names.globals | names.attributes):
                self._objects_in(os.environ, None)
            self._objects_in([sys.modules.get(name) for name in names.modules], None)
            for name in names.globals & function.__globals__.keys():
                self._probe(function, partial(snapshots.global_variable, name), name)
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self._probe(function, name, name)

    def _explore_instance(self, value: Any, name: str | None) -> None:
        kind, attributes = type(value), containers.attributes_of(value)
        always: Iterable[str] = ()
        if containers.is_layer(value):
            self._packages.add(_package_of(kind.__module__))
            self.used.update(always := value._always_read())
        elif containers.base_of(kind) is not object:
            self._probe(value, containers.items_of, name)
        if issubclass(kind, partial) or (
            hasattr(kind, "__getitem__") and self._origin(kind.__module__) is _Origin.SYSTEM
        ):
            always = attributes
        if kind is _CACHED_FUNCTION:
            calls = snapshots.calls_of(value)
            self._probe(value, partial(snapshots.has_been_cleared, calls), name)
        for item in always:
            self._follow(value, item)
        self._offer(value, [*attributes, *self._inherited(kind)])
        if kind.__dictoffset__:
            self._instances.append(value)

    def _inherited(self, kind: type) -> list[str]:
        """Return the attributes of a class that each instance may have its own of."""
        if (key := Identity(kind)) not in self._classes:
            names = self._class_attributes(kind)
            ours = {name for name in names if _is_ours(inspect.getattr_static(kind, name))}
            self._classes[key] = [name for name in names if name not in ours]
            self._offer(kind, ours)
            self._follow_special_methods(kind, _UNCALLED)
        return self._classes[key]

    def _class_attributes(self, kind: type) -> list[str]:
        bases = (x for x in kind.__mro__ if self._origin(x.__module__) is not _Origin.SYSTEM)
        return [name for base in bases for name in vars(base)]

    def _follow_special_methods(self, kind: type, left_out: set[str]) -> None:
        for name in self._class_attributes(kind):
            is_special = name.startswith("__") and name.endswith("__") and name not in left_out
            if is_special and type(getattr(kind, name, None)) is FunctionType:
                self._follow(kind, name)

    def _offer(self, owner: Any, names: Iterable[Any]) -> None:
        for name in list(names):
            if isinstance(name, str):
                self._unnamed[name].append(owner)

    def _follow(self, owner: Any, name: str) -> None:
        if (key := (Identity(owner), name)) in self._followed:
            return
        self._followed.add(key)
        kind = owner if issubclass(type(owner), type) else type(owner)
        defined = [vars(base)[name] for base in kind.__mro__ if name in vars(base)]
        for item in defined:  # `super()` reaches the later ones.
            if hasattr(type(item), "__get__"):
                inner = [getattr(item, part, None) for part in _FUNCTIONS_WITHIN]
                self._objects_in([item if type(item) is FunctionType else None, *inner], None)
        if defined and kind is owner and _is_ours(defined[0]):
            return
        if not defined or snapshots.runs_no_code(defined[0]):
            self._probe(owner, name, name)
        elif kind is not owner and (
            isinstance(defined[0], cached_property) or name in containers.attributes_of(owner)
        ):
            self._probe(owner, partial(snapshots.stored_attribute, name), name)

    def _probe(self, owner: Any, reader: Any, name: str | None) -> None:
        try:
            get = getattr if issubclass(type(owner), type) else object.__getattribute__
            value = get(owner, reader) if isinstance(reader, str) else reader(owner)
        except Exception:  # Such as an empty slot. The fingerprint takes that for a value.
            value = None
        self._found(Probe(name, (reference_to(owner), reader), self._objects_in(value, name)))

    def _objects_in(self, value: Any, name: str | None) -> list[Any]:
        """Return the parts that count by their addresses, and have them explored."""
        objects, parts, opened = [], [value], set()
        while parts:
            kind = type(part := parts.pop())
            if kind in _ATOMS or issubclass(kind, Symbolic):
                continue
            if kind is str:
                self._strings.update([part] if part.isidentifier() else [])
            elif kind is MethodType:
                parts += part.__self__, part.__func__
            elif kind not in _NESTING:
                objects.append(part)
            elif Identity(part) not in opened:
                opened.add(Identity(part))
                self._seen.add(Identity(part))
                parts += containers.items_of(part)
        self._pending += [(item, name) for item in objects]
        return objects

    def _origin(self, module: str | None) -> _Origin:
        package = _package_of(module)
        if package == "oarlock":
            return _Origin.SYSTEM if str(module).startswith(_INTERNALS) else _Origin.LIBRARY
        if package in sys.stdlib_module_names or package == "numpy":
            return _Origin.SYSTEM
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = "site-packages" in path or "dist-packages" in path
        return _Origin.LIBRARY if is_installed and package not in self._packages else _Origin.USER


def _is_ours(member: object) -> bool:
    """Return whether it is a method or a property of oarlock's that programs do not replace."""
    function = member.fget if type(member) is property else member
    is_other = type(function) is FunctionType and function.__name__ != "forward"
    return is_other and _package_of(function.__module__) == "oarlock"


def _package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""
