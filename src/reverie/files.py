"""Writing a file so that it is whole or absent, whenever the process dies."""

import os
from pathlib import Path

from reverie.errors import ReverieError

_PARTIAL = ".reverie-partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise cannot_write(path, error) from error


def move(source: Path, path: Path) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        source.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error


def remove_partial_files(folder: Path) -> None:
    """Clear away what a killed writer left."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        partial.unlink(missing_ok=True)


def cannot_write(path: Path, error: OSError) -> ReverieError:
    return ReverieError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or check the folder's "
        "permissions, then run the same command again; what was saved before is intact."
    )
