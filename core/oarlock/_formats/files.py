"""What the savers and loaders share."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from oarlock._base.messages import plain

_DRAFTS = re.compile(r"\.oarlock-[0-9a-f]{16}\.partial")
_LOCK = ".oarlock.lock"
_ABANDONED_AFTER = 3600  # Seconds with no write.
_LONGEST_CAUSE = 1000  # Characters.


def open_plain(path: Path) -> BinaryIO:
    """Refuse a pipe or a device, such as an archive may hold, since reading one may never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path.name} is not a plain file")
    return open(path, "rb")


def is_still_at(descriptor: int, path: Path) -> bool:
    """Return whether an open file has been neither replaced nor deleted."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def cannot(verb: str, path: Path, cause: str) -> ValueError:
    """Return the error for a file. The cause may quote any amount of any text from it."""
    shown = plain(cause[:_LONGEST_CAUSE]).replace("\n", r"\n")
    return ValueError(f"cannot {verb} {path}: {shown}{'...' * (len(cause) > _LONGEST_CAUSE)}")


class Draft:
    """A file that is written under a hidden name, so a crash or a full disk harms no other."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self.file = path, file

    def finish(self) -> None:
        """Wait until the disk has it all."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()

    def replace(self, target: Path) -> None:
        """Put the finished file in the place of `target`, at one stroke."""
        os.replace(self._path, target)
        with suppress(OSError):  # Some file systems cannot flush a folder.
            descriptor = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def target_of(path: Path) -> Path:
    """Return the file that writing to `path` is to replace: a link is written through."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a plain file")
    return target


@contextmanager
def drafting(target: Path, parent: Path | None = None) -> Iterator[Draft]:
    """Yield a Draft with the permissions that `target` has, beside it or else in `parent`.

    Missing folders are made. Unless the block puts the Draft in place, it is deleted.
    """
    parent = parent or target.parent
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    folder = parent / f".oarlock-{os.urandom(8).hex()}.partial"
    folder.mkdir()
    try:
        with open(path := folder / "draft", "wb") as file:
            with suppress(OSError):  # There is no target yet, or no such thing as permissions.
                path.chmod(stat.S_IMODE(target.stat().st_mode))
            yield Draft(path, file)
    except OSError as error:
        if error.errno is not None and error.filename is None:  # As for a full disk.
            error.filename = str(target)
        raise
    finally:
        _remove(folder)


@contextmanager
def taking_turns(folder: Path) -> Iterator[bool]:
    """Let one thread of all processes at a time into the block, and yield True.

    Where the folder cannot be locked, yield False. The lock of a killed process is released.
    """
    path = folder / _LOCK
    with ExitStack() as stack:
        try:
            while not is_still_at(stack.enter_context(_locked(path)), path):
                stack.close()  # The saver before deleted it, so it keeps nobody out.
            is_locked = True
        except OSError:
            is_locked = False
        else:
            stack.callback(_unlink, path)
        yield is_locked


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    import fcntl

    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)  # NFS locks for writers alone.
    except PermissionError:  # Another user made it.
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    with open(descriptor, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield descriptor
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it to a forked child.


def _unlink(path: Path) -> None:
    with suppress(OSError):  # It may be another user's, or gone.
        path.unlink()


def remove_files(folder: Path, pattern: str, kept: Path, if_abandoned: bool) -> None:
    """Delete the files whose names fit a regular expression, but for one."""
    for name in filter(re.compile(pattern).fullmatch, os.listdir(folder)):
        if name != kept.name and (not if_abandoned or _is_abandoned(folder / name)):
            _unlink(folder / name)


def _is_abandoned(*paths: Path) -> bool:
    try:
        return all(time.time() - path.stat().st_mtime > _ABANDONED_AFTER for path in paths)
    except FileNotFoundError:
        return False


def _remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Delete the drafts that killed processes have left."""
    with suppress(OSError):  # Another process may be doing the same.
        for name in filter(_DRAFTS.fullmatch, os.listdir(parent)):
            folder = parent / name
            if _is_abandoned(folder, *folder.iterdir()):
                _remove(folder)
