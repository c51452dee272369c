"""Dates whose parts lie in several columns."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from reverie.datasets.tables.table import Column, Table
from reverie.names import fold

Times = Float[np.ndarray, " rows"]

_DAY = 86_400
_SECONDS = {"day": _DAY, "doy": _DAY, "hour": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}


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
