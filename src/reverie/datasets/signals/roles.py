"""Which of a table's columns are actions, observations and so on, and where they mark new episodes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reverie.datasets.options import with_flag
from reverie.datasets.scan import ENDINGS, Flags, Scan, endings_of, next_of_others
from reverie.datasets.signals.gaps import Starts, covered_share
from reverie.datasets.tables.table import Column, Table
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import fold, some

_EPISODE = re.compile(r"(episode|trial|run|trajectory)( id| index| number)?")
_REWARD = re.compile(r"rewards?")


class NoActionsNamed(Unreadable):
    def __init__(self, table: Table) -> None:
        super().__init__(
            f"{table} is a table, so say which columns are actions, with {with_flag('actions')}. "
            f"Its columns are {table.listing}."
        )
        self.table = table


@dataclass(frozen=True)
class Roles:
    """Names are spelled as the user gave them, or else as the first file does."""

    actions: dict[str, Column]
    observations: dict[str, Column]
    disturbances: dict[str, Column]
    reward: Column | None
    episode: Column | None
    label: Column | None
    """A column that nobody named, but that is called episode or the like."""
    endings: dict[str, Column]

    @property
    def signals(self) -> list[Column]:
        return [*self.actions.values(), *self.observations.values(), *self.disturbances.values()]


class RoleAssigner:
    """Gives the columns of all tables their roles, so that a column is observed in every file or in none."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._spellings: dict[str, str] = {}
        self._is_measurement: dict[str, bool] = {}

    def study(self, tables: Sequence[Table]) -> None:
        """A column that nobody named is observed if it has values for most rows of all the tables."""
        votes = Counter[str]()
        for table in () if self._scan.reading.observations else tables:
            for column in table.columns:
                votes[column.name] += round(len(table.lines) * (2 * _usable_share(table, column) - 1))
        self._is_measurement = {name: vote > 0 for name, vote in votes.items()} | self._is_measurement

    def roles_in(self, table: Table) -> Roles:
        reading = self._scan.reading
        if reading.time and not table.clock:
            table.column(reading.time)
        named = {name: table.column(name) for name in reading.names if name != reading.time}
        if len(taken := set(named.values())) < len(named):
            raise ReverieError(f"Two of {some(named, 40)} mean one column of {table}. Give each column one use.")
        endings = {fold(each.name): each for each in table.columns if each not in taken and _marks_endings(each)}
        free = [column for column in table.columns if column not in taken and column not in endings.values()]
        observations = {name: named[name] for name in reading.observations} or self._measurements(table, free)
        if not observations:
            raise Unreadable(f"{table} has no column left to observe. {_why_none(table, free)}")
        observed = set(observations.values())
        _tell_of_unused(table, [column for column in free if column not in observed], self._scan)
        return Roles(
            actions={name: named[name] for name in reading.actions},
            observations=observations,
            disturbances={name: named[name] for name in reading.disturbances},
            reward=named.get(reading.reward or ""),
            episode=named.get(reading.episode or ""),
            label=next((each for each in free if _is_label(each)), None),
            endings=endings,
        )

    def _measurements(self, table: Table, free: list[Column]) -> dict[str, Column]:
        counts = Counter(fold(column.name) for column in table.columns)
        repeats, found = next_of_others([column.name for column in table.columns]), {}
        for column in free:
            name = fold(column.name)
            has_other_use = not name or _EPISODE.fullmatch(name) or _REWARD.fullmatch(name) or column.name in repeats
            if self._is_measurement[column.name] and not has_other_use:
                spelling = self._spellings.setdefault(name, column.name) if counts[name] == 1 else column.name
                found[spelling] = table.column(column.name)
        return found


def marked_starts(table: Table, roles: Roles, scan: Scan) -> tuple[Starts, Flags]:
    """The rows at which end flags or a new label start an episode, and the rows whose step is terminal."""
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


def _usable_share(table: Table, column: Column) -> float:
    if column.kind != "numbers":
        return 0.0
    if column.is_complete:
        return 1.0
    # A constant tells a model nothing, so no row is given up for it.
    values = column.values[column.is_filled]
    return covered_share(table, column) if np.any(values != values[:1]) else 0.0


def _why_none(table: Table, free: list[Column]) -> str:
    for column in (column for column in free if column.kind == "text" and column.texts is not None):
        if re.search(r"\d", example := str(next(iter(column.texts.dropna()), ""))):
            return f"{column.name!r} holds text such as {example[:40]!r}. Save bare numbers, with units in the header."
    return (
        f"One that rises evenly is taken for a clock, so name it with {with_flag('observations')} if it is not. "
        f"The columns are {table.listing}."
    )


def _is_label(column: Column) -> bool:
    return bool(_EPISODE.fullmatch(fold(column.name))) and column.values.ndim == 1 and column.is_complete


def _marks_endings(column: Column) -> bool:
    """A status, such as done for a job that has finished, stays raised for longer than a last step and its outcome."""
    if fold(column.name) not in ENDINGS or column.kind != "numbers" or column.values.ndim > 1:
        return False
    raised, is_flag = column.values == 1, np.isin(column.values, (0, 1)) | ~column.is_filled
    return bool(is_flag.all()) and not np.any(raised[:-2] & raised[1:-1] & raised[2:])


def _tell_of_unused(table: Table, columns: list[Column], scan: Scan) -> None:
    reading = scan.reading
    if names := [column.name for column in columns if column.name and column.kind != "counter"]:
        scan.notes.drop(f"the unused columns: {some(names, 12)}")
    if names := [column.name or "an index" for column in columns if column.kind == "counter"]:
        scan.notes.remark(f"These columns only count or tell the time, and are observed only if named: {some(names)}.")
    for column in columns:
        name = fold(column.name)
        if column.kind == "numbers" and not reading.observations and 0.5 < column.is_filled.mean() < 1:
            scan.notes.remark(
                f"The column {column.name!r} is blank in row {some(table.lines[~column.is_filled])}, and is left out."
            )
        if _REWARD.fullmatch(name) and not reading.reward:
            scan.notes.remark(f"To use the column {column.name!r} as the reward, name it with {with_flag('reward')}.")
