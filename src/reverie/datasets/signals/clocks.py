"""Which columns only count or tell the time, and in what unit."""

import functools
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from reverie.datasets.options import TIME_UNITS, with_flag
from reverie.datasets.scan import Scan
from reverie.datasets.tables.table import Clock, Column, Table
from reverie.errors import ReverieError
from reverie.names import fold

Times = Float[np.ndarray, " rows"]

_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "\u03bcs usec micros microsecond microseconds",
    "ns": "nsec nanosecond nanoseconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
}
UNITS = {word: TIME_UNITS[unit] for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}
_UNIT = re.compile(rf"(?:^(?=..)|[ (\[/.])({'|'.join(UNITS)})[)\]]?$")
_PLAIN_NAME = re.compile(r"\W*(t|time|time ?stamp|date|date ?time)\W*")
_TIME_NAME = re.compile(r"time\b|stamp\b|date\b|elapsed|clock|epoch|zeit|tiempo|temps\b")
_INDEX_NAME = re.compile(r"|unnamed: \d+|index|idx|id|row|no\.?|nr\.?|n|i|k|t|step|sample|frame|time ?step")
_COUNT_NAME = re.compile(r"\b(seq|sequence|index|number|counter)$")
_PERIODS, _RATES = ("ts", "dt", "sample time", "sampling time", "period"), ("fs", "sample rate", "sampling rate")
_DAY, _FEWEST_EVEN_ROWS, _JUDGED_ROWS = 86_400, 5, 2000
_SECONDS = {"day": _DAY, "doy": _DAY, "hour": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}


def timed_parts(table: Table, scan: Scan) -> list[Table]:
    """The table with its clock, and with its counters marked; or several, where signals have a clock each."""
    reading = scan.reading
    named = {column for name in reading.names if name != reading.time for column in table.find(name)}
    table, calendar = with_calendar(table, named)
    counters = [each for each in table.columns if each not in named and each not in calendar and _is_counter(each)]
    clocks = [column for column in counters if _may_be_clock(column, column is table.columns[0])]
    if reading.time and table.find(reading.time):
        chosen = table.find(reading.time)
        counters += chosen
        clocks = chosen + [each for each in clocks if {each.kind, chosen[0].kind} == {"dates", "durations"}]
    elif reading.time and reading.time not in table.constants:
        return [table]
    counters += calendar
    return [
        _with_clock(part, [each for each in clocks if each in part.columns], set(counters), scan)
        for part in _parts(table, clocks, counters)
    ]


def usual_step(times: Times) -> float:
    steps = np.abs(np.diff(times[np.isfinite(times)][:_JUDGED_ROWS]))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


@functools.lru_cache(maxsize=2**15)
def _words(name: str) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _is_plainly_time(column: Column) -> bool:
    """T may be a temperature."""
    return bool(_PLAIN_NAME.fullmatch(_UNIT.sub("", _words(column.name)))) and column.name.split()[0] != "T"


def _is_named_as_time(column: Column) -> bool:
    name = _words(column.name)
    is_a_unit = name in UNITS and len(name) > 1 and name != "min"
    return _is_plainly_time(column) or bool(_TIME_NAME.search(name)) or is_a_unit


def _is_counter(column: Column) -> bool:
    if column.kind != "numbers" or column.values.ndim > 1:
        return column.kind in ("dates", "durations")
    name, start = _words(column.name), column.values[:_JUDGED_ROWS]
    values = start[np.isfinite(start)]
    steps = np.diff(values)
    forward, back = steps[steps > 0], steps[steps < 0]
    is_steady = len(forward) > len(back) and np.ptp(np.quantile(forward, (0.1, 0.9))) <= 0.5 * np.median(forward)
    rises = len(forward) > 9 * len(back) and len(forward) >= min(_FEWEST_EVEN_ROWS, len(steps) / 2)
    if _is_plainly_time(column):
        is_shuffled = len(values) > _FEWEST_EVEN_ROWS and np.allclose(np.diff(np.sort(values), 2), 0, atol=1e-6)
        runs_on = is_steady or rises or (len(forward) > len(back) and name != "t")
        return runs_on or len(back) > 4 * len(forward) or len(values) < 2 or (is_shuffled and steps.any())
    if name.startswith("unnamed:") or re.search(r"(\b|time)stamp\b", name):
        return True
    is_whole = not np.any(values % 1)
    if rises and (_is_named_as_time(column) or (_COUNT_NAME.search(name) and is_whole)):
        return True
    if _INDEX_NAME.fullmatch(name) and is_whole and (rises or is_steady) and 2 * len(forward) >= len(steps):
        return True
    if len(values) < (3 if column.name == "T" else _FEWEST_EVEN_ROWS) or 3 * len(forward) < 2 * len(steps):
        return False
    steps = np.diff(column.values[np.isfinite(column.values)])
    usual = np.median(forward)
    # A count starts again, but so does an angle that turns steadily.
    may_restart = _is_named_as_time(column) or (usual == 1 and not np.any(values % 1))
    if may_restart:
        steps = steps[steps >= 0]
    slack = max(0.1 * usual, usual > 2 and not np.any(values % 1))
    return bool(np.all(steps > 0) and np.mean(np.abs(steps - usual) <= slack) >= 0.9)


