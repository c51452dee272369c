"""Hiding a library's warnings for a while, in a process that may have other threads."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def ignoring_warnings(*, message: str = "", module: str = "") -> Iterator[None]:
    """Takes out only its own filter. `catch_warnings` puts a whole list back, which undoes what other threads did."""
    filters: Any = warnings.filters
    own = ("ignore", re.compile(message), Warning, re.compile(module), 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(own)
