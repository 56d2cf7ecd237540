"""The names that a function's code may look up."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_LOADS = _ATTRIBUTE_LOADS | _GLOBAL_LOADS | {"LOAD_DEREF"}
_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF"}
_ADDING_METHODS = {"add", "append", "extend", "update"}


class Names(NamedTuple):
    attributes: set[str]
    globals: set[str]
    modules: set[str]  # Those that it imports.
    strings: set[str]
    # Of attributes and variables: those that it reads, other than to update them as a count or a
    # log is updated.
    used: set[str]


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """The functions and comprehensions that are written within it count too."""
    names = Names(set(), set(), set(), set(), set())
    for part in _with_inner(code):
        instructions = list(dis.get_instructions(part))
        loads = [item for item in instructions if item.opname in _LOADS]
        names.attributes.update(item.argval for item in loads if item.opname in _ATTRIBUTE_LOADS)
        names.globals.update(item.argval for item in loads if item.opname in _GLOBAL_LOADS)
        names.modules.update(x.argval for x in instructions if x.opname == "IMPORT_NAME")
        names.strings.update(_strings_in(part.co_consts))
        names.used.update(_used(instructions, loads))
    return names


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _strings_in(constants: tuple[object, ...]) -> Iterator[str]:
    for item in constants:
        if isinstance(item, tuple):
            yield from _strings_in(item)
        elif isinstance(item, str):
            yield item


def _used(instructions: list[dis.Instruction], loads: list[dis.Instruction]) -> Iterator[str]:
    """Leave out a name on a line that assigns to it, to a part of it, or adds an item to it."""
    updates = [
        item
        for item in instructions
        if item.opname in _STORES
        or (item.opname in _ATTRIBUTE_LOADS and item.argval in _ADDING_METHODS)
    ]
    starts = set(map(_start_of, updates))
    targets = [*updates, *(item for item in loads if _start_of(item) in starts)]
    updated = {(item.argval, _start_of(item)[0]) for item in targets}
    return (item.argval for item in loads if (item.argval, _start_of(item)[0]) not in updated)


def _start_of(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    """Return the line and the column at which its expression begins."""
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset
