"""A column of numbers, dates or clock times, as seconds."""

import contextlib
import functools
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
from jaxtyping import Float

from reverie.data.tables.numbers import numbers_in
from reverie.data.tables.table import Table, folded
from reverie.errors import ReverieError

Seconds = Float[np.ndarray, " rows"]

_DAY = 86_400
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\u03bcs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hours"), 3600.0),
    **dict.fromkeys(("d", "days"), float(_DAY)),
}
_UNIT = re.compile(rf"[ (\[/]+({'|'.join(_UNITS)})[)\]]?$")
_TIME_NAMES = ("time", "timestamp", "time stamp", "datetime", "date time", "t", "date")
_CLOCK = re.compile(r"(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?)")
_HOURS_AND_MINUTES = re.compile(r"([01]?\d|2[0-3]):\d\d|24:00")
_LOCAL_DATE = re.compile(
    r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})[ ,T]*(?:(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?)? ?([AP]M)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"\b({'|'.join(_MONTHS)})[a-z]*", re.IGNORECASE)
_DATE_ORDERS = ("ymd", "dmy", "mdy")


def obvious_time_columns(table: Table) -> list[int]:
    """The likeliest first."""
    bare = [_UNIT.sub("", folded(name)) for name in table.names]
    return [column for name in _TIME_NAMES for column, each in enumerate(bare) if each == name]


def seconds_in(table: Table, column: int) -> Seconds:
    """NaN for each cell that is not a time."""
    cells = table.columns[column]
    first = next(filter(None, cells), "")
    if _CLOCK.fullmatch(first):
        seconds = _parsed(cells.tolist(), _clock)
        return _past_midnight(seconds * 60 if _are_hours_and_minutes(cells.tolist(), table.names[column]) else seconds)
    if re.match(r"\d{4}-\d\d-\d\d|\d{8}T", first):
        return _parsed(cells.tolist(), _iso_date)
    if _MONTH.search(first):
        return _parsed(cells.tolist(), _worded_date)
    if _LOCAL_DATE.fullmatch(first.upper()):
        return _local_dates(table, column)
    numbers = numbers_in(table, column)
    if unit := _UNIT.search(folded(table.names[column])):
        return numbers * _UNITS[unit[1]]
    if _are_spreadsheet_dates(numbers, table.names[column]):
        return np.round(numbers * _DAY, 2)
    # A count from 1970 shows its unit by its size.
    return numbers * next((scale for scale in (1e-3, 1e-6, 1e-9) if 9e8 < numbers[0] * scale < 4e9), 1.0)


def _parsed(cells: list[str], parse: Callable[[str], float]) -> Seconds:
    seconds = np.full(len(cells), math.nan)
    for row, cell in enumerate(cells):
        with contextlib.suppress(ValueError, OverflowError):
            seconds[row] = parse(cell)
    return seconds


def _clock(cell: str) -> float:
    if not (match := _CLOCK.fullmatch(cell)):
        return math.nan
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))


def _are_hours_and_minutes(cells: list[str], name: str) -> bool:
    """As ISO 8601 and spreadsheets read 10:05, unless a fraction, a 24th minute or the name shows a stopwatch."""
    return "mm:ss" not in folded(name) and all(_HOURS_AND_MINUTES.fullmatch(cell) for cell in cells if cell)


def _past_midnight(seconds: Seconds) -> Seconds:
    return seconds + _DAY * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -0.9 * _DAY)


def _iso_date(cell: str) -> float:
    moment = datetime.fromisoformat(cell.removesuffix(" UTC"))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _local_date(order: str, cell: str) -> float:
    match = _LOCAL_DATE.fullmatch(cell.upper())
    if not match or (len(match[1]) == 4) != (order == "ymd"):
        return math.nan
    year, month, day = (int(match[order.index(part) + 1]) for part in "ymd")
    hour = int(match[4] or 0) % 12 + 12 * (match[7] == "PM") if match[7] else int(match[4] or 0)
    moment = datetime(year + 2000 * (year < 100), month, day, hour, int(match[5] or 0), tzinfo=UTC)
    return moment.timestamp() + float((match[6] or "0").replace(",", "."))


def _worded_date(cell: str) -> float:
    """Such as 1 March 2024, Mar 1, 2024 10:00 PM, or 01-Mar-24."""
    if not (month := _MONTH.search(cell)):
        return math.nan
    clock = re.search(r"\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?", cell, re.IGNORECASE)
    day, year = re.findall(r"\d+", cell.replace(clock[0], "") if clock else cell)
    day, year = (year, day) if len(day) == 4 else (day, year)
    return _local_date("dmy", f"{day}/{_MONTHS.index(month[1].lower()) + 1}/{year} {clock[0] if clock else ''}")


def _are_spreadsheet_dates(numbers: Seconds, name: str) -> bool:
    """Days since 1900. Unless the name says so, they must be whole seconds that would be odd fractions as seconds."""
    if not np.all((numbers > 30_000) & (numbers < 70_000)):
        return False
    is_whole, is_whole_as_days = (np.abs(each - np.rint(each)).max() < 0.01 for each in (numbers * 1e4, numbers * _DAY))
    return folded(name).startswith("date") or bool(is_whole_as_days and not is_whole)


def _local_dates(table: Table, column: int) -> Seconds:
    """Only the time between rows matters, so day and month may be ambiguous as long as that is not."""
    cells = table.columns[column].tolist()
    readings = [_parsed(cells, functools.partial(_local_date, order)) for order in _DATE_ORDERS]
    best, other, _ = sorted(readings, key=lambda seconds: np.isnan(seconds).sum())
    differs = np.abs(np.diff(best) - np.diff(other)) > 1e-3
    if np.isnan(other).sum() > np.isnan(best).sum() or not differs.any():
        return best
    # In the wrong order, a log of hours or less leaps a month at midnight.
    shortest = min(best, other, key=lambda seconds: np.nanmax(np.abs(np.diff(seconds))))
    if np.nanmax(np.abs(np.diff(shortest))) < _DAY:
        return shortest
    row = int(differs.argmax()) + 1
    raise ReverieError(
        f"{table.path}, row {table.lines[row]}, column {table.names[column]!r} holds {cells[row]!r}, in which either "
        "the day or the month may come first. Write dates like 2024-01-31."
    )
