"""Messages for names that were mistyped."""

from collections.abc import Iterable

_MOST_TO_LIST = 16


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
