"""Making a forecast's spread honest, from its errors on data that the model never learned from."""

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
_MOST_ERRORS = 4096


class Stretch(NamedTuple):
    """The spread becomes hypot(gain * std, floor). A picture is one dimension."""

    gain: Float[np.ndarray, "horizon dimensions"]
    floor: Float[np.ndarray, "horizon dimensions"]

    @staticmethod
    def fitted(
        errors: Float[np.ndarray, "horizon windows ..."], std: Float[np.ndarray, "horizon windows ..."]
    ) -> "Stretch":
        """For each row ahead and dimension, the candidate with the lowest CRPS."""
        dimensions = errors.shape[2] if errors.ndim == 3 else 1
        errors, std = (each.reshape(len(each), -1, dimensions) for each in (errors, std))
        few = np.random.default_rng(0).permutation(errors.shape[1])[:_MOST_ERRORS]
        errors, std = np.abs(errors[:, few], dtype=float), std[:, few].astype(float)
        usual, candidates, scores = np.median(std, axis=1), [], []
        for share in _CONSTANT_SHARES:
            # A cell without noise has no spread of its own to follow.
            unit = Stretch(np.sqrt(1 - share) * (usual > 0) / (usual + _TINY), np.where(usual > 0, share**0.5, 1))
            shape = np.hypot(unit.gain[:, None] * std, unit.floor[:, None]) + _TINY
            for scale in np.quantile(errors / shape, _COVERAGES, axis=1) / ndtri(0.5 + _LEVEL / 2):
                candidates.append(scale * np.array(unit))
                scores.append(crps(errors, scale[:, None] * shape + _TINY).mean(axis=1))
        best = np.take_along_axis(np.array(candidates), np.argmin(scores, axis=0)[None, None], axis=0)[0]
        # Where nearly all errors are 0, the few others must not look impossible.
        return Stretch(best[0], np.maximum(best[1], 1e-3 * errors.max(axis=1)))

    def applied(self, std: Float[np.ndarray, "horizon windows ..."]) -> Float[np.ndarray, "horizon windows ..."]:
        """Past the furthest row that was fitted, that row's values hold."""
        rows = np.minimum(np.arange(len(std)), len(self.gain) - 1)
        gain, floor = (each[rows].reshape(len(std), *[1] * (std.ndim - 2), -1) for each in self)
        return np.hypot(gain * std, floor).astype(np.float32)

    def to_arrays(self, prefix: str) -> dict[str, Float[np.ndarray, "horizon dimensions"]]:
        return {f"{prefix}/gain": self.gain, f"{prefix}/floor": self.floor}

    @staticmethod
    def among(arrays: Mapping[str, Float[np.ndarray, "..."]], prefix: str) -> "Stretch | None":
        return Stretch(arrays[f"{prefix}/gain"], arrays[f"{prefix}/floor"]) if f"{prefix}/gain" in arrays else None
