"""Scores of predictions that are Gaussians: a mean and a standard deviation."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from reverie.arrays import as_floats, check_finite
from reverie.errors import ReverieError
from reverie.metrics.base import Streaming, Tally, Values, area_under_risk, kept_by, key_of_size, risk_curve
from reverie.settings.options import checked_number


def crps(errors: Float[np.ndarray, "*shape"], std: Float[np.ndarray, "..."]) -> Float[np.ndarray, "*shape"]:
    """The continuous ranked probability score of a Gaussian (Gneiting and Raftery, 2007, section 4.2)."""
    z = errors / std
    return errors * (2 * ndtr(z) - 1) + std * (math.sqrt(2 / math.pi) * np.exp(-0.5 * z**2) - 1 / math.sqrt(math.pi))


class RegressionMetrics(Streaming):
    """`mean` and `targets` have one shape, and every number counts alike. `std` is broadcast to it."""

    def __init__(self, mean: Any = None, std: Any = None, targets: Any = None, *, mask: Any = None) -> None:
        super().__init__()
        if mean is None and std is None and targets is None:
            return
        errors, spread = _checked(mean, std, targets, mask)
        self.count, z = len(errors), np.abs(errors) / spread
        likelihood = -0.5 * z**2 - np.log(spread) - 0.5 * math.log(2 * math.pi)
        self._tallies = {
            "spread": Tally.of(key_of_size(spread), errors**2, likelihood, crps(errors, spread)),
            "z": Tally.of(key_of_size(z), z),
        }

    def rmse(self) -> float:
        return math.sqrt(self._tally("spread").sums[1].sum() / self.count)

    def log_likelihood(self) -> float:
        """The mean natural log of the density at the truth."""
        return float(self._tally("spread").sums[2].sum() / self.count)

    def crps(self) -> float:
        """In the data's units. It is lower for spreads that are both calibrated and sharp."""
        return float(self._tally("spread").sums[3].sum() / self.count)

    def interval_coverage(self, level: float = 0.9) -> float:
        """The share of the truths within the central interval that should hold this share."""
        level = checked_number("level", level, whole=False, above=0, below=1)
        counts, sums = self._tally("z").sums
        return float(counts[sums <= counts * ndtri(0.5 + level / 2)].sum() / self.count)

    def calibration_curve(self, bins: int = 20) -> tuple[Values, Values]:
        """Evenly spaced levels, and the coverage of each."""
        bins = checked_number("bins", bins, whole=True, least=1, most=1000)
        levels = (np.arange(bins) + 0.5) / bins
        return levels, np.array([self.interval_coverage(level) for level in levels])

    def calibration_error(self, bins: int = 20) -> float:
        """The mean gap between a level and its coverage."""
        return float(np.mean(np.abs(np.subtract(*self.calibration_curve(bins)))))

    def risk_coverage(self) -> tuple[Values, Values]:
        """The share that is answered, narrowest first, and the mean squared error among those."""
        return risk_curve(*self._tally("spread").sums[:2])

    def risk_coverage_area(self) -> float:
        return area_under_risk(*self._tally("spread").sums[:2])


def _checked(mean: Any, std: Any, targets: Any, mask: Any) -> tuple[Values, Values]:
    """The errors and spreads that count."""
    mean, std, targets = as_floats("mean", mean), as_floats("std", std), as_floats("targets", targets)
    if mean.shape != targets.shape:
        raise ReverieError(f"mean has shape {mean.shape}, and targets {targets.shape}. Give them the same.")
    try:
        std = np.broadcast_to(std, mean.shape)
    except ValueError:
        raise ReverieError(f"std has shape {std.shape}. Give one number, or the mean's shape, {mean.shape}.") from None
    kept = kept_by(mask, mean.shape)
    for name, values in (("mean", mean), ("std", std), ("targets", targets)):
        check_finite(name, values[kept])
    if np.any(std[kept] <= 0):
        raise ReverieError("A standard deviation is 0 or less. Give positive ones.")
    return targets[kept] - mean[kept], std[kept]
