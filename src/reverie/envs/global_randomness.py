"""Giving each environment its own `np.random` and `random`."""

import os
import random
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_TURNS_WATCHED = 250


class _Diversion:
    """While any thread is diverted, a module's functions draw from the calling thread's generator, if it has one."""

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


_NUMPY, _PYTHON = _Diversion(np.random, np.random.RandomState), _Diversion(random, random.Random)


class GlobalRandomness:
    """Many environments draw from the global generators, and ignore the seed that `reset` gets.

    With streams of their own they repeat for a seed, and do not depend on which others share their process.
    The main thread swaps the generators' states, which also reaches `from random import gauss`. Any other thread
    must leave those states to the main one, so it diverts the modules' functions. Swapping the state of `random`
    takes longer than a quick step, so it is diverted too for an environment that has long left it alone.
    """

    def __init__(self) -> None:
        self._turns_left: float = _TURNS_WATCHED
        self._outer_numpy: Any = None
        self._outer_python: Any = None
        self._diverted_numpy: np.random.RandomState | None = None
        self._diverted_python: random.Random | None = None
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
        if is_main and self._turns_left:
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
            if self._diverted_python:
                self._python = self._diverted_python.getstate()
        else:
            before, self._python = self._python, random.getstate()
            self._turns_left = self._turns_left - 1 if self._python == before else float("inf")
            random.setstate(self._outer_python)
        self._outer_numpy = self._outer_python = self._diverted_numpy = self._diverted_python = None

    def _numpy_generator(self) -> np.random.RandomState:
        if self._diverted_numpy is None:
            self._diverted_numpy = np.random.RandomState(self._numpy)
        return self._diverted_numpy

    def _python_generator(self) -> random.Random:
        if self._diverted_python is None:
            self._diverted_python = random.Random(0)
            self._diverted_python.setstate(self._python)
        return self._diverted_python
