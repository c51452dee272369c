"""The one score by which all models of a log are compared: their error in free simulations."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jaxtyping import Float

from reverie.identification.series import SMALLEST_ERROR, Series, Windows, cut_windows

Forecasts = Float[np.ndarray, "time windows outputs"]
Squares = Float[np.ndarray, "horizons outputs"]

SIMULATION_CONTEXT = 50
_SCORED_ROWS, _FEWEST_WINDOWS, _MOST_WINDOWS = 20_000, 8, 100
_ENOUGH_HELD_OUT_ROWS, _GOOD_SHARE, _GOOD_FAR_SHARE, _NEAR_HORIZONS = 2000, 0.6, 0.33, 3


class Scorer:
    """The root mean squared error, as a geometric mean over the outputs and over horizons of 4, 16, 64... rows.

    Each horizon counts twice as much as the one before. One at which a forecast is worse than the last value seen
    counts as hardly worse, so that a plant which no model can simulate, as it is unstable, is judged by shorter ones.
    """

    def __init__(self, held_out: Sequence[Series], fitted: Sequence[Series], horizon: int) -> None:
        """The fitted rows have a say where few are held out, and at horizons that those are too short for."""
        held_out = held_out or fitted
        self._trust = min(sum(len(each.outputs) for each in held_out) / _ENOUGH_HELD_OUT_ROWS, 1) ** 0.25
        self.windows = [free_simulations(logs, horizon) for logs in (held_out, fitted)]
        if self._trust == 1 and len(self.windows[0].outputs) >= len(self.windows[1].outputs):
            del self.windows[1]
        last_value = self._squares(lambda windows: windows.outputs[_context(windows) - 1])
        self._trivial = np.minimum(last_value, self._squares(lambda windows: 0 * windows.outputs))

    def reach(self, models: Iterable[Callable[[Windows], Forecasts]]) -> int:
        """The longest horizon at which any of these models' forecasts is far better than trivial ones."""
        shares = np.min([np.exp(np.log(self._squares(each) / self._trivial).mean(axis=1) / 2) for each in models], 0)
        # Far ahead, a share that has doubled is that of a lost forecast, where luck would choose the model.
        far_bar = np.clip(2 * shares.min(), _GOOD_FAR_SHARE, _GOOD_SHARE)
        is_good = shares < np.where(np.arange(len(shares)) < _NEAR_HORIZONS, _GOOD_SHARE, far_bar)
        return int(4 ** (1 + np.flatnonzero(is_good).max(initial=0))) * (1 + 3 * bool(is_good[-1]))

    def __call__(self, simulate: Callable[[Windows], Forecasts]) -> float:
        own, bar = np.log(self._squares(simulate)), np.log(self._trivial)
        errors = np.minimum(own, bar + 0.05 * (own - bar)).mean(axis=1)
        return float(np.exp(np.average(errors, weights=2.0 ** np.arange(len(errors))) / 2))

    def _squares(self, simulate: Callable[[Windows], Forecasts]) -> Squares:
        tables = [_mean_squares(windows, simulate(windows)) for windows in self.windows]
        horizons = np.arange(max(map(len, tables)))
        held_out, fitted = (each[np.minimum(horizons, len(each) - 1)] for each in (tables[0], tables[-1]))
        mixed = self._trust * held_out + (1 - self._trust) * fitted
        return np.where(horizons[:, None] < len(tables[0]), mixed, np.maximum(mixed, fitted))


def free_simulations(logs: Sequence[Series], horizon: int) -> Windows:
    """As far as the episodes allow, after a context that is the same for all."""
    lengths = sorted(len(each.outputs) for each in logs)
    context = int(np.clip(lengths[len(lengths) // 2] // 5, 1, SIMULATION_CONTEXT))
    usable = [each for each in logs if len(each.outputs) >= min(3 * context, lengths[-1])]
    horizon = min(lengths[-1], horizon)
    count = int(np.clip(_SCORED_ROWS // horizon, _FEWEST_WINDOWS, _MOST_WINDOWS))
    return cut_windows(usable, np.full(count, context), horizon, 0.5, overhang=0.85)


def _context(windows: Windows) -> int:
    return int(windows.is_seen.sum(axis=0).max())


def _mean_squares(windows: Windows, forecasts: Forecasts) -> Squares:
    """Over the rows up to each horizon."""
    ahead, is_scored = slice(_context(windows), None), windows.is_scored[..., None]
    counts = np.cumsum(is_scored[ahead].sum(axis=1), axis=0)
    horizons = np.minimum(4 ** np.arange(1, 2 + int(np.log(max(len(counts) // 2, 1)) / np.log(4))), len(counts))
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.where(is_scored, np.square(forecasts - windows.outputs), 0)[ahead].sum(axis=1)
        return np.fmin((np.cumsum(squares, axis=0) / counts)[horizons - 1], 1e6) + SMALLEST_ERROR**2
