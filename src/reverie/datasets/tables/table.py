"""Named columns of one length, wherever they came from."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.datasets.containers.arrays import Array
from reverie.datasets.options import with_flag
from reverie.errors import ReverieError
from reverie.files import Unreadable
from reverie.names import fold, some

MOST_BYTES, MOST_COLUMNS = 2**31, 20_000


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Array
    """NaN is a blank, and infinity a cell that could not be read. Times are seconds, and each text has a code."""
    kind: Literal["numbers", "dates", "durations", "text", "observed text", "counter"] = "numbers"
    unit: str = ""
    texts: Any = None
    """For messages: what the cells hold, by row number."""
    ambiguity: str = ""
    """Why the cells can be read in two ways. It matters only if the column is used."""

    @cached_property
    def is_complete(self) -> bool:
        return bool(np.isfinite(self.values).all())

    @cached_property
    def is_filled(self) -> Bool[np.ndarray, " rows"]:
        return ~np.isnan(self.values).any(axis=tuple(range(1, self.values.ndim)))


class Clock(NamedTuple):
    times: Float[np.ndarray, " rows"]
    are_seconds: bool
    are_dates: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: list[Column]
    lines: Int[np.ndarray, " rows"]
    """Each row's number: in a file from 1, as an editor shows it, and in an array from 0."""
    sheet: str = ""
    constants: dict[str, float] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    is_cut: bool = False
    """The file ends in the middle of the last row."""
    clock: Clock | None = None

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    @property
    def listing(self) -> str:
        return some((column.name for column in self.columns if column.name), 40)

    def find(self, name: str) -> list[Column]:
        alike = self._by_name.get(fold(name), [])
        return [column for column in alike if column.name == name] or alike

    def column(self, name: str) -> Column:
        if not (found := self.find(name)):
            is_plain = name.isascii() or self.listing.isascii()
            hint = "" if is_plain else f" If those are garbled, give {with_flag('encoding')}."
            raise Unreadable(f"{self} has no column {name!r}. Choose from {self.listing}.{hint}")
        if len(found) > 1:
            raise ReverieError(f"{self} has {len(found)} columns called {name!r}. Rename all but one.")
        return found[0]

    def with_rows(self, rows: slice | Int[np.ndarray, " kept"]) -> "Table":
        columns = [replace(column, values=column.values[rows]) for column in self.columns]
        clock = self.clock and self.clock._replace(times=self.clock.times[rows])
        return replace(self, columns=columns, lines=self.lines[rows], clock=clock)

    def check_cells(self, column: Column, wanted: str = "a number") -> None:
        if column.ambiguity:
            raise ReverieError(f"{self}, {column.ambiguity}")
        if column.kind == "text" or not column.is_complete:
            bad = np.argwhere(column.is_filled if column.kind == "text" else np.isinf(column.values))
            if len(bad):
                raise self.bad_cell(bad[0, 0], column, wanted)

    def bad_cell(self, row: int, column: Column, wanted: str) -> ReverieError:
        unknown = "text" if column.kind == "text" else "inf"
        text = unknown if column.texts is None else str(column.texts.get(self.lines[row]))
        return ReverieError(
            f"{self}, row {self.lines[row]}, column {column.name!r} "
            f"{f'holds {text[:40]!r}' if column.is_filled[row] else 'is blank'}. Put {wanted} there, or remove the row."
        )

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        alike = defaultdict(list)
        for column in self.columns:
            alike[fold(column.name)].append(column)
        return alike


def check_size(path: Path, size: int = 0, columns: int = 0) -> None:
    if size > MOST_BYTES:
        raise Unreadable(f"{path} is larger than a table's limit of {MOST_BYTES / 2**30:g} GiB. Split it.")
    if columns > MOST_COLUMNS:
        raise Unreadable(
            f"{path} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Save those that matter, "
            "with a row for each time."
        )
