"""Arrays whose rows stay in their file until they are needed, and a file of such arrays by name."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from reverie.files import Unreadable

Array = Shaped[np.ndarray, "rows ..."]
MOST_ROWS = 2**28


@dataclass(frozen=True, slots=True)
class Rows:
    fetch: Callable[[int, int], Array]
    """Gives the source's rows from a start to a stop."""
    start: int
    stop: int
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def holding(array: Array) -> "Rows":
        return Rows(lambda start, stop: array[start:stop], 0, len(array), array.shape[1:], array.dtype)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        edges = np.cumsum([0, *map(len, parts)])

        def fetch(start: int, stop: int) -> Array:
            touched = range(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))
            return np.concatenate([parts[at][max(start - edges[at], 0) : stop - edges[at]].read() for at in touched])

        return Rows(fetch, 0, int(edges[-1]), parts[0].row_shape, parts[0].dtype)

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, part: slice) -> "Rows":
        start, stop, _ = part.indices(len(self))
        return replace(self, start=self.start + start, stop=self.start + max(start, stop))

    @property
    def nbytes(self) -> int:
        return len(self) * math.prod(self.row_shape) * self.dtype.itemsize

    def read(self) -> Array:
        return self.fetch(self.start, self.stop) if len(self) else np.empty((0, *self.row_shape), self.dtype)

    def map(self, change: Callable[[Array], Array]) -> "Rows":
        """`change` must treat each row alone, and take an array of no rows."""
        none = change(self[:0].read())
        return replace(self, fetch=lambda *span: change(self.fetch(*span)), row_shape=none.shape[1:], dtype=none.dtype)

    def astype(self, dtype: type) -> "Rows":
        return self.map(lambda values: values.astype(dtype))


Named = dict[str, Rows]


@dataclass(frozen=True)
class Arrays:
    """A file of named arrays, of which only the headers have been read."""

    path: Path
    rows: Named = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    """What each other key holds in place of rows of numbers."""
    constants: dict[str, float] = field(default_factory=dict)
    """The keys that hold one number."""
    texts: Named = field(default_factory=dict)
    """Those of the unusable keys that hold a string in each row."""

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

    def with_texts(self, keys: Collection[str]) -> "Arrays":
        """With those of the keys that hold text among the rows."""
        texts = {key: rows for key, rows in self.texts.items() if key in keys}
        unusable = {key: what for key, what in self.unusable.items() if key not in texts}
        return replace(self, rows=self.rows | texts, unusable=unusable)

    def select(self, names: Mapping[str, str]) -> "Arrays":
        """Only these keys, each under its new name."""
        rows = {names[key]: each for key, each in self.rows.items() if key in names}
        return Arrays(self.path, rows, {names[key]: what for key, what in self.unusable.items() if key in names})

    def without(self, keys: Collection[str]) -> "Arrays":
        return self.select({key: key for key in self.names if key not in keys})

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
