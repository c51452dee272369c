"""How the error of a forecast grows with its horizon, as measured in free simulations and continued past them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

_LEVEL = 0.9
# Errors that grow as a lower power of the horizon have levelled off. Few plants drift faster than the higher one.
_LEAST_POWER, _MOST_POWER = 0.25, 1.5


class Growth(NamedTuple):
    """The spread whose 90% interval covers 90% of the errors, around each horizon of 1, 2, 4... rows."""

    stds: Float[np.ndarray, "horizons dimensions"]

    @staticmethod
    def measure(
        errors: Float[np.ndarray, "ahead windows dimensions"], counts: Bool[np.ndarray, "ahead windows"]
    ) -> "Growth":
        ahead, stds = np.arange(1, len(errors) + 1)[:, None], []
        for horizon in 2 ** np.arange(int(np.log2(max(counts.any(axis=1).sum() / 1.25, 1))) + 1):
            near = np.fmin(np.abs(errors[counts & (1.5 * ahead > horizon) & (ahead <= 1.5 * horizon)]), 1e30)
            stds.append(np.quantile(near, _LEVEL, axis=0) / ndtri(0.5 + _LEVEL / 2))
        return Growth(np.maximum(stds, 1e-30))

    def at(self, horizons: Float[np.ndarray, " ahead"]) -> Float[np.ndarray, "ahead dimensions"]:
        """Past the last horizon that was measured, it goes on as the power law of the last few."""
        logs, places = np.log2(self.stds), np.log2(horizons)
        span = min(len(logs) - 1, 3)
        power = (logs[-1] - logs[-1 - span]) / max(span, 1)
        power = np.where(power < _LEAST_POWER, 0, np.minimum(power, _MOST_POWER))
        within = np.column_stack([np.interp(places, np.arange(len(logs)), column) for column in logs.T])
        return 2 ** (within + np.maximum(places - (len(logs) - 1), 0)[:, None] * power)

    def continued_by(self, fitted: "Growth") -> "Growth":
        """Held-out rows are few, so the rows that were fitted give a floor, and reach further."""
        horizons = 2.0 ** np.arange(max(len(self.stds), len(fitted.stds)))
        own, theirs, shared = self.at(horizons), fitted.at(horizons), len(self.stds)
        # A fit pins down the drift of its own rows, so their growth is a floor too, where they still drift at all.
        followed = theirs * np.maximum(own[shared - 1] / theirs[shared - 1], 1)
        drifts = theirs[-1] > 1.5 * theirs[max(shared - 3, 0)]
        later = np.where(drifts, np.maximum(own, followed), followed)
        return Growth(np.maximum(theirs, np.vstack([own[:shared], later[shared:]])))


def excursion(
    inputs: Float[np.ndarray, "ahead *windows inputs"], known: Float[np.ndarray, "2 inputs"]
) -> Float[np.ndarray, "ahead *windows"]:
    """The furthest that any input has been so far from the middle of its known range, where 1 is that range's end."""
    half = np.where(known[1] > known[0], (known[1] - known[0]) / 2, np.inf)
    return np.maximum.accumulate(np.max(np.abs(inputs - known.mean(axis=0)) / half, axis=-1, initial=1), axis=0)


def growth_after(arrays: Mapping[str, Float[np.ndarray, "..."]], prefix: str, context: int) -> Growth | None:
    """That of the longest context that was measured and is no longer than this one; or else of the shortest."""
    known = sorted(int(name[len(prefix) + 1 :]) for name in arrays if name.rpartition("/")[0] == prefix)
    nearest = max((each for each in known if each <= context), default=known[0] if known else None)
    return None if nearest is None else Growth(arrays[f"{prefix}/{nearest}"])
