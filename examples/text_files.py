"""Reading text files as people save them, and showing what they hold."""

import codecs
import re
from pathlib import Path

# UTF-32's marks begin with UTF-16's, so they come first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """Return the text, with one kind of line end. It is UTF-8 unless a byte-order mark says not."""
    data = path.read_bytes()
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    try:
        text = data.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not {error.encoding} at byte {error.start}: save it as UTF-8"
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is binary, or UTF-16 with no byte-order mark: save it as UTF-8")
    if not text.strip():
        raise ValueError(f"{path} has no text")
    return re.sub(r"\r\n?", "\n", text)


def shown(text: str) -> str:
    """Escape the control characters with which a file could steer a terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
