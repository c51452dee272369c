"""A table's timeline: how often a signal is sampled, where it has gaps, and where time goes back."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from reverie.datasets.options import with_flag
from reverie.datasets.scan import Scan
from reverie.datasets.signals.clocks import Times, usual_step
from reverie.datasets.tables.table import Column, Table
from reverie.errors import ReverieError
from reverie.names import some

Steps = Float[np.ndarray, " steps"]
Gaps = Float[np.ndarray, "gaps 2"]

LONGEST_FILLED = 5.5
"""In a signal's own periods."""
UNEVEN = 0.25
"""A step counts as uneven when it is this share of the period away from it."""
_MOST_UNEVEN_SHARE, _ROWS_TO_CATCH_UP, _FEWEST_JITTERY_ROWS, _SAMPLED = 0.1, 4, 20, 100_000
Starts = Int[np.ndarray, " starts"]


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


def in_order(table: Table, scan: Scan) -> Table:
    """With a time in every row, and the oldest row first."""
    if table.clock is None:
        return table
    rows = np.flatnonzero(np.isfinite(table.clock.times))
    if len(rows) < len(table.lines):
        blank = table.lines[~np.isfinite(table.clock.times)]
        scan.notes.warn(f"{table} has no time in row {some(blank)}, so that is taken as a missing sample.")
        table = table.with_rows(rows)
    assert table.clock
    times = table.clock.times
    steps = np.diff(times)
    if 3 * np.sum(steps == 0) > len(steps) and not scan.reading.episode:
        for column in (each for each in table.columns if each.kind == "text" and each.is_complete):
            if np.mean(np.diff(column.values)[steps == 0] != 0) > 0.9:
                raise ReverieError(
                    f"{table} has a row for each {column.name!r} at each time. Give each signal a column of its own; "
                    f"or, for several systems, sort by {column.name!r} and name it with {with_flag('episode')}."
                )
    if len(steps) > 1 and np.sum(steps < 0) > 4 * np.sum(steps > 0):
        scan.notes.remark("The newest row comes first, so the table is read from the bottom.")
        return in_order(table.with_rows(slice(None, None, -1)), scan)
    if np.any(steps < 0) and not scan.reading.episode and not _are_restarts(times, np.flatnonzero(steps < 0) + 1):
        order = np.argsort(times, kind="stable")
        if np.all(np.diff(times[order]) > 0) and is_regular(np.diff(times[order])):
            scan.notes.warn(f"{table}: time goes back at row {some(table.lines[1:][steps < 0])}, so it was sorted.")
            return table.with_rows(order)
    return table


def restarts(table: Table, spans: list[slice], scan: Scan) -> Starts:
    """Rows at which time goes back within an episode."""
    if table.clock is None:
        return np.zeros(0, int)
    times = table.clock.times
    rows = np.setdiff1d(np.flatnonzero(np.diff(times) < 0) + 1, [span.start for span in spans])
    if not len(rows):
        return rows
    if not _are_restarts(times, rows):
        raise ReverieError(
            f"{table}: time goes back at row {some(table.lines[rows])}. Put the rows in order; or, if episodes start "
            f"there, give {with_flag('episode')} or {with_flag('episode_length')}."
        )
    scan.notes.warn(f"{table}: time starts again at row {some(table.lines[rows])}, so a new episode starts there.")
    return rows


def long_gaps(table: Table, scan: Scan) -> Starts:
    """The rows that follow a gap too long to fill."""
    if table.clock is None:
        return np.zeros(0, int)
    rows = np.flatnonzero(np.diff(table.clock.times) > 2 * LONGEST_FILLED * usual_step(table.clock.times)) + 1
    if len(rows):
        scan.notes.warn(f"{table} has a long gap before row {some(table.lines[rows])}, so a new episode starts there.")
    return rows


def _are_restarts(times: Times, rows: Starts) -> bool:
    """Time goes back to where it began, or now and then by more than a stray row would."""
    step = usual_step(times)
    is_far = (times[rows - 1] - times[rows] > LONGEST_FILLED * step) & (4 * len(rows) < len(times))
    return bool(np.all(is_far | (np.abs(times[rows] - times[0]) < 0.01 * step)))
