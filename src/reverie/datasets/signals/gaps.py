"""How often a signal is sampled, and where it has gaps."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from reverie.datasets.signals.clocks import Times, usual_step
from reverie.datasets.tables.table import Column, Table

Steps = Float[np.ndarray, " steps"]
Gaps = Float[np.ndarray, "gaps 2"]

LONGEST_FILLED = 5.5
"""In a signal's own periods."""
UNEVEN = 0.25
"""A step counts as uneven when it is this share of the period away from it."""
_MOST_UNEVEN_SHARE, _ROWS_TO_CATCH_UP, _FEWEST_JITTERY_ROWS, _SAMPLED = 0.1, 4, 20, 100_000


def period_of(steps: Steps, latest: float = 0.0) -> float:
    """The mean of the usual steps, in as few digits as their noise allows."""
    steps = steps[:: 1 + len(steps) // _SAMPLED]
    if not len(steps := steps[steps > 0]):
        return 0.0
    median = np.quantile(steps, 0.5, method="lower")
    usual = steps[np.abs(steps - median) <= UNEVEN * median]
    return round_within(usual.mean(), min(max(2 * np.spacing(latest), usual.std() / len(usual) ** 0.5), 0.01 * median))


def round_within(value: float, noise: float) -> float:
    shortest = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(each for each in shortest if abs(each - value) <= max(noise, 1e-12 * value))


def is_regular(steps: Steps) -> bool:
    """Whether samples come at one period, though some may be missing."""
    if not (period := period_of(steps)):
        return False
    periods = steps[:: 1 + len(steps) // _SAMPLED] / period
    is_odd = (np.abs(periods - np.maximum(np.rint(periods), 1)) > UNEVEN) & (periods < LONGEST_FILLED)
    return bool(is_odd.mean() <= _MOST_UNEVEN_SHARE and np.mean(periods > 1.5) < 0.5)


def period_behind(steps: Steps, period: float) -> float | None:
    """Of rows that are evenly spaced, though their stamps repeat or jitter around a straight line."""
    if np.mean(steps == 0) > _MOST_UNEVEN_SHARE:
        rows_per_tick = np.diff(np.flatnonzero(steps > 0))
        usual = rows_per_tick.mean() if len(rows_per_tick) else len(steps)
        is_steady = np.sum(np.abs(rows_per_tick - usual) > max(1, UNEVEN * usual)) <= 0.1 * len(rows_per_tick)
        return round_within(period / usual, period / usual / len(steps)) if is_steady else None
    steps = steps[steps < LONGEST_FILLED * period]
    if len(steps) < _FEWEST_JITTERY_ROWS or np.mean(np.abs(steps - period) > 0.2 * period) <= _MOST_UNEVEN_SHARE:
        return None
    mean = float(steps.mean())
    return round_within(mean, mean / len(steps)) if np.ptp(np.cumsum(steps - mean)) < 1.2 * mean else None


def periods_in(steps: Steps, period: float) -> Int[np.ndarray, " steps"]:
    """How many periods each step spans. A late stamp that the next ones make up for is no missing sample."""
    early = np.pad(np.minimum(steps / period - 1, 0), (0, _ROWS_TO_CATCH_UP))
    made_up = sum(early[ahead : ahead + len(steps)] for ahead in range(1, _ROWS_TO_CATCH_UP + 1))
    return np.maximum(np.rint(steps / period + made_up), 1).astype(int)


def gaps_in(times: Times, longest: float, held_for: float = 0.0) -> Gaps:
    """The stretches that a signal does not cover: before it, after it, and between samples that lie too far apart."""
    if not len(times):
        return np.array([[-np.inf, np.inf]])
    is_long = np.diff(times) > longest
    starts = [-np.inf, *(times[:-1][is_long] + held_for), times[-1] + (longest if held_for else 0)]
    return np.column_stack([starts, [times[0], *times[1:][is_long], np.inf]])


def between(gaps: Gaps) -> Iterator[tuple[float, float]]:
    """The stretches that lie in none of the gaps."""
    starts, ends = gaps[np.argsort(gaps[:, 0])].T
    ends = np.maximum.accumulate(ends)
    is_open = starts[1:] >= ends[:-1]
    return zip(ends[:-1][is_open].tolist(), starts[1:][is_open].tolist(), strict=True)


def covered_share(table: Table, column: Column) -> float:
    """Of the rows, those that a column with blanks gives a value for. A few scattered marks are no signal."""
    times = table.clock.times if table.clock else np.arange(len(table.lines), dtype=float)
    own, filled = times[column.is_filled], column.is_filled.mean()
    has_own_rate = len(own) > 2 and (is_regular(np.abs(np.diff(own))) or len(own) >= 10)
    if filled > 0.5 or not has_own_rate:
        return float(filled)
    is_short = np.abs(np.diff(own)) <= LONGEST_FILLED * usual_step(own)
    return float(np.diff(np.flatnonzero(column.is_filled))[is_short].sum() + 1) / len(times)
