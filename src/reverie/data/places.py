"""Where windows lie in episodes: drawing places at random, and grouping lengths to save padding."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Another shape costs a compilation, so it must save at least this share of the rows that are computed.
_WORTHWHILE_SAVING = 0.15


class Place(NamedTuple):
    episode: int
    start: int
    rows: int


class Places:
    """Every window of some episodes, oldest first."""

    def __init__(self, window: int, favour_ends: bool) -> None:
        self._window, self._favour_ends = window, favour_ends
        self._episodes: list[tuple[int, int]] = []
        self._first_draws = [0]

    def __len__(self) -> int:
        return self._first_draws[-1]

    def add(self, episode: int, length: int) -> None:
        rows = min(self._window, length)
        self._episodes.append((episode, length))
        self._first_draws.append(len(self) + length - rows + 1 + 2 * self._overhang(rows))

    def __getitem__(self, draw: int) -> Place:
        index = bisect.bisect_right(self._first_draws, draw) - 1
        episode, length = self._episodes[index]
        rows = min(self._window, length)
        return Place(episode, min(max(draw - self._first_draws[index] - self._overhang(rows), 0), length - rows), rows)

    def _overhang(self, rows: int) -> int:
        """To favour the ends, a window is drawn as if it could hang over them, and is then slid inside."""
        return rows - 1 if self._favour_ends else 0


def bucket_edges(lengths: Sequence[int], window: int, most: int) -> list[int]:
    """Up to `most` batch lengths at quantiles of the episodes' lengths. The last is always the window."""
    rows, edges = np.minimum(lengths, window), [window]
    computed = window * len(rows)
    for edge in np.quantile(rows, np.arange(most - 1, 0, -1) / most, method="lower").tolist():
        saved = (edges[0] - edge) * np.sum(rows <= edge)
        if saved >= _WORTHWHILE_SAVING * computed:
            edges.insert(0, int(edge))
            computed -= saved
    return edges
