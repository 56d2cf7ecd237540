"""The names of parameters. One that oarlock made up belongs to one parameter of the process.

A Scope alone cannot tell which are free: a program may be run in any, and at any later time.
"""

import os
import re
import threading
import weakref
from typing import Any, TypeAlias

from oarlock._static.scope import Scope, global_scope

Twins: TypeAlias = weakref.WeakSet[Any]  # The builders of the programs that have one parameter.

_NUMBERED = re.compile(r"parameter_(0|[1-9][0-9]{0,17})")

lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
_next_number = 0
_claimed: set[str] = set()  # Those that came from the user or from a file.
_borrowers: dict[str, tuple[Twins, weakref.ref[Scope]]] = {}


def looks_made_up(name: str) -> bool:
    return _NUMBERED.fullmatch(name) is not None


def _is_free(name: str) -> bool:
    numbered = _NUMBERED.fullmatch(name)
    is_used = name in _claimed or (numbered is not None and int(numbered[1]) < _next_number)
    return not is_used and global_scope().find_var(name) is None


def made_up(*builders: Any) -> str:
    """Return a new name, which no feed of these programs has either."""
    global _next_number
    with lock:
        while True:
            name = f"parameter_{_next_number}"
            is_free = _is_free(name) and not any(name in item.inputs for item in builders)
            _next_number += 1
            if is_free:
                return name


def borrow(name: str, twins: Twins) -> bool:
    """Let a loaded parameter keep its made-up name, if that is free, until the user gives it."""
    if is_free := _is_free(name):
        _claimed.add(name)
        _borrowers[name] = twins, weakref.ref(global_scope())
    return is_free


def give(name: str) -> None:
    """Note a name that the user chose."""
    with lock:
        _claimed.add(name)
        twins, home = _borrowers.pop(name, (None, None))
        if twins and home and (scope := home()):
            # The two share a tensor until a startup program or a load sets the user's.
            old, new = scope._own(name), scope._own(rename(name, twins))
            new.get_tensor()._value, old._digest = old.get_tensor()._value, None


def rename(old: str, twins: Twins) -> str:
    """Give a parameter a new name in each program that has it, and return that."""
    new = made_up(*twins)
    for builder in list(twins):
        parameter = builder.inputs[new] = builder.inputs.pop(old)
        parameter.name = parameter._declaration.arguments["name"] = new
        builder.changed()
    return new
