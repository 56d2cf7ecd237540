"""Whether calls run at once or are recorded in a graph, and the blocks that change any mode."""

import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar
from weakref import ref

from oarlock import _native

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")
# From a context variable to its value, or from a built-in function to its argument.
Changes: TypeAlias = dict[Any, Any]
# A block that has been entered, the changes that end it, and the context that entered it.
_Entry: TypeAlias = tuple["ContextGuard[Any]", Changes, "ref[Context]"]
# The context of a thread or task, and its entries from the outermost. The runtime makes these.
Stack: TypeAlias = tuple["ref[Context]", list[_Entry]]

open_blocks: ContextVar[Stack | None] = ContextVar("oarlock.open_blocks", default=None)
# Overrides both ways of recording, for this thread or task.
runs_eagerly = ContextVar("oarlock.runs_eagerly", default=False)
# The Builder (see _recording/builder.py) of a trace, a load or a pass in this thread, or None.
trace: ContextVar[Any] = ContextVar("oarlock.trace", default=None)
# What `amp.auto_cast` shows each call to, or None. It has no effect while `runs_eagerly` is set.
precision: ContextVar[Any] = ContextVar("oarlock.precision", default=None)

# As in Paddle, static mode and the main program belong to the process. See _static/program.py.
static_reasons: list[object] = []  # The mode is on while there is any.
program_guards: list[Any] = []  # The last is in force. The first has the default programs.


def in_dynamic_mode() -> bool:
    """Return whether calls run at once."""
    return not (static_reasons or trace.get()) or runs_eagerly.get()


def current_builder() -> Any:
    """Return the Builder in which this thread's calls are recorded, unless they run at once."""
    return trace.get() or (program_guards[-1].builder if program_guards else None)


def active_trace() -> Any:
    current = trace.get()
    return None if current is None or runs_eagerly.get() else current


def refuse_in_trace(caller: str) -> None:
    """For what a trace would do once, and its plan never again."""
    if active_trace() is not None:
        raise RuntimeError(
            f"to_static: a trace cannot follow {caller}; use it outside the function"
        )


class Guard(_native.Block):
    """A `with` block, or a decorator, that Ctrl-C cannot leave half entered or half left.

    Its two methods only return the changes, which the runtime makes all at once.
    """

    __slots__ = ()
    _result: Any = None  # What `as` gets.

    def _entering(self, stack: Stack) -> Changes:
        raise NotImplementedError

    def _leaving(self, stack: Stack) -> Changes:
        raise NotImplementedError

    def _for_generator(self) -> "Guard":
        return self

    def __call__(self, function: _Function) -> _Function:
        from oarlock._base.decorating import decorated

        return decorated(function, self, self._for_generator)  # type: ignore[no-any-return]


class AttributeGuard(Guard):
    """Gives an object's attribute another value."""

    def __init__(self, owner: object, name: str, value: object) -> None:
        self._get, self._set = partial(getattr, owner, name), partial(setattr, owner, name)
        self._value = value
        self._outer: list[object] = []

    def _entering(self, stack: Stack) -> Changes:
        return {self._outer.append: self._get(), self._set: self._value}

    def _leaving(self, stack: Stack) -> Changes:
        return {self._set: self._outer[-1], self._outer.pop: -1}


class ContextGuard(Guard, Generic[_Result]):
    """Gives context variables other values. It has no state, so threads and tasks may share it."""

    __slots__ = ()
    _values: Changes

    if TYPE_CHECKING:

        def __enter__(self) -> _Result: ...

    def _new_values(self, before: Changes) -> Changes:
        return self._values

    def _entering(self, stack: Stack) -> Changes:
        return _replacing(stack, len(stack[1]), [self])

    def _leaving(self, stack: Stack) -> Changes:
        """A generator may end its block out of turn, or in a task that has inherited it."""
        context, entries = stack
        for position, entry in reversed(list(enumerate(entries))):
            if entry[0] is self:
                if entry[2] is not context and (origin := entry[2]()) is not None:
                    with suppress(RuntimeError):  # It is running in another thread.
                        origin.run(self._end_entry, entry)
                return _replacing(stack, position, [item[0] for item in entries[position + 1 :]])
        return {}

    def _end_entry(self, entry: _Entry) -> None:
        if (stack := open_blocks.get()) and any(item is entry for item in stack[1]):
            self.__exit__(None, None, None)

    def _for_generator(self) -> Guard:
        return _GeneratorGuards(self)


class Override(_native.Override, ContextGuard[None]):
    """`Override({variable: value})`: a ContextGuard whose values are fixed."""

    __slots__ = ()


def _replacing(stack: Stack, start: int, guards: Iterable[ContextGuard[Any]]) -> Changes:
    """Return the changes that end the entries from `start` on, and then enter these guards."""
    context, entries = stack
    changes: Changes = {}
    for entry in reversed(entries[start:]):
        changes |= entry[1]
    entered = []
    for guard in guards:
        before = {item: changes.get(item, item.get()) for item in guard._values}
        changes |= guard._new_values(before)
        entered.append((guard, before, context))
    return changes | {partial(operator.setitem, entries, slice(start, None)): entered}


class _GeneratorGuards(Guard):
    """Those that a generator is within: its decorator, and the blocks around its last `yield`."""

    def __init__(self, first: ContextGuard[Any]) -> None:
        self._guards = [first]
        self._start = 0

    def _entering(self, stack: Stack) -> Changes:
        self._start = len(stack[1])
        return _replacing(stack, self._start, self._guards)

    def _leaving(self, stack: Stack) -> Changes:
        self._guards = [entry[0] for entry in stack[1][self._start :]]
        return _replacing(stack, self._start, ())


_EAGERLY = Override({runs_eagerly: True})
_AS_GIVEN = Override({precision: None})


def eagerly() -> Override:
    return _EAGERLY


def in_given_precision() -> Override:
    """Suspend `amp.auto_cast`."""
    return _AS_GIVEN
