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
_STATEMENT_ENDS = ("STORE_", "POP_", "RETURN_", "JUMP_", "YIELD_", "FOR_ITER", "RAISE_")
_SPREADING = ("COPY", "SWAP", "UNPACK_SEQUENCE", "UNPACK_EX")  # To several targets.
_ADDING_METHODS = {"append", "extend", "update"}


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
        names.used.update(name for item in _statements(instructions) for name in _used(item))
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


def _statements(instructions: list[dis.Instruction]) -> Iterator[list[dis.Instruction]]:
    """A statement with branches or several targets comes in parts."""
    start = 0
    for end, item in enumerate(instructions, 1):
        if item.opname.startswith(_STATEMENT_ENDS) or end == len(instructions):
            yield instructions[start:end]
            start = end


def _used(statement: list[dis.Instruction]) -> set[str]:
    """Leave out the target of `a.b = c`, `a[b] += c` and `a.append(c)`, which is only written.

    In `a.b = a.b + 1` and `a[b] = a.get(b, 0) + 1`, what is read goes nowhere else either.
    """
    loads = [item for item in statement if item.opname in _LOADS]
    last, names = statement[-1], [item.argval for item in loads]
    adding = _ADDING_METHODS | ({"add"} if last.opname == "POP_TOP" else set())  # Tensors have one.
    starts = {_start_of(item) for item in loads if item.argval in adding}
    loads = [item for item in loads if _start_of(item) not in starts]
    if last.opname not in _STORES:
        return {item.argval for item in loads}
    targets = [item for item in loads if _start_of(item) == _start_of(last)]
    others = {item.argval for item in loads if item not in targets}
    calls = sum(item.opname.startswith("CALL") for item in statement)
    if calls > names.count("get") or any(item.opname in _SPREADING for item in statement):
        return others
    return others - {item.argval for item in (*targets, last)}


def _start_of(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    """Return the line and the column at which its expression begins."""
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset
