"""Giving each environment its own `np.random` and `random`."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class GlobalRandomness:
    """Many environments draw from the global generators, and ignore the seed that `reset` gets.

    With streams of their own they repeat for a seed, and do not depend on which others share their process.
    """

    def __init__(self) -> None:
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            yield
        finally:
            self._python = random.getstate()
            set_bit_generator(numpy)
            random.setstate(python)
