"""Bringing a table's signals to one rate: short gaps are filled, and long ones end an episode."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from reverie.datasets.containers.arrays import Array
from reverie.datasets.options import with_flag
from reverie.datasets.scan import Scan
from reverie.datasets.signals import gaps
from reverie.datasets.signals.clocks import Times
from reverie.datasets.signals.gaps import LONGEST_FILLED, UNEVEN
from reverie.datasets.signals.roles import Roles
from reverie.datasets.tables.table import Column, Table
from reverie.errors import ReverieError
from reverie.names import some

MOST_RESAMPLED_ROWS, MOST_RESAMPLED_CELLS = 20_000_000, 2**28
_MOSTLY_FILLED, _MOST_SPREAD, _FEWEST_SAMPLES, _MOST_LEVELS, _MOST_WARNINGS = 0.6, 4, 10, 8, 12
_RULE = "A short gap between samples is filled. The rows of any other are left out."


class Piece(NamedTuple):
    """Evenly spaced rows with no blanks."""

    values: dict[Column, Array]
    rewards: Float[np.ndarray, " rows"] | None
    """The last is all that was earned from the last row on."""
    lines: Int[np.ndarray, " rows"]
    ends_span: bool


class Sampler:
    """The observation with the most samples sets the rate, unless the user does."""

    def __init__(self, table: Table, roles: Roles, spans: list[slice], scan: Scan) -> None:
        self._table, self._roles, self._scan, count = table, roles, scan, len(table.lines)
        self._times = table.clock.times if table.clock else np.arange(count, dtype=float)
        self._are_seconds = bool(table.clock and table.clock.are_seconds)
        self._starts = np.array([span.start for span in spans], int)
        self._held = {*roles.actions.values(), *roles.disturbances.values()}
        self._held |= {column for column in roles.observations.values() if column.kind == "observed text"}
        self._rewards = None if roles.reward is None else np.nan_to_num(roles.reward.values)
        starts_step = np.zeros(count, bool)
        for span in spans:
            starts_step[span.start : span.stop - 1] = True
        # No step uses the action in an episode's last row.
        needed = {each: starts_step if each in roles.actions.values() else True for each in roles.signals}
        self._blanks = {each: ~each.is_filled & needed[each] for each in roles.signals if not each.is_complete}
        self._blanks = {column: blank for column, blank in self._blanks.items() if blank.any()}
        counts = {column: blank.sum() for column, blank in self._blanks.items()}
        lead = min(roles.observations.values(), key=lambda each: counts.get(each, 0))
        self._leads_all = lead not in self._blanks or lead.is_filled.mean() > _MOSTLY_FILLED
        self._is_lead = np.ones(count, bool) if self._leads_all else lead.is_filled
        self._period, self._target = self._rate()
        self._slack = 1e-6 * self._period + 2 * np.spacing(np.abs(self._times).max(initial=0))
        self._longest = max(LONGEST_FILLED * self._period, 2 * (self._target or 0))
        self._own_periods = {each: gaps.period_of(self._steps(each.is_filled)) for each in self._blanks}
        self._filled, self._splits, self._lost = list[int](), list[int](), 0
        self._switches: dict[Column, bool] = {}

    @property
    def seconds_per_row(self) -> float | None:
        return (self._target or self._period) if self._are_seconds else None

    def pieces(self, span: slice) -> Iterator[Piece]:
        times, lines = self._times[span], self._table.lines[span]
        is_whole = not self._target and not any(blank[span].any() for blank in self._blanks.values())
        if len(times) < 2 or (is_whole and np.all(np.diff(times) < 1.5 * self._period)):
            if is_whole:
                values = {column: column.values[span] for column in self._roles.signals}
                yield Piece(values, None if self._rewards is None else self._rewards[span], lines, ends_span=True)
            return
        found = [gaps.gaps_in(times[self._is_lead[span]], self._longest)]
        found += [self._gaps_of(column, times[column.is_filled[span]]) for column in self._blanks]
        kept = 0
        for start, end in gaps.between(np.concatenate(found)):
            grid, before = self._grid(times, self._is_lead[span], start, end)
            if len(grid) > 1:
                if kept:
                    self._splits.append(lines[before[0]])
                kept += int(np.searchsorted(times, end, "right") - np.searchsorted(times, start))
                yield self._piece(span, grid, before, ends_span=bool(times[-1] - end <= self._longest))
        self._lost += len(times) - kept

    def report(self) -> None:
        table, notes = self._table, self._scan.notes
        if len(self._blanks) > _MOST_WARNINGS:
            notes.warn(f"{table} has blanks in the columns {some(each.name for each in self._blanks)}. " + _RULE)
        for column, blank in self._blanks.items() if len(self._blanks) <= _MOST_WARNINGS else ():
            if self._own_periods[column] < 1.5 * self._period and column.is_filled.mean() > _MOSTLY_FILLED:
                notes.warn(f"{table}: the column {column.name!r} is blank in row {some(table.lines[blank])}. " + _RULE)
            else:
                treated = "held" if column in self._held else "interpolated"
                notes.remark(f"{column.name!r} is sampled at its own times, and is {treated} between them.")
        if self._filled:
            notes.warn(f"{table} has uneven timestamps, with a short gap before row {some(self._filled)}. " + _RULE)
        if self._splits:
            notes.warn(f"{table} has a long gap before row {some(self._splits)}, so a new episode starts there.")
        if 10 * self._lost > len(table.lines):
            notes.warn(
                f"{table}: {self._lost:,} of {len(table.lines):,} rows are left out, as a signal has no value there."
            )
        elif self._lost:
            notes.drop(f"{self._lost:,} of the rows of {table.path.name}, at which some signal has no value")

    def _steps(self, rows: Array) -> gaps.Steps:
        """Between these rows, within episodes."""
        firsts = np.searchsorted(np.flatnonzero(rows), self._starts)
        return np.delete(np.diff(self._times[rows]), firsts[(firsts > 0) & (firsts < rows.sum())] - 1)

    def _rate(self) -> tuple[float, float | None]:
        """The period of the samples, and that to resample them to. The times are put right on the way."""
        reading, table, steps = self._scan.reading, self._table, self._steps(self._is_lead)
        period = gaps.period_of(steps, np.abs(self._times).max(initial=0))
        is_regular = not len(steps) or gaps.is_regular(steps)
        if self._leads_all and period and (hidden := gaps.period_behind(steps, period)):
            self._scan.notes.remark("The clock is too coarse or too jittery for its rows, which are evenly spaced.")
            every = np.diff(self._times, prepend=self._times[0])
            longest = 1.5 * period if np.mean(steps == 0) > 0.1 else LONGEST_FILLED * period
            self._times, period, is_regular = np.cumsum(np.where(every > longest, every, hidden)), hidden, True
        if reading.dt:
            if self._leads_all and not is_regular:
                every = np.diff(self._times, prepend=self._times[0])
                is_gap = every > LONGEST_FILLED * np.quantile(steps, 0.9) * _MOST_SPREAD
                self._times, period, is_regular = np.cumsum(np.where(is_gap, 2 * LONGEST_FILLED, 1.0)), 1.0, True
            row = reading.dt * (reading.action_repeat or 1)
            self._times, period, self._are_seconds = self._times * (row / (period or 1)), row, True
        if reading.resample:
            if not self._are_seconds:
                lack, remedy = "no unit for its times", f"Give {with_flag('time_unit')}"
                if not table.clock:
                    lack, remedy = "no time column", f"Name one of {table.listing} with {with_flag('time')}"
                raise ReverieError(f"{table} has {lack} to resample by. {remedy}, or give {with_flag('dt')}.")
            self._scan.notes.remark(
                f"Resampled to {reading.resample:g} s a row: observations are interpolated, and actions held."
            )
            return period if is_regular else max(period, np.quantile(steps, 0.9)), reading.resample
        if is_regular:
            if np.any((np.abs(steps - period) > UNEVEN * period) & (steps < 1.5 * period)):
                self._scan.notes.remark("A few timestamps are early or late, by too little to be a missing sample.")
            return period or 1.0, None
        usual, unit = float(np.median(steps)), " s" if self._are_seconds else ""
        low, high = np.quantile(steps, (0.1, 0.9))
        uneven = f"{table} has uneven timestamps: most steps take from {low:.4g} to {high:.4g}{unit}."
        if not high < _MOST_SPREAD * usual:
            raise ReverieError(
                f"{uneven} Choose a period with {with_flag('resample')}; or give {with_flag('dt')}, if the rows are "
                "evenly spaced and only their stamps are not."
            )
        usual = gaps.round_within(usual, 0.02 * usual)
        self._scan.notes.warn(f"{uneven} It was resampled to {usual:g}{unit}. To choose, give {with_flag('resample')}.")
        return usual, usual

    def _gaps_of(self, column: Column, times: Times) -> gaps.Gaps:
        period = max(self._own_periods[column], self._period)
        longest = max(LONGEST_FILLED * period, self._longest)
        if column not in self._held:
            return gaps.gaps_in(times, longest)
        is_sampled = len(times) > _FEWEST_SAMPLES and np.mean(np.abs(np.diff(times) - period) < UNEVEN * period) > 0.8
        is_logged_on_change = column.is_filled.mean() < 0.5 and not is_sampled
        return gaps.gaps_in(times, np.inf if is_logged_on_change else longest, held_for=period)

    def _grid(self, times: Times, is_lead: Array, start: float, end: float) -> tuple[Times, Int[np.ndarray, " rows"]]:
        """The times of the new rows, and for each the last old row that is not later."""
        if self._target:
            count = (end - start + self._slack) // self._target + 1
            if count > min(MOST_RESAMPLED_ROWS, MOST_RESAMPLED_CELLS // len(self._roles.signals)):
                raise ReverieError(
                    f"Resampling {self._table} to {self._target:g} s gives {count:,.0f} rows, and the limit is "
                    f"{MOST_RESAMPLED_ROWS:,} rows or {MOST_RESAMPLED_CELLS:,} cells. Give a longer period, in seconds."
                )
            grid = start + self._target * np.arange(int(count))
            return grid, np.searchsorted(times, grid + self._slack, "right") - 1
        first, stop = np.searchsorted(times, (start - self._slack, end + self._slack))
        if len(rows := first + np.flatnonzero(is_lead[first:stop])) < 2:
            return times[rows], rows
        periods = gaps.periods_in(np.diff(times[rows]), self._period)
        places = np.concatenate([[0], np.cumsum(periods)])
        grid = np.interp(np.arange(places[-1] + 1), places, times[rows])
        if not self._leads_all:
            return grid, np.searchsorted(times, grid + self._slack, "right") - 1
        return grid, np.repeat(rows, [*periods, 1])

    def _piece(self, span: slice, grid: Times, before: Int[np.ndarray, " rows"], ends_span: bool) -> Piece:
        times, lines, values = self._times[span], self._table.lines[span], {}
        if not self._target:
            self._filled += lines[np.unique(before[1:][np.diff(before) == 0]) + 1].tolist()
        for column in self._roles.signals:
            own, samples, last = times, column.values[span], before
            if column in self._blanks:
                own, samples = times[column.is_filled[span]], samples[column.is_filled[span]]
                last = np.searchsorted(own, grid + self._slack, "right") - 1
            values[column] = samples[last]
            if column not in self._held and not self._is_switch(column):
                after = np.minimum(last + 1, len(own) - 1)
                past = grid - own[last]
                share = np.where(past > self._slack, past / np.maximum(own[after] - own[last], self._slack), 0)
                if len(samples) > _FEWEST_SAMPLES and samples.ndim == 1:
                    # An angle that comes round does not pass through the middle of its range.
                    share = share * (np.abs(samples[after] - samples[last]) < 0.8 * np.ptp(samples))
                values[column] = values[column] + ((samples[after] - samples[last]).T * share).T
        rewards = None
        if self._rewards is not None:
            # A reward is spread over its step, so the return stays what it was.
            own_rows = slice(before[0], None if ends_span else before[-1] + 1)
            earned = np.concatenate([[0], np.cumsum(self._rewards[span][own_rows])])
            so_far = np.interp(grid, times[before[0] :][: len(earned) - 1], earned[:-1])
            rewards = np.diff(so_far, append=earned[-1])
        return Piece(values, rewards, lines[before], ends_span)

    def _is_switch(self, column: Column) -> bool:
        """A flag or a gear has no values between its own. Nor has a picture."""
        if column not in self._switches:
            values = column.values[column.is_filled]
            self._switches[column] = values.ndim > 2 or _has_few_levels(values)
        return self._switches[column]


def _has_few_levels(values: Array) -> bool:
    if np.any(values % 1):
        return False
    return bool(np.isin(values, (0, 1)).all()) or len(np.unique(values)) <= min(_MOST_LEVELS, len(values) / 10)
