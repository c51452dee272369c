"""Letting a file that was named by its path import the modules beside it, with no lasting change to `sys.path`."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple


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
    """Processes that are started within this inherit the folder too."""
    entry = str(folder)
    if _LateImports(entry) not in sys.meta_path:
        sys.meta_path.append(_LateImports(entry))
    sys.path.append(entry)
    try:
        yield
    finally:
        # The caller may have the same folder, and so may the file have added it.
        for index in reversed(range(len(sys.path))):
            if sys.path[index] is entry:
                del sys.path[index]
                break
