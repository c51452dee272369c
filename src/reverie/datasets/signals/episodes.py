"""Where a table's episodes start: at its marks, at a change of label, and where its clock starts again."""

import numpy as np
from jaxtyping import Int

from reverie.datasets.options import with_flag
from reverie.datasets.scan import Flags, Scan, endings_of
from reverie.datasets.signals.clocks import Times, usual_step
from reverie.datasets.signals.gaps import LONGEST_FILLED, is_regular
from reverie.datasets.signals.roles import Roles
from reverie.datasets.tables.table import Column, Table
from reverie.errors import ReverieError
from reverie.names import some

Starts = Int[np.ndarray, " starts"]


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


def marked_starts(table: Table, roles: Roles, scan: Scan) -> tuple[Starts, Flags]:
    """And the rows whose step ends a task."""
    ends, terminal = endings_of({name: each.values == 1 for name, each in roles.endings.items()}, len(table.lines))
    if roles.episode:
        return _label_changes(table, roles.episode), terminal
    if ends.any():
        scan.notes.remark(f"Episodes end where {some(repr(each.name) for each in roles.endings.values())} is true.")
    # A row with no action after a last step holds that step's outcome, and so belongs to its episode.
    is_outcome = np.pad(ends[:-1], (1, 0)) & ~next(iter(roles.actions.values())).is_filled
    starts = np.flatnonzero((ends | is_outcome)[:-1] & ~is_outcome[1:]) + 1
    if roles.label and not scan.reading.episode_length:
        changes = np.setdiff1d(_label_changes(table, roles.label), starts)
        if len(changes):
            scan.notes.remark(f"An episode starts wherever the column {roles.label.name!r} changes.")
        starts = np.union1d(starts, changes)
    return starts, terminal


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
    """The rows after them."""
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


def _label_changes(table: Table, column: Column) -> Starts:
    if column.kind != "text":
        table.check_cells(column, "a label like those around it")
    labels, labelled = column.values, np.flatnonzero(column.is_filled)
    changes = labelled[1:][labels[labelled[1:]] != labels[labelled[:-1]]]
    # A spreadsheet may label only each episode's first row. Any other blank could belong to either side.
    if len(labelled) < len(labels) and (not column.is_filled[0] or len(changes) < len(labelled) - 1):
        raise table.bad_cell(int(column.is_filled.argmin()), column, "its episode's label")
    if len(changes) + 1 > len(np.unique(labels[labelled])) and 2 * len(changes) >= len(labels):
        raise ReverieError(
            f"{table}: rows of different episodes alternate in the column {column.name!r}. "
            "Sort the table by episode, and then by time."
        )
    return changes
