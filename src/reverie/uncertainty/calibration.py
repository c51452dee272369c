"""Calibrating a forecast's spread with its errors on data that the model never learned from."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from reverie.metrics.regression import crps

# How much of the variance is the same for all forecasts, in place of following the model's own.
_CONSTANT_SHARES = (0.0, 0.03, 0.1, 0.3, 0.6, 1.0)
# The 90% interval must cover about so much. Within that, the sharpest spread wins.
_LEVEL, _COVERAGES = 0.9, (0.88, 0.9, 0.92)
_TINY = 1e-30
_STORED_NAMES = ("gain", "floor", "trust")
_MOST_ERRORS = 4096
# Errors are autocorrelated, so the log of a spread that is measured on n rows has a variance of about this over n.
_ROWS_PER_VARIANCE = 100
# For coverage, so many rows count as one independent sample. Chance explains two standard errors, here squared.
_ROWS_PER_SAMPLE, _CHANCE_SHORTFALL = 25, 4


class Stretch(NamedTuple):
    """The spread moves `trust` of the way, by its log, to hypot(gain * std, floor). A picture is one dimension."""

    gain: Float[np.ndarray, "horizon dimensions"]
    floor: Float[np.ndarray, "horizon dimensions"]
    trust: Float[np.ndarray, "horizon dimensions"]

    @staticmethod
    def fit(
        errors: Float[np.ndarray, "horizon windows ..."], std: Float[np.ndarray, "horizon windows ..."], rows: int
    ) -> "Stretch":
        """For each row ahead and dimension, the candidate with the lowest CRPS. The windows come from so many rows.

        A change is trusted by how far it exceeds what chance could explain.
        """
        dimensions = errors.shape[2] if errors.ndim == 3 else 1
        errors, std = (each.reshape(len(each), -1, dimensions) for each in (errors, std))
        few = np.random.default_rng(0).permutation(errors.shape[1])[:_MOST_ERRORS]
        errors, std = np.abs(errors[:, few], dtype=float), std[:, few].astype(float)
        usual, candidates, scores = np.median(std, axis=1), [], []
        for share in _CONSTANT_SHARES:
            # A cell without noise has no spread of its own to follow.
            unit = np.array([np.sqrt(1 - share) * (usual > 0) / (usual + _TINY), np.where(usual > 0, share**0.5, 1)])
            shape = np.hypot(unit[0][:, None] * std, unit[1][:, None]) + _TINY
            for scale in np.quantile(errors / shape, _COVERAGES, axis=1) / ndtri(0.5 + _LEVEL / 2):
                candidates.append(scale * unit)
                scores.append(crps(errors, scale[:, None] * shape + _TINY).mean(axis=1))
        gain, floor = np.take_along_axis(np.array(candidates), np.argmin(scores, axis=0)[None, None], axis=0)[0]
        # Where nearly all errors are 0, the few others must not look impossible.
        floor = np.maximum(floor, 1e-3 * errors.max(axis=1))
        changes = np.log((np.hypot(gain[:, None] * std, floor[:, None]) + _TINY) / (std + _TINY))
        evidence = rows * np.mean(changes**2, axis=1)
        # Where errors are nearly all of one size, a spread that is only a little short can miss most of them.
        covered = np.mean(errors <= ndtri(0.5 + _LEVEL / 2) * std, axis=1)
        shortfall = np.maximum(_LEVEL - covered, 0) ** 2 / (_LEVEL * (1 - _LEVEL)) * rows / _ROWS_PER_SAMPLE
        by_chance = _CHANCE_SHORTFALL / (shortfall + _TINY)
        trust = np.maximum(evidence / (evidence + _ROWS_PER_VARIANCE), 1 - by_chance**2)
        return Stretch(gain, floor, trust)

    def apply(self, std: Float[np.ndarray, "horizon windows ..."]) -> Float[np.ndarray, "horizon windows ..."]:
        """Past the furthest row that was fitted, that row's values hold."""
        rows = np.minimum(np.arange(len(std)), len(self.gain) - 1)
        gain, floor, trust = (each[rows].reshape(len(std), *[1] * (std.ndim - 2), -1) for each in self)
        fitted = np.hypot(gain * std, floor)
        return np.where(std > 0, std ** (1 - trust) * fitted**trust, fitted).astype(np.float32)

    def to_arrays(self, prefix: str) -> dict[str, Float[np.ndarray, "horizon dimensions"]]:
        return {f"{prefix}/{name}": values for name, values in zip(_STORED_NAMES, self, strict=True)}


def stretch_std(
    arrays: Mapping[str, Float[np.ndarray, "..."]], prefix: str, std: Float[np.ndarray, "horizon windows ..."]
) -> Float[np.ndarray, "horizon windows ..."]:
    """After each stretch that is stored under the prefix and a number from 0, in turn."""
    for stage in itertools.takewhile(lambda stage: f"{prefix}/{stage}/gain" in arrays, itertools.count()):
        std = Stretch(*(arrays[f"{prefix}/{stage}/{name}"] for name in _STORED_NAMES)).apply(std)
    return std
