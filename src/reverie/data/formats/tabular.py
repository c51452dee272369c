"""CSV and TSV files, whose columns the user names."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from reverie.data.endings import TIME_LIMITS, Flags, endings_of
from reverie.data.formats.base import LEAVING, Format
from reverie.data.formats.keys import ENDED_EARLY
from reverie.data.notes import some
from reverie.data.options import Reading, spelled
from reverie.data.rows import Rows
from reverie.data.scan import LAST_ACTION, Scan
from reverie.data.tables.numbers import numbers_in
from reverie.data.tables.roles import Roles, flags_in, roles_in
from reverie.data.tables.table import Table
from reverie.data.tables.times import Seconds, seconds_in
from reverie.data.track import Track, steps_with_actions
from reverie.errors import ReverieError

Values = dict[int, Float[np.ndarray, " rows"]]


class Tabular(Format[Table]):
    name = "a table"
    options = tuple(each.name for each in fields(Reading))

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._spellings: dict[str, str] = {}

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, Table)

    def tracks(self, opened: Table) -> list[Track]:
        table, notes = opened, self.scan.notes
        roles = roles_in(table, self.scan, self._spellings)
        used = [*roles.actions, *roles.observations.values(), *roles.disturbances.values(), roles.reward]
        if table.cut_line and not all(
            table.columns[column][-1] for column in (*used, roles.time) if column is not None
        ):
            notes.warn(f"{table.path} is cut off in row {table.cut_line}. That row was left out.")
            table = _with_rows(table, slice(-1))
        times = self._times(table, roles)
        if times is not None and len(times) > 2 and np.all(np.diff(times) < 0):
            notes.remark("The newest row comes first, so the table is read from the bottom.")
            table, times = _with_rows(table, slice(None, None, -1)), times[::-1]
        values = {column: numbers_in(table, column) for column in used if column is not None}
        # A table that has grown goes on from the last row that was read.
        resumed = max(self.scan.rows_taken.get(str(table.path), 0) - 1, 0)
        ends, terminal = endings_of({name: flags_in(table, at) for name, at in roles.endings.items()}, len(table.lines))
        starts = _episode_starts(table, roles.episode)
        if roles.episode is None and ends.any():
            notes.remark(f"Episodes end where {some(repr(table.names[at]) for at in roles.endings.values())} is true.")
            starts = _starts_after(ends, np.isnan(values[roles.actions[0]]))
        spans = self.scan.spans(starts, len(table.lines))
        spans = (slice(max(span.start, resumed), span.stop) for span in spans if span.stop > resumed + bool(resumed))
        tracks = [self._track(table, roles, values, times, terminal, span) for span in spans]
        self.scan.rows_taken[str(table.path)] = len(table.lines)
        notes.formats[self.name] = LEAVING
        for what in (LAST_ACTION, *table.dropped)[self.scan.reading.shift_actions > 0 :]:
            notes.drop(what)
        return tracks

    def _times(self, table: Table, roles: Roles) -> Seconds | None:
        if roles.time is None:
            if self.scan.reading.resample:
                raise ReverieError(
                    f"{table.path} has no time column to resample by. "
                    f"Name one of {table.listing} with {spelled('time')}."
                )
            return None
        times, name = seconds_in(table, roles.time), table.names[roles.time]
        if len(times) > 2 and times[0] > 0 and not np.any(table.columns[roles.time][1:] != ""):
            self.scan.notes.remark(f"The column {name!r} is filled in its first row only, so that is the period.")
            return times[0] * np.arange(len(times))
        if np.isnan(times).any():
            raise table.bad_cell(int(np.isnan(times).argmax()), roles.time, "a number or a date like those around it")
        self.scan.notes.remark(f"Time is in the column {name!r}.")
        return times

    def _track(
        self, table: Table, roles: Roles, values: Values, times: Seconds | None, terminal: Flags, span: slice
    ) -> Track:
        # Cells that no step uses, such as the last row's action, may be blank.
        count, shift = span.stop - span.start, self.scan.reading.shift_actions
        steps = steps_with_actions(count - 1, count, shift)
        for column, numbers in values.items():
            first = span.start + steps.start + shift * (column in roles.actions)
            is_per_step = column in roles.actions or column == roles.reward
            missing = np.isnan(numbers[first : first + len(steps) + (not is_per_step)])
            if steps and missing.any():
                raise table.bad_cell(first + int(missing.argmax()), column, "a number")
        if terminal[span][-1] and not np.isnan(values[roles.actions[0]][span][-1]):
            self.scan.notes.remark(ENDED_EARLY)
        return Track(
            path=table.path,
            observations={name: Rows.holding(values[column][span]) for name, column in roles.observations.items()},
            disturbances={name: Rows.holding(values[column][span]) for name, column in roles.disturbances.items()},
            actions=Rows.holding(np.stack([values[column][span] for column in roles.actions], axis=1)),
            rewards=None if roles.reward is None else Rows.holding(values[roles.reward][span]),
            terminated=bool(terminal[span][-2:].any()),
            may_be_time_limit=bool(roles.endings) and roles.endings.keys().isdisjoint(TIME_LIMITS),
            row_numbers=table.lines[span],
            times=None if times is None else times[span],
        )


def _with_rows(table: Table, rows: slice) -> Table:
    return replace(table, columns=[cells[rows] for cells in table.columns], lines=table.lines[rows])


def _starts_after(ends: Flags, lacks_action: Flags) -> Int[np.ndarray, " starts"]:
    """A row with no action after a last step holds that step's outcome, and so belongs to its episode."""
    is_outcome = np.pad(ends[:-1], (1, 0)) & lacks_action
    return np.flatnonzero((ends | is_outcome)[:-1] & ~is_outcome[1:]) + 1


def _episode_starts(table: Table, column: int | None) -> Int[np.ndarray, " starts"]:
    if column is None:
        return np.zeros(0, int)
    labels = table.columns[column]
    labelled = np.flatnonzero(labels != "")
    changes = labelled[1:][labels[labelled[1:]] != labels[labelled[:-1]]]
    # A spreadsheet may label only each episode's first row. Any other blank could belong to either side.
    if len(labelled) < len(labels) and (labels[0] == "" or len(changes) < len(labelled) - 1):
        raise table.bad_cell(int(np.argmax(labels == "")), column, "its episode's label")
    if len(changes) + 1 > len(set(labels[labelled].tolist())) and 2 * len(changes) >= len(labels):
        raise ReverieError(
            f"{table.path}: rows of different episodes alternate in the column {table.names[column]!r}. "
            "Sort the table by episode, and then by time."
        )
    return changes
