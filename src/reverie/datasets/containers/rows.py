"""An array whose rows stay in their file until they are needed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Shaped

Array = Shaped[np.ndarray, "rows ..."]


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
