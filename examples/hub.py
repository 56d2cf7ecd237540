"""Finding and reading a published model's files."""

import copy
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from text_files import read_text

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def model_folder(name: str, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Return `name` if it is a folder, and otherwise download that model from Hugging Face."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(name, allow_patterns=[*files, *optional]))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ValueError(
                f"{name} is no folder, and could not be downloaded: {reason}"
            ) from None
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise ValueError(f"the model in {folder} lacks {', '.join(missing)}")
    return folder


class Settings(dict[str, Any]):
    """The table in a JSON file. A key that it lacks is a ValueError that names the file."""

    def __init__(self, path: Path) -> None:
        try:
            table = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
        if not isinstance(table, dict):
            raise ValueError(f"{path} must hold a table of settings")
        super().__init__(table)
        self._path = path

    def require(self, kind: type, *keys: str) -> None:
        for key in keys:
            if type(self[key]) not in (int, kind) or not 0 <= self[key] < math.inf:
                wanted = "a whole number" if kind is int else "a number"
                self.refuse(f"{key} must be {wanted} from 0, got {self[key]!r}")

    def positive(self, key: str, default: float | None = None, kind: type = float) -> Any:
        """Return a number above 0. The default, if any, also stands for null."""
        if default is not None and self.get(key) is None:
            self[key] = default
        self.require(kind, key)
        return self[key] or self.refuse(f"{key} must not be 0")

    def count(self, key: str, default: int | None = None) -> int:
        return int(self.positive(key, default, int))

    def table(self, key: str) -> "Settings":
        """Return a table within this one. It is empty if the key is absent or null."""
        if not isinstance(table := self.get(key) or {}, dict):
            self.refuse(f"{key} must be a table, got {table!r}")
        inner = copy.copy(self)
        inner.clear()
        inner.update(table)
        return inner

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{self._path}: {reason}")

    def __missing__(self, key: str) -> NoReturn:
        raise ValueError(f"{self._path} lacks {key}")


def read_tokenizer(folder: Path) -> "Tokenizer":
    from tokenizers import Tokenizer

    text = read_text(path := folder / "tokenizer.json")
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
