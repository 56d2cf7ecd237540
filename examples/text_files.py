"""Reading text files as people save them, and showing what they hold."""

import re
from pathlib import Path

import click
from charset_normalizer import from_bytes

# Given a free choice, the library takes a few accents in English for some other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """Return the text, with one kind of line end."""
    match = from_bytes(
        path.read_bytes(), cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(f"{path} is binary, or in an unknown encoding: save it as UTF-8")
    text = str(match)
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters. If it is UTF-16 text, save it as UTF-8")
    if not text.strip():
        raise ValueError(f"{path} has no text")
    if match.encoding == "cp1252":
        click.echo(
            f"{path} was read as Windows-1252. If that is wrong, save it as UTF-8.", err=True
        )
    return re.sub(r"\r\n?", "\n", text)


def shown(text: str) -> str:
    """Escape the control characters with which a file could steer a terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
