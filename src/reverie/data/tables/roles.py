"""Which of a table's columns are actions, observations, and so on."""

import re
from dataclasses import dataclass

import numpy as np

from reverie.data.endings import ENDINGS, Flags, endings_of, is_next_of_another
from reverie.data.notes import some
from reverie.data.options import spelled
from reverie.data.scan import Scan
from reverie.data.tables.numbers import numbers_in
from reverie.data.tables.table import Table, folded
from reverie.data.tables.times import obvious_time_columns, seconds_in
from reverie.data.unreadable import Unreadable
from reverie.errors import ReverieError

_INDEX = re.compile(r"|unnamed: \d+|index|idx|id|row|no\.?|nr\.?|n|i|k|t|step|sample|frame|timestep|time step")
_EPISODE = re.compile(r"(episode|trial|run|trajectory)( id| index| number)?")
_REWARD = re.compile(r"rewards?")


class NoActionsNamed(Unreadable):
    def __init__(self, table: Table) -> None:
        super().__init__(
            f"{table.path} is a table, so say which columns are actions, with {spelled('actions')}. "
            f"Its columns are {table.listing}."
        )
        self.table = table


@dataclass(frozen=True)
class Roles:
    """Column numbers. Names are spelled as the user gave them, or else as the first file does."""

    actions: list[int]
    observations: dict[str, int]
    disturbances: dict[str, int]
    reward: int | None
    episode: int | None
    time: int | None
    endings: dict[str, int]


def roles_in(table: Table, scan: Scan, spellings: dict[str, str]) -> Roles:
    reading = scan.reading
    if not reading.actions:
        raise NoActionsNamed(table)
    named = {name: table.index_of(name) for name in reading.names}
    if len(set(named.values())) < len(named):
        raise ReverieError(f"Two of {some(named, 40)} mean one column of {table.path}. Give each column one use.")
    free = [column for column in range(len(table.names)) if column not in named.values()]
    time = named[reading.time] if reading.time else _obvious_time(table, free)
    endings = {folded(table.names[column]): column for column in free if _marks_endings(table, column)}
    free = [column for column in free if column not in (time, *endings.values())]
    observations = {name: named[name] for name in reading.observations}
    if not observations:
        for column in (column for column in free if _is_measurement(table, column)):
            name = table.names[column]
            is_alone = sum(folded(each) == folded(name) for each in table.names) == 1
            observations[spellings.setdefault(folded(name), name) if is_alone else name] = table.index_of(name)
    if not observations:
        raise Unreadable(f"{table.path} has no column of numbers left to observe. Its columns are {table.listing}.")
    unused = [column for column in free if column not in observations.values()]
    _tell_of_unused(table, unused, time is not None, endings, scan)
    return Roles(
        actions=[named[name] for name in reading.actions],
        observations=observations,
        disturbances={name: named[name] for name in reading.disturbances},
        reward=named.get(reading.reward or ""),
        episode=named.get(reading.episode or ""),
        time=time,
        endings=endings,
    )


def flags_in(table: Table, column: int) -> Flags:
    return numbers_in(table, column) == 1


def _marks_endings(table: Table, column: int) -> bool:
    """A status, such as done for a job that has finished, stays raised for longer than a last step and its outcome."""
    if folded(table.names[column]) not in ENDINGS:
        return False
    values = numbers_in(table, column)
    raised, is_flag = values == 1, np.isin(values, (0, 1)) | (table.columns[column] == "")
    return bool(is_flag.all()) and not np.any(raised[:-2] & raised[1:-1] & raised[2:])


def _obvious_time(table: Table, free: list[int]) -> int | None:
    """T may be a temperature, so it must also run like a clock: steadily, apart from restarts."""
    for column in (column for column in obvious_time_columns(table) if column in free):
        steps = np.diff(seconds_in(table, column))
        forward, back = np.sum(steps > 0), np.sum(steps < 0)
        if folded(table.names[column]) == "t" and _counts_steps(table, column):
            continue
        if table.names[column] == "T":
            if len(steps) and np.mean(np.abs(steps - np.median(steps)) < 0.1 * np.median(steps)) > 0.8:
                return column
        elif forward > back or back == len(steps) > 0:
            return column
    return None


def _counts_steps(table: Table, column: int) -> bool:
    """From 0 or 1 in ones, perhaps afresh for each episode."""
    values = numbers_in(table, column)
    return values[0] in (0, 1) and bool(np.all((np.diff(values) == 1) | (values[1:] == values[0])))


def _is_measurement(table: Table, column: int) -> bool:
    name = folded(table.names[column])
    if not name or _EPISODE.fullmatch(name) or _REWARD.fullmatch(name) or is_next_of_another(name, table.names):
        return False
    values = numbers_in(table, column)
    is_counter = (
        bool(_INDEX.fullmatch(name)) and np.all(values % 1 == 0) and 2 * np.sum(np.diff(values) > 0) >= len(values) - 1
    )
    return 2 * np.isfinite(values).sum() > len(values) and not is_counter


def _changes_unmarked(table: Table, column: int, endings: dict[str, int]) -> bool:
    """A mark lies on an episode's last row, or on the one before where the last holds only an outcome."""
    cells = table.columns[column]
    ends, _ = endings_of({name: flags_in(table, at) for name, at in endings.items()}, len(cells))
    is_marked = (ends | np.pad(ends[:-1], (1, 0)))[:-1]
    return bool(np.any((cells[1:] != cells[:-1]) & ~is_marked))


def _tell_of_unused(table: Table, columns: list[int], has_time: bool, endings: dict[str, int], scan: Scan) -> None:
    if names := [table.names[column] or "an index" for column in columns]:
        scan.notes.drop(f"the unused columns: {some(names, 12)}")
    reading = scan.reading
    for column in columns:
        name = table.names[column]
        if _REWARD.fullmatch(folded(name)) and not reading.reward:
            scan.notes.remark(f"To use the column {name!r} as the reward, name it with {spelled('reward')}.")
        if not has_time and column in obvious_time_columns(table):
            scan.notes.remark(
                f"The column {name!r} is taken to count steps. If it is in seconds, name it with {spelled('time')}."
                if _counts_steps(table, column)
                else f"The column {name!r} does not read as rising times, so the period is unknown."
            )
        is_split = reading.episode or reading.episode_length
        if _EPISODE.fullmatch(folded(name)) and not is_split and _changes_unmarked(table, column, endings):
            scan.notes.warn(
                f"{'Some episodes are read as one' if endings else 'Each table is read as one episode'}, "
                f"although the column {name!r} changes. "
                f"To split there, name it with {spelled('episode')}."
            )