def _may_be_clock(column: Column, is_first: bool) -> bool:
    """A count of rows has no unit, but it still shows gaps and restarts."""
    if column.kind != "numbers" or _is_named_as_time(column) or column.unit:
        return bool(np.isfinite(column.values).any())
    if _INDEX_NAME.fullmatch(name := _words(column.name)) or _COUNT_NAME.search(name):
        steps = np.diff(column.values)
        return bool(np.sum(steps == 1) >= 0.9 * np.sum(steps >= 0)) or (is_first and 0 < usual_step(column.values) < 1)
    return is_first


def _parts(table: Table, clocks: list[Column], counters: list[Column]) -> list[Table]:
    """Each clock that runs at its own rate is that of the columns to its right."""
    timed = {column for column in clocks if _is_named_as_time(column) or column.kind == "dates"}
    skipped, groups = set(counters), list[list[Column]]()
    for column in table.columns:
        if not groups or (column in timed and not skipped.issuperset(groups[-1])):
            groups.append([])
        groups[-1].append(column)
    leads = [next((column for column in group if column in timed), None) for group in groups]
    if len(groups) < 2 or None in leads or skipped.issuperset(groups[-1]):
        return [table]
    first, *others = filter(None, leads)
    for other in others:
        is_twin = fold(other.name) == fold(first.name)
        differs = not np.array_equal(other.values, first.values, equal_nan=True)
        # A slower signal has fewer rows, so its clock ends before the table does.
        if differs and (is_twin or other.is_filled[-2:].any() != first.is_filled[-2:].any()):
            return [replace(table, columns=group) for group in groups]
    return [table]


def _with_clock(table: Table, clocks: list[Column], counters: set[Column], scan: Scan) -> Table:
    clock = _stated_period(table, scan)
    moving = [column for column in clocks if usual_step(column.values)]
    if moving and (clock is None or any(column.kind != "numbers" or _is_named_as_time(column) for column in moving)):
        clock = _clock(table, clocks, scan)
    elif clock is None and scan.reading.time and len(table.lines) > 1:
        for column in clocks:
            table.check_cells(column, "a number or a date")
        raise ReverieError(
            f"{table}: time never moves in {scan.reading.time!r}. Name another column, or give {with_flag('dt')}."
        )
    columns = [replace(column, kind="counter") if column in counters else column for column in table.columns]
    return replace(table, columns=columns, clock=clock)


def _stated_period(table: Table, scan: Scan) -> Clock | None:
    """A lone number, or a column that is filled in its first row only."""
    reading, count = scan.reading, len(table.lines)
    lone = {
        column.name: float(column.values[0])
        for column in table.columns
        if count > 2 and column.values.ndim == 1 and np.isnan(column.values[1]) and not column.is_filled[1:].any()
    }
    for name, value in (table.constants | lone).items():
        is_named = reading.time is not None and fold(name) == fold(reading.time)
        if value > 0 and (is_named or (not reading.time and fold(name) in (*_PERIODS, *_RATES))):
            period = 1 / value if fold(name) in _RATES else value * TIME_UNITS[reading.time_unit or "s"]
            scan.notes.remark(f"{name!r} is one number, which is taken to give the period: {period:g} s.")
            return Clock(period * np.arange(count), are_seconds=True)
    return None


