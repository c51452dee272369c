"""How much of a recorded quantity a linear map can read from the belief."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.errors import ReverieError

Table = Float[np.ndarray, "rows columns"]

_HELD_OUT_SHARE, _FEWEST_ROWS = 0.25, 20
_PENALTIES = np.logspace(-6, 2, 9)


class Probed(NamedTuple):
    size: int
    r_squared: float | None
    """The mean over the dimensions that vary in the held-out rows. None where none does."""


class Probe(NamedTuple):
    source: str
    quantities: dict[str, Probed]
    fitted_rows: int
    held_out_rows: int


def probe(source: str, features: Sequence[Table], quantities: Mapping[str, Sequence[Table]]) -> Probe:
    """One table for each episode. The last episodes are held out, or the end of a single one."""
    inputs = np.concatenate(features).astype(float)
    held_episodes = max(1, round(_HELD_OUT_SHARE * len(features)))
    split = sum(map(len, features[:-held_episodes])) or round((1 - _HELD_OUT_SHARE) * len(inputs))
    if split < _FEWEST_ROWS or len(inputs) - split < 2:
        raise ReverieError(
            f"{source} gives the probe {split} rows to fit and {len(inputs) - split} to score. "
            f"Give enough data for {_FEWEST_ROWS} and 2."
        )
    tuning = round((1 - _HELD_OUT_SHARE) * split)
    trial, final = _Ridge(inputs[:tuning]), _Ridge(inputs[:split])
    results = {}
    for name, tables in quantities.items():
        targets = np.concatenate(tables).astype(float)
        # The penalty is chosen without the rows that are scored.
        guesses = np.stack([trial.predict(targets[:tuning], inputs[tuning:split], each) for each in _PENALTIES])
        penalties = _PENALTIES[np.mean((guesses - targets[tuning:split]) ** 2, axis=1).argmin(axis=0)]
        truth = targets[split:]
        errors = np.mean((final.predict(targets[:split], inputs[split:], penalties) - truth) ** 2, axis=0)
        varies = np.ptp(truth, axis=0) > 0
        score = float(np.mean(1 - errors[varies] / truth.var(axis=0)[varies])) if varies.any() else None
        results[name] = Probed(targets.shape[1], score)
    return Probe(source, results, split, len(inputs) - split)


class _Ridge:
    """On standardised inputs. One decomposition serves every target and penalty."""

    def __init__(self, inputs: Table) -> None:
        self._centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
        self._scale = np.where(spread > 1e-6 * spread.max(), spread, np.inf)
        self._inputs = (inputs - self._centre) / self._scale
        self._variances, self._axes = np.linalg.eigh(self._inputs.T @ self._inputs / len(inputs))

    def predict(self, targets: Table, inputs: Table, penalty: float | Float[np.ndarray, " columns"]) -> Table:
        mean = targets.mean(axis=0)
        covariances = self._axes.T @ (self._inputs.T @ (targets - mean)) / len(targets)
        weights = self._axes @ (covariances / (self._variances[:, None] + penalty))
        return mean + (inputs - self._centre) / self._scale @ weights
