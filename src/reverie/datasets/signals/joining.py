"""Joining tables on time, where signals have a clock or a file each."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from reverie.datasets.options import with_flag
from reverie.datasets.tables.table import Column, Table
from reverie.errors import ReverieError
from reverie.names import fold

Samples = tuple[Table, Column]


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
