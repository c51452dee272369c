"""A file of named arrays, of which only the headers have been read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from reverie.datasets.containers.rows import Array, Rows
from reverie.datasets.unreadable import Unreadable

MOST_ROWS = 2**28


@dataclass(frozen=True)
class Arrays:
    path: Path
    rows: dict[str, Rows] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    """What each other key holds in place of rows of numbers."""
    constants: dict[str, float] = field(default_factory=dict)
    """The keys that hold one number."""

    @staticmethod
    def holding(path: Path, named: Mapping[str, Array]) -> "Arrays":
        arrays = Arrays(path)
        for key, values in named.items():
            if values.dtype.kind in "buif" and values.ndim:
                arrays.rows[key] = Rows.holding(values)
            else:
                arrays.unusable[key] = "not rows of numbers"
        return arrays

    def __contains__(self, key: str) -> bool:
        return key in self.rows or key in self.unusable

    def __getitem__(self, key: str) -> Rows:
        if key in self.unusable:
            raise Unreadable(f"{self.path}: {key!r} is {self.unusable[key]}. Save it as a plain array of numbers.")
        if key not in self.rows:
            raise Unreadable(f"{self.path} has no array {key!r}, which its format needs. Save it with one.")
        return self.rows[key]

    @property
    def names(self) -> list[str]:
        return [*self.rows, *self.unusable]

    def checked(self) -> "Arrays":
        """A header costs nothing to write, so a tiny file can claim rows that would fill the memory."""
        filled = max((len(rows) for rows in self.rows.values() if rows.nbytes), default=0)
        for key, rows in self.rows.items():
            shape = (len(rows), *rows.row_shape)
            if not rows.nbytes and len(rows) > filled + 1:
                raise Unreadable(f"{self.path}: {key!r} has the shape {shape}, so it holds no numbers. Save it again.")
            if len(rows) > MOST_ROWS:
                raise Unreadable(
                    f"{self.path}: {key!r} has the shape {shape}, and the limit is {MOST_ROWS:,} rows. "
                    "Save it as several files."
                )
        return self

    def without(self, keys: Collection[str]) -> "Arrays":
        rows = {key: each for key, each in self.rows.items() if key not in keys}
        return Arrays(self.path, rows, {key: what for key, what in self.unusable.items() if key not in keys})

    def has(self, *keys: str) -> bool:
        return all(key in self for key in keys)

    def sized(self, key: str, count: int) -> Rows:
        if len(self[key]) != count:
            raise Unreadable(f"{self.path}: {key!r} has {len(self[key]):,} rows. Save it with {count:,}.")
        return self[key]

    def numbers(self, key: str, count: int) -> Rows:
        """One number a row, whether it was saved as [N] or as [N, 1]."""
        rows = self.sized(key, count)
        if any(size != 1 for size in rows.row_shape):
            raise Unreadable(f"{self.path}: {key!r} has rows of shape {rows.row_shape}. Save one number a row.")
        return rows.map(np.ravel) if rows.row_shape else rows

    def flags(self, key: str, count: int) -> Bool[np.ndarray, " rows"]:
        """All False where the key is absent."""
        return self.numbers(key, count).read() != 0 if key in self else np.zeros(count, bool)
