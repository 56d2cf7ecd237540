"""Messages about names that were mistyped, or that come from plugins and files."""

import sys
from collections.abc import Iterable

_MOST_TO_LIST = 16

_LIBRARIES = ("oarlock.", "numpy.")


def lowercased(name: str) -> str:
    """Return what is the same for every way to type a name."""
    return name.strip().lower()


def plain(text: str) -> str:
    """Return text that cannot steer a terminal: all but line ends that is unprintable, escaped."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that there is no such `kind`, with the nearest names, or all of them if they are few."""
    import difflib

    names = list(known)
    message = f"unknown {kind} {name!r}"
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=3):
        return f"{message}; did you mean {' or '.join(map(repr, nearest))}?"
    if len(names) <= _MOST_TO_LIST:
        return f"{message}; choose from {', '.join(names)}"
    return f"{message}; `oarlock {kind}s` lists them all"


def user_line() -> str:
    """Return where the user's code called ours, or NumPy's."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
