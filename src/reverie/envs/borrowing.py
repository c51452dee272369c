"""Changing the process for the length of one call to an environment, and putting it back.

That covers environment variables, logging, the import path, and the global generators of `np.random` and `random`.
"""

import contextlib
import logging
import os
import random
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_variables_lock = threading.RLock()
_CALLS_WATCHED = 250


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


class _Redirection:
    """While any thread is redirected, a module's functions draw from the calling thread's generator, if it has one."""

    def __init__(self, module: ModuleType, kind: type) -> None:
        self._namespace = vars(module)
        self._stand_ins = {name: self._stand_in(name) for name in module.__all__ if hasattr(kind, name)}
        self._originals: dict[str, Any] = {}
        self._generators: dict[int, Callable[[], Any]] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def begin(self, generator: Callable[[], Any]) -> None:
        with self._lock:
            if not self._generators:
                self._originals = {name: self._namespace[name] for name in self._stand_ins}
                self._namespace.update(self._stand_ins)
            self._generators[threading.get_ident()] = generator

    def end(self) -> None:
        with self._lock:
            self._generators.pop(threading.get_ident(), None)
            if not self._generators:
                self._namespace.update(self._originals)

    def _stand_in(self, name: str) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            generator = self._generators.get(threading.get_ident())
            function = getattr(generator(), name) if generator else self._originals[name]
            return function(*args, **kwargs)

        return draw

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()


_NUMPY, _PYTHON = _Redirection(np.random, np.random.RandomState), _Redirection(random, random.Random)


class GlobalRandomness:
    """Many environments draw from the global generators, and ignore the seed that `reset` gets.

    With streams of their own they repeat for a seed, and do not depend on which others share their process.
    The main thread swaps the generators' states, which also reaches `from random import gauss`. Any other thread
    must leave those states to the main one, so it redirects the modules' functions. Swapping the state of `random`
    takes longer than a quick step, so it is redirected too for an environment that has long left it alone.
    """

    def __init__(self) -> None:
        self._calls_left: float = _CALLS_WATCHED
        self._outer_numpy: Any = None
        self._outer_python: Any = None
        self._own_numpy: np.random.RandomState | None = None
        self._own_python: random.Random | None = None
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main:
            self._outer_numpy = get_bit_generator()
            set_bit_generator(self._numpy)
        else:
            _NUMPY.begin(self._numpy_generator)
        if is_main and self._calls_left:
            self._outer_python = random.getstate()
            random.setstate(self._python)
        else:
            _PYTHON.begin(self._python_generator)

    def __exit__(self, *_: object) -> None:
        if self._outer_numpy is None:
            _NUMPY.end()
        else:
            set_bit_generator(self._outer_numpy)
        if self._outer_python is None:
            _PYTHON.end()
            if self._own_python:
                self._python = self._own_python.getstate()
        else:
            before, self._python = self._python, random.getstate()
            self._calls_left = self._calls_left - 1 if self._python == before else float("inf")
            random.setstate(self._outer_python)
        self._outer_numpy = self._outer_python = self._own_numpy = self._own_python = None

    def _numpy_generator(self) -> np.random.RandomState:
        if self._own_numpy is None:
            self._own_numpy = np.random.RandomState(self._numpy)
        return self._own_numpy

    def _python_generator(self) -> random.Random:
        if self._own_python is None:
            self._own_python = random.Random(0)
            self._own_python.setstate(self._python)
        return self._own_python
