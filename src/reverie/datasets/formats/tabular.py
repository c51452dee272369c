"""Tables, whose columns the user names. Signals that have a clock or a file each are joined on time."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from reverie.datasets.containers.arrays import Array, Rows
from reverie.datasets.formats.base import LEAVING, Format, convert
from reverie.datasets.options import Reading, with_flag
from reverie.datasets.scan import Flags, Scan, Track, steps_with_actions
from reverie.datasets.signals.clocks import timed_parts
from reverie.datasets.signals.gaps import in_order, long_gaps, restarts
from reverie.datasets.signals.roles import NoActionsNamed, RoleAssigner, Roles, marked_starts
from reverie.datasets.signals.sampling import Piece, Sampler
from reverie.datasets.tables.table import Column, Table
from reverie.datasets.tables.text_columns import TextColumns
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import element_names, fold

Result = TypeVar("Result")
Samples = tuple[Table, Column]


class Tabular(Format[list[Table]]):
    name = "a table"
    options = tuple(each.name for each in fields(Reading))
    shifts_actions = True

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._role_assigner = RoleAssigner(scan)
        self._texts = TextColumns(scan.reading.observations)
        self._new: dict[Path, list[Table]] = {}
        self._joined: dict[Path, list[Table]] = {}
        """The files that hold some of the signals each. They are kept, as any of them may grow."""

    def matches(self, opened: Any) -> bool:
        return isinstance(opened, list)

    def tracks(self, opened: list[Table]) -> list[Track]:
        if not self.scan.reading.actions:
            raise NoActionsNamed(opened[0])
        self._new[opened[0].path] = [self._find_clock(self._texts.coded(table)) for table in opened]
        self.scan.rows_taken.setdefault(str(opened[0].path), 0)
        return []

    def tracks_across_files(self) -> list[Track]:
        new, self._new = self._new, {}
        folders = defaultdict[Path, dict[Path, list[Table]]](dict)
        for path, tables in new.items():
            folders[path.parent][path] = list(map(self._texts.coded, tables))
        logs = [log for folder, files in folders.items() for log in self._logs(folder, files)]
        self._role_assigner.study([table for table, _ in logs])
        found = [self._attempt(paths, self._new_tracks, table) for table, paths in logs]
        # A workbook's other sheets may hold anything.
        read = (paths for (_, paths), tracks in zip(logs, found, strict=True) if tracks is not None)
        for path in set(itertools.chain(*read)):
            if isinstance(self.scan.failures.get(path), Unreadable):
                self.scan.notes.drop(f"a sheet that holds no log: {self.scan.failures.pop(path)}".rstrip("."))
        places = {path: place for place, path in enumerate(new)}
        tracks = [track for each in found for track in each or ()]
        return sorted(tracks, key=lambda track: places.get(track.path, 0))

    def _attempt(self, paths: Iterable[Path], work: Callable[..., Result], *arguments: Any) -> Result | None:
        try:
            return work(*arguments)
        except ReverieError as error:
            for path in paths:
                if path not in self.scan.failures or not isinstance(error, Unreadable):
                    self.scan.failures[path] = error
            return None

    def _find_clock(self, table: Table) -> Table:
        reading = self.scan.reading
        if table.is_cut:
            named = [column for name in reading.names for column in table.find(name)]
            used = named if reading.observations else table.columns
            if any(column.is_filled[-2] and not column.is_filled[-1] for column in used):
                self.scan.notes.warn(f"{table} is cut off in row {table.lines[-1]}. That row was left out.")
                table = table.with_rows(slice(-1))
        if reading.rows and not len((table := table.with_rows(reading.row_range)).lines):
            raise Unreadable(f"{table} has no row in {reading.rows}. Give other {with_flag('rows')}.")
        parts = timed_parts(table, self.scan)
        if len(parts) > 1 and all(part.clock for part in parts):
            self.scan.notes.remark("Signals that have a time column each are joined on time.")
            return join_tables(parts, reading.names)
        return parts[0] if len(parts) == 1 else table

    def _logs(self, folder: Path, files: dict[Path, list[Table]]) -> list[tuple[Table, list[Path]]]:
        """Tables that are logs on their own, or else one that is joined from those of the folder."""
        earlier = {path: tables for path, tables in self._joined.items() if path.parent == folder}
        tables = list(itertools.chain(*(earlier | files).values()))
        whole, parts = [table for table in tables if self._is_whole(table)], [table for table in tables if table.clock]
        # Files with other signals for the same seconds belong to the one that holds the actions.
        if len(whole) == 1 and not self.scan.reading.observations:
            others = [table for table in parts if table is not whole[0] and adds_to(whole[0], table)]
            if others:
                whole, parts = [], [table for table in parts if table in (whole[0], *others)]
        if whole or len(parts) < 2:
            return [(table, [path]) for path, own in files.items() for table in own]
        paths = list(dict.fromkeys(table.path for table in parts))
        self._joined |= {path: (earlier | files)[path] for path in paths}
        rest = [(table, [table.path]) for table in tables if table not in parts and table.path in files]
        if (table := self._attempt(paths, join_tables, parts, self.scan.reading.names)) is None:
            return rest
        self.scan.notes.remark(f"The signals of {len(parts):,} tables in {table.path.name} are joined on time.")
        return [(table, paths), *rest]

    def _is_whole(self, table: Table) -> bool:
        reading = self.scan.reading
        named = [table.find(name) for name in reading.names if name != reading.time]
        taken = set(itertools.chain(*named))
        has_more = any(column.kind == "numbers" and column not in taken for column in table.columns)
        return all(named) and bool(reading.observations or has_more)

    def _new_tracks(self, table: Table) -> list[Track]:
        """A table that has grown goes on from the last row that was read."""
        tracks, key = list(self._tracks(table)), str(table)
        known, self.scan.rows_taken[key] = self.scan.rows_taken.get(key, 0), sum(len(track) + 1 for track in tracks)
        self.scan.notes.formats[self.name] = LEAVING
        for what in table.dropped:
            self.scan.notes.drop(what)
        starts = itertools.accumulate((len(track) + 1 for track in tracks), initial=0)
        return [
            track.part(known - start - 1, len(track) + 1) if known > start else track
            for track, start in zip(tracks, starts, strict=False)
            if start + len(track) >= known
        ]

    def _tracks(self, table: Table) -> Iterator[Track]:
        reading, table = self.scan.reading, in_order(table, self.scan)
        roles = self._role_assigner.roles_in(table)
        for column in filter(None, (*roles.signals, roles.reward)):
            table.check_cells(column)
            if column.values.ndim > (1 if column is roles.reward else 2) and column not in roles.observations.values():
                raise ReverieError(
                    f"{table}: {column.name!r} has rows of shape {column.values.shape[1:]}. Give it fewer axes."
                )
            if len(table.lines) and not column.is_filled.any():
                raise Unreadable(f"{table} has no value in the column {column.name!r}. Leave it or the file out.")
        starts, terminal = marked_starts(table, roles, self.scan)
        marks_resets = bool(len(starts) or roles.endings or roles.episode)
        spans = list(self.scan.spans(starts, len(table.lines)))
        if len(again := restarts(table, spans, self.scan)):
            spans, marks_resets = list(self.scan.spans([*starts, *again], len(table.lines))), True
        if reading.shift_actions:
            # No action is taken from the other side of a gap.
            edges = [*(span.start for span in spans), *long_gaps(table, self.scan), len(table.lines)]
            spans = [slice(*pair) for pair in itertools.pairwise(sorted(set(edges)))]
            roles, spans = _shift_actions(roles, spans, reading.shift_actions)
        sampler, details = Sampler(table, roles, spans, self.scan), self._details(table, roles)
        clock: Any = "none" if not table.clock else "dates" if table.clock.are_dates else "running"
        for span in spans:
            for piece in sampler.pieces(span):
                track = self._track(table, roles, piece, details | {"dt": sampler.seconds_per_row})
                track = replace(track, marks_resets=marks_resets, clock=clock)
                yield _mark_ending(track, roles, terminal, span) if piece.ends_span else track
        sampler.report()

    def _details(self, table: Table, roles: Roles) -> dict[str, Any]:
        if self.scan.reading.discrete:
            for column in roles.actions.values():
                if len(rows := np.argwhere(column.values % 1 > 0)):
                    raise ReverieError(
                        f"{table}, row {table.lines[rows[0, 0]]}, column {column.name!r} holds a fraction, which is no "
                        f"choice. Leave {with_flag('discrete')} out."
                    )
        sizes = {name: column.values[:1].size for name, column in roles.actions.items()}
        names = tuple(each for name, size in sizes.items() for each in element_names(name, size))
        return {"action_names": names, "has_discrete_actions": self.scan.reading.discrete}

    def _track(self, table: Table, roles: Roles, piece: Piece, details: dict[str, Any]) -> Track:
        def named(columns: dict[str, Column]) -> dict[str, Rows]:
            held = ((name, self._texts.rows_of(column, piece.values[column])) for name, column in columns.items())
            return {name: convert(rows, name, self.scan) if len(rows.row_shape) > 1 else rows for name, rows in held}

        actions: Array = np.column_stack([piece.values[column] for column in roles.actions.values()])
        actions = actions[:-1] if np.isnan(actions[-1]).any() else actions
        if self.scan.reading.discrete:
            actions = actions.astype(int)[:, 0] if actions.shape[1] == 1 else actions.astype(int)
        return Track(
            path=table.path,
            observations=named(roles.observations),
            disturbances=named(roles.disturbances),
            actions=Rows.holding(actions),
            rewards=None if piece.rewards is None else Rows.holding(piece.rewards),
            row_numbers=piece.lines,
            details=details,
        )


def _shift_actions(roles: Roles, spans: list[slice], shift: int) -> tuple[Roles, list[slice]]:
    """With each action taken from a later row of its episode, and without the steps that then have none."""
    actions, kept = {name: np.full(each.values.shape, np.nan) for name, each in roles.actions.items()}, []
    for span in spans:
        count = span.stop - span.start
        steps = steps_with_actions(count - 1, count, shift)
        if steps:
            kept.append(rows := slice(span.start + steps.start, span.start + steps.stop + 1))
            for name, column in roles.actions.items():
                taken = column.values[rows.start + shift : min(rows.stop + shift, span.stop)]
                actions[name][rows.start : rows.start + len(taken)] = taken
    columns = {name: replace(each, values=actions[name]) for name, each in roles.actions.items()}
    return replace(roles, actions=columns), kept


def _mark_ending(track: Track, roles: Roles, terminal: Flags, span: slice) -> Track:
    """The mark lies on the last row, or on the one before a row that holds only the outcome."""
    last = span.stop - 1
    if last > span.start and terminal[last - 1] and track.rewards is not None and not terminal[last]:
        track = replace(track, rewards=track.rewards[: len(track)])
    has_action = all(column.is_filled[last] for column in roles.actions.values())
    if not (is_marked := terminal[span][-2:].any()) or (has_action and terminal[last]):
        return replace(track, terminated=bool(is_marked))
    return replace(track, terminated=True, actions=track.actions[: len(track)])


def join_tables(tables: Sequence[Table], wanted: Collection[str]) -> Table:
    """A row for every time that any of them has. A signal is blank where it has no sample."""
    clocks = {table: table.clock for table in tables if table.clock}
    if len({clock.are_seconds for clock in clocks.values()}) > 1:
        unsure = next(table for table, clock in clocks.items() if not clock.are_seconds)
        raise ReverieError(
            f"{unsure} does not give its times' unit, so it cannot be joined. Give {with_flag('time_unit')}."
        )
    times = np.unique(np.concatenate([clock.times[np.isfinite(clock.times)] for clock in clocks.values()]))
    first, columns, dropped = next(iter(clocks.values())), [], [what for table in tables for what in table.dropped]
    is_by_row = all(np.array_equal(clock.times, first.times) for clock in clocks.values())
    times = first.times if is_by_row else times
    for table, clock in () if is_by_row else clocks.items():
        stamps = clock.times[np.isfinite(clock.times)]
        if 10 * (repeats := len(stamps) - len(np.unique(stamps))) > len(stamps):
            raise ReverieError(f"{table} has several rows for one time, so it cannot be joined. Give each its own.")
        dropped += [f"{repeats:,} rows of {table.path.name} whose time comes again"] if repeats else []
    for name, parts in _by_name(tables, set(map(fold, wanted))).items():
        values = np.full((len(times), *parts[0][1].values.shape[1:]), np.nan)
        for table, column in parts:
            if column.kind != "text":
                table.check_cells(column)
            rows = np.isfinite(clocks[table].times) & column.is_filled
            values[rows if is_by_row else np.searchsorted(times, clocks[table].times[rows])] = column.values[rows]
        columns.append(Column(name, values, parts[0][1].kind))
    path = tables[0].path if len({table.path for table in tables}) == 1 else tables[0].path.parent
    return Table(path, columns, np.arange(len(times)), dropped=tuple(dropped), clock=first._replace(times=times))


def adds_to(log: Table, other: Table) -> bool:
    own, new = ({fold(each.name) for each in table.columns if each.kind == "numbers"} for table in (log, other))
    are_timed = all(table.clock and table.clock.are_seconds for table in (log, other))
    return are_timed and own.isdisjoint(new) and overlap(log, other)


def overlap(first: Table, second: Table) -> bool:
    if not (first.clock and second.clock):
        return False
    ends = [(np.nanmin(each.times), np.nanmax(each.times)) for each in (first.clock, second.clock)]
    return bool(max(ends)[0] < min(end for _, end in ends))


def _by_name(tables: Sequence[Table], wanted: set[str]) -> dict[str, list[Samples]]:
    """A name that comes again at other times is one signal. At the same times, its file or sheet tells them apart."""
    alike, named = defaultdict[str, list[Samples]](list), defaultdict[str, list[Samples]](list)
    signals = {table: [each for each in table.columns if each.kind != "counter" and each.name] for table in tables}
    for table, columns in signals.items():
        for column in columns:
            alike[fold(column.name)].append((table, column))
    for parts in alike.values():
        clashes = any(overlap(one, other) for at, (one, _) in enumerate(parts) for other, _ in parts[at + 1 : at + 3])
        for table, column in parts:
            source, name = table.sheet or table.path.stem, parts[0][1].name
            is_lone = column.kind == "numbers" and sum(each.kind == "numbers" for each in signals[table]) == 1
            if is_lone and fold(name) not in wanted and (clashes or fold(source) in wanted):
                name = source
            elif clashes or fold(f"{source}.{name}") in wanted:
                name = f"{source}.{name}"
            named[name].append((table, column))
    return named
