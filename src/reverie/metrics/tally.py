"""Sums by key, from which curves over a threshold are drawn without keeping every prediction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import digamma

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


def key_of_chance(chances: Values) -> Int[np.ndarray, " values"]:
    """By the odds, so that chances near 0 and near 1 are told apart."""
    with np.errstate(divide="ignore"):
        return key_of_size(chances / np.maximum(1 - chances, 0))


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
