"""The error for a file that may be skipped when there are others."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from reverie.errors import ReverieError

_BUILT_IN = (OSError, EOFError, ValueError, TypeError, LookupError, MemoryError, RuntimeError)


class Unreadable(ReverieError):
    """A file that is cut off, foreign or too large."""


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn whatever libraries raise for a damaged file into one line that names it."""
    try:
        yield
    except (*_BUILT_IN, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise Unreadable(f"{path} is cut off, damaged or out of reach ({reason}). Copy or record it again.") from error
