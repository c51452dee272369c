"""Giving each environment its own `np.random` and `random`."""

import random
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_TURNS_WATCHED = 250


class GlobalRandomness:
    """Many environments draw from the global generators, and ignore the seed that `reset` gets.

    With streams of their own they repeat for a seed, and do not depend on which others share their process.
    Swapping `random` takes longer than a quick step, so that ends for an environment that has long left it alone.
    """

    def __init__(self) -> None:
        self._turns_left: float = _TURNS_WATCHED
        self._outer: tuple[Any, Any] = (None, None)
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._outer = get_bit_generator(), random.getstate() if self._turns_left else None
        set_bit_generator(self._numpy)
        if self._turns_left:
            random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        set_bit_generator(self._outer[0])
        if self._turns_left:
            before, self._python = self._python, random.getstate()
            self._turns_left = self._turns_left - 1 if self._python == before else float("inf")
            random.setstate(self._outer[1])