def _clock(table: Table, candidates: list[Column], scan: Scan) -> Clock:
    reading = scan.reading

    def merit(column: Column) -> tuple[bool, bool, bool, int, int, bool]:
        steps = np.diff(column.values[:_JUDGED_ROWS])
        forward, back = int(np.sum(steps > 0)), int(np.sum(steps < 0))
        is_time = column.kind != "numbers" or _is_named_as_time(column)
        has_unit = _seconds_per_tick(column) is not None
        return forward + back > 0, is_time, has_unit, -min(forward, back), forward + back, _is_plainly_time(column)

    column = max(candidates, key=merit)
    times, name, used = column.values, repr(column.name) if column.name else "with no name", [column]
    days = next((each for each in candidates if each.kind == "dates" and not np.any(each.values % _DAY > 0)), None)
    hours = next((each for each in candidates if each.kind in ("dates", "durations") and each is not days), None)
    if days and hours and column in (days, hours):
        times, name = date_with_time(days.values, hours.values), f"{days.name!r} with {hours.name!r}"
        # Times of day that run on through midnight show which of day and month comes first.
        used = [days if np.any(np.abs(np.diff(days.values)) > _DAY) else replace(days, ambiguity=""), hours]
    for each in used:
        table.check_cells(each, "a number or a date like those around it")
    if reading.time_unit and column.kind != "numbers":
        raise ReverieError(f"{with_flag('time_unit')} does not apply to the dates in {table}. Leave it out.")
    scale = TIME_UNITS[reading.time_unit] if reading.time_unit else _seconds_per_tick(column, bool(reading.time))
    counts_in_ones = usual_step(times) == 1
    if scale is None and counts_in_ones and (reading.time or reading.resample) and not reading.dt:
        scale = 1.0
    if scale is not None:
        is_told = reading.time_unit or column.kind != "numbers" or _stated_unit(column)
        unit = next(name for name, seconds in TIME_UNITS.items() if seconds == scale)
        guess = f" Going by its size, it is in {unit}. If not, give {with_flag('time_unit')}."
        scan.notes.remark(f"Time is in the column {name}.{'' if is_told or reading.dt else guess}")
    elif not reading.dt:
        scan.notes.remark(
            f"The column {name} rises by {usual_step(times):g} a row, and does not say in what unit, so the period is "
            f"unknown. Give {with_flag('time_unit')}, such as s, ms or us, or give {with_flag('dt')}."
        )
    is_epoch = scale is not None and np.nanmax(times) * scale > 9e8
    # Dates that are counted in days have lost their last digits.
    seconds = np.round(times * _DAY, 2) if scale == _DAY else times * (scale or 1)
    return Clock(seconds, scale is not None, column.kind != "numbers" or bool(is_epoch))


def _stated_unit(column: Column) -> float | None:
    name = _words(column.name)
    found = _UNIT.search(name) if _is_named_as_time(column) or "/" not in name else None
    return UNITS.get(column.unit or (found[1] if found else ""))


def _seconds_per_tick(column: Column, is_named: bool = False) -> float | None:
    if column.kind != "numbers":
        return 1.0
    if unit := _stated_unit(column):
        return unit
    values, step = column.values[np.isfinite(column.values)][:_JUDGED_ROWS], usual_step(column.values)
    if not step:
        return None
    # A count from 1970 shows its unit by its size. Microseconds since a boot get that large too, in odd strides.
    for scale in (1.0, 1e-3, 1e-6, 1e-9):
        if 9e8 < values[0] * scale < 4e9 and (step * scale <= 600 or step * scale % 900 == 0):
            return scale
    # Spreadsheets count days from 1900, and MATLAB from the year 0. They come to whole seconds.
    if 30_000 < values[0] < 70_000 or 720_000 < values[0] < 760_000:
        is_round, is_round_as_days = (np.abs(at - np.rint(at)).max() < 0.01 for at in (values * 1e4, values * _DAY))
        if "date" in _words(column.name) or (is_round_as_days and not is_round):
            return _DAY
    # Nobody logs in fractions of a millisecond, or counts rows in fractions.
    is_clock = _is_named_as_time(column) or is_named or np.std(np.diff(values)) < 0.005 * step
    return 1.0 if step < 0.95 and is_clock else None


def with_calendar(table: Table, taken: Collection[Column]) -> tuple[Table, list[Column]]:
    """The table with a column of dates before any such as Year, Month, Day and Hour; and those."""
    free = (column for column in table.columns if column not in taken and column.kind == "numbers")
    parts = {name: each for each in free if (name := fold(each.name)) in ("year", "month", *_SECONDS)}
    parts = {name: each for name, each in parts.items() if each.values.ndim == 1 and each.is_complete}
    if len(parts) < 2:
        return table, []
    year, month = (parts[name].values if name in parts else usual for name, usual in (("year", 2000), ("month", 1)))
    months = np.clip(12 * (np.asarray(year) - 1970) + month - 1, -1e6, 1e6).astype("int64").astype("datetime64[M]")
    seconds = np.zeros(len(table.lines)) + months.astype("datetime64[s]").astype(float)
    seconds += sum(_SECONDS[name] * column.values for name, column in parts.items() if name in _SECONDS)
    # Another column may hold the rest of the time, in some form of its own.
    if 2 * np.sum(np.diff(seconds) > 0) < len(seconds):
        return table, list(parts.values())
    dates = Column(", ".join(column.name for column in parts.values()), seconds, "dates")
    return replace(table, columns=[dates, *table.columns]), list(parts.values())


def date_with_time(days: Times, times: Times) -> Times:
    """Midnight may be written as 24:00 of the day that it ends."""
    within = times % _DAY
    ends_its_day = (within == 0) & (np.diff(days, prepend=np.nan) == 0) & (np.diff(within, prepend=0) < 0)
    return days + within + _DAY * ends_its_day
