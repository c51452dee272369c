"""Writing a file so that it is whole or absent, whenever the process dies."""

import contextlib
import errno
import os
import time
from pathlib import Path

from reverie.errors import ReverieError

_PARTIAL = ".reverie-partial"
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)

_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space, or have your quota raised",
    errno.EFBIG: "Raise the limit on a file's size, or choose a file system that takes larger files",
    errno.EACCES: "Check the permissions, and that no other program holds the file",
    errno.EPERM: "Check the permissions, and that no other program holds the file",
    errno.EROFS: "Choose a file system that can be written to",
    errno.EEXIST: "Move away the file that stands where a folder is needed",
    errno.ENOTDIR: "Move away the file that stands where a folder is needed",
    errno.EISDIR: "Move away the folder of that name",
    errno.ENAMETOOLONG: "Choose a shorter name",
    errno.EMFILE: "Raise the limit on open files",
    errno.ENFILE: "Close other programs",
}


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise cannot_write(path, error) from error


def move(source: Path, path: Path) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        _replace(source, path)
    except OSError as error:
        raise cannot_write(path, error) from error


def remove(path: Path) -> None:
    """Windows cannot delete a file that a reader holds. Such a file stays, for a later call to remove."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return
    except OSError as error:
        raise cannot_write(path, error) from error


def remove_partial_files(folder: Path) -> None:
    """Clear away what a killed writer left."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        remove(partial)


def cannot_write(path: Path, error: OSError) -> ReverieError:
    remedy = _REMEDIES.get(error.errno, "Check the disk, or choose another folder")
    return ReverieError(
        f"Cannot write {path}: {error.strerror or error}. {remedy}, then run the command again; "
        "what was saved before is intact."
    )


def _replace(source: Path, path: Path) -> None:
    """Windows cannot replace a file that a reader holds, so the reader gets a moment to finish."""
    for pause in _PAUSES:
        try:
            source.replace(path)
        except PermissionError:
            time.sleep(pause)
        else:
            return
    source.replace(path)
