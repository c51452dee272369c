"""What all streaming metrics share: sums by key, from which curves are drawn without keeping every prediction."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import digamma

from reverie.arrays import as_floats
from reverie.errors import ReverieError

Values = Float[np.ndarray, " values"]

# Values whose logarithms differ by less than about one part in so many count as tied.
_RESOLUTION = 4096
_LARGEST_LOG = 120


class Tally(NamedTuple):
    keys: Int[np.ndarray, " keys"]
    """Distinct, and rising."""
    sums: Float[np.ndarray, "columns keys"]
    """The count, and then the sum of each column."""

    @staticmethod
    def of(keys: Int[np.ndarray, " values"], *columns: Values) -> "Tally":
        return _sum_by_key(keys, np.array([np.ones(len(keys)), *columns]))

    def merge(self, other: "Tally") -> "Tally":
        return _sum_by_key(np.concatenate([self.keys, other.keys]), np.hstack([self.sums, other.sums]))


KEYS_PER_SCALE = 2 * _LARGEST_LOG * _RESOLUTION + 1


def key_of_size(sizes: Values) -> Int[np.ndarray, " values"]:
    """Rises with a value from 0 to infinity, and lies in [0, KEYS_PER_SCALE)."""
    with np.errstate(divide="ignore"):
        logs = np.clip(np.log(sizes), -_LARGEST_LOG, _LARGEST_LOG)
    return np.round((logs + _LARGEST_LOG) * _RESOLUTION).astype(np.int64)


def key_of_probability(probs: Values) -> Int[np.ndarray, " values"]:
    """By the odds, so that probabilities near 0 and near 1 are told apart."""
    with np.errstate(divide="ignore"):
        return key_of_size(probs / np.maximum(1 - probs, 0))


def risk_curve(counts: Values, losses: Values) -> tuple[Values, Values]:
    """The share of predictions that are kept and their mean loss, for groups that come surest first."""
    kept = np.cumsum(counts)
    return kept / kept[-1], np.cumsum(losses) / kept


def area_under_risk(counts: Values, losses: Values) -> float:
    """The mean over i of the mean loss of the surest i predictions, expected over all orders of those that tie."""
    before, lost = np.cumsum(counts) - counts, np.cumsum(losses) - losses
    harmonic = digamma(before + counts + 1) - digamma(before + 1)
    return float(np.sum(losses + (lost - before * losses / counts) * harmonic) / counts.sum())


def _sum_by_key(keys: Int[np.ndarray, " values"], sums: Float[np.ndarray, "columns values"]) -> Tally:
    distinct, places = np.unique(keys, return_inverse=True)
    return Tally(distinct, np.array([np.bincount(places, column, len(distinct)) for column in sums], float))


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
