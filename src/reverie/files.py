"""Reading and writing files safely.

A written file is whole or absent, whenever the process dies. Reading a damaged file gives a one-line error.
"""

import contextlib
import errno
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
# Far below Python's limit on recursion, as whatever is read is later copied, compared and printed.
MOST_DEPTH = 100
_READ_ERRORS = (OSError, EOFError, ValueError, TypeError, LookupError, MemoryError, RuntimeError)


class Unreadable(ReverieError):
    """A file that is cut off, foreign or too large. It may be skipped when there are others."""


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
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        _replace(source, path)


def remove(path: Path) -> None:
    """Windows cannot delete a file that a reader holds. Such a file stays, for a later call to remove."""
    with writing(path), contextlib.suppress(PermissionError):
        path.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear away what a killed writer left."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        remove(partial)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> ReverieError:
    remedy = _REMEDIES.get(error.errno, "Check the disk, or choose another folder")
    return ReverieError(
        f"Cannot write {path}: {error.strerror or error}. {remedy}, then run the command again; "
        "what was saved before is intact."
    )


def _replace(source: Path, path: Path) -> None:
    """Windows cannot replace a file that a reader holds, so the reader gets a moment to finish."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            source.replace(path)
            return
        time.sleep(pause)
    source.replace(path)


def parse_json(text: str | bytes) -> Any:
    """For JSON that anyone may have written. Whatever is wrong with it, the error is a ValueError."""
    too_deep = ValueError(f"it is nested more than {MOST_DEPTH} deep")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MOST_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return document
        level = [value for each in containers for value in (each.values() if isinstance(each, dict) else each)]
    raise too_deep


def json_object_in(path: Path) -> dict[str, Any]:
    """Empty where the file is missing or damaged, or holds another value."""
    try:
        content = parse_json(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn whatever libraries raise for a damaged file into one line that names it."""
    try:
        yield
    except (*_READ_ERRORS, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise Unreadable(f"{path} is cut off, damaged or out of reach ({reason}). Copy or record it again.") from error
