"""What all streaming metrics share: adding up, and checking what users give them."""

import copy
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from reverie.arrays import as_floats
from reverie.errors import ReverieError
from reverie.metrics.tally import Tally


class Streaming:
    """A sum never changes its parts. With no arguments a metric is empty, and `sum` works too."""

    def __init__(self) -> None:
        self.count = 0
        self._tallies: dict[str, Tally] = {}

    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            return NotImplemented
        if not (self.count and other.count):
            return self if self.count else other
        total = copy.copy(self)
        total.count = self.count + other.count
        total._tallies = {name: tally.merge(other._tallies[name]) for name, tally in self._tallies.items()}
        return total

    def __radd__(self, other: int) -> Self:
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.count:,} predictions>"

    def _tally(self, name: str) -> Tally:
        if not self.count:
            raise ReverieError("These metrics hold no predictions. Add a batch first.")
        return self._tallies[name]


def kept_by(mask: Any, shape: tuple[int, ...]) -> Bool[np.ndarray, "..."]:
    kept = np.ones(shape, bool) if mask is None else as_floats("mask", mask)
    if kept.shape != shape or not np.isin(kept, (0, 1)).all():
        raise ReverieError(f"mask must hold True or False for each prediction. Give one of shape {shape}.")
    return kept.astype(bool)
