"""Hiding a library's warnings for a while, in a process that may have other threads."""

import contextlib
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class _MessageOfThisThread:
    """Stands in a warning filter for the pattern of its message."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return self.thread == threading.get_ident() and bool(re.match(self.pattern, message))


@contextlib.contextmanager
def ignoring_warnings(*, message: str = "", module: str = "") -> Iterator[None]:
    """`warnings.catch_warnings` would silence every thread, and for good if two of them overlap."""
    pattern = _MessageOfThisThread(message)
    filters: Any = warnings.filters
    own = ("ignore", pattern, Warning, re.compile(module), 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        # Another thread may have copied the list meanwhile.
        pattern.thread = None
        with contextlib.suppress(ValueError):
            filters.remove(own)
