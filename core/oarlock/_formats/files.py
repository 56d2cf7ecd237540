"""What the savers and loaders share."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oarlock._base.messages import plain

_DRAFTS = re.compile(r"\.oarlock-[0-9a-f]{16}\.partial")
_ABANDONED_AFTER = 3600  # Seconds with no write.
_LONGEST_CAUSE = 1000  # Characters.


def size_of_plain_file(path: Path) -> int:
    """Refuse a pipe or a device, such as an archive may hold, since reading one may never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path.name} is not a plain file")
    return status.st_size


def cannot(verb: str, path: Path, cause: str) -> ValueError:
    """Return the error for a file. The cause may quote any amount of any text from it."""
    shown = plain(cause[:_LONGEST_CAUSE]).replace("\n", r"\n")
    return ValueError(f"cannot {verb} {path}: {shown}{'...' * (len(cause) > _LONGEST_CAUSE)}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, that file takes the place of `path`.

    So a crash or a full disk leaves the earlier file whole.
    Missing folders are made, a link is written through, and an earlier file's permissions stay.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a plain file")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target.parent)
    # A folder, since a writer may make temporary files of its own beside the draft.
    folder = target.with_name(f".oarlock-{os.urandom(8).hex()}.partial")
    folder.mkdir()
    try:
        draft = folder / "draft"
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft)
        with suppress(OSError):  # Some file systems have no permissions.
            draft.chmod(mode)
        os.replace(draft, target)
        with suppress(OSError):  # Or cannot flush a folder.
            _flush(target.parent)
    finally:
        _remove(folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Delete the drafts that killed processes have left."""
    with suppress(OSError):  # Another process may be doing the same.
        for name in filter(_DRAFTS.fullmatch, os.listdir(parent)):
            folder = parent / name
            written = max(item.stat().st_mtime for item in [folder, *folder.iterdir()])
            if time.time() - written > _ABANDONED_AFTER:
                _remove(folder)
