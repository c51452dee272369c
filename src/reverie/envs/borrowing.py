"""Changing the process for the length of one call to an environment, and putting it back."""

import contextlib
import logging
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_variables_lock = threading.RLock()


def _renew_lock() -> None:
    """The thread that holds it does not survive a fork."""
    global _variables_lock
    _variables_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables. The lock keeps a second thread from saving these values as the originals."""
    with _variables_lock:
        before = {name: os.environ.get(name) for name in values}
        os.environ.update(values)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


@contextlib.contextmanager
def logging_and_warnings_kept() -> Iterator[None]:
    """For importing a package that adds warning filters, or configures a root logger that has no handler."""
    filters: Any = warnings.filters
    before, stand_in = list(filters), logging.StreamHandler()
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)
        # Only blanket filters are removed. One for the package's own warnings stays.
        for entry in list(filters):
            _, message, category, module, _ = entry
            is_general = message is None and module is None and category.__module__ == "builtins"
            if is_general and entry not in before:
                filters.remove(entry)


class _LateImports(NamedTuple):
    """Finds the folder's modules for code in that folder, as when `step` imports one, and for no other code."""

    folder: str

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        callers = (Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
        if path is None and any(caller.is_relative_to(self.folder) for caller in callers):
            return PathFinder.find_spec(name, [self.folder])
        return None


@contextlib.contextmanager
def importable(folder: Path) -> Iterator[None]:
    """Lets a file import the modules beside it. Processes that are started within this inherit the folder too."""
    entry = str(folder)
    if _LateImports(entry) not in sys.meta_path:
        sys.meta_path.append(_LateImports(entry))
    sys.path.append(entry)
    try:
        yield
    finally:
        # By identity, as the caller or the imported file may have added the same folder.
        sys.path[:] = [each for each in sys.path if each is not entry]
