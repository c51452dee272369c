"""Where windows lie in episodes: drawing places at random, and grouping lengths to save padding."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# Another shape costs a compilation, so it must save at least this share of the rows that are computed.
_WORTHWHILE_SAVING = 0.15
_WINDOWS_OF_LEAD = 2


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

    def count_before(self, episode: int) -> int:
        return self._first_draws[bisect.bisect_left(self._episodes, (episode, 0))]

    def __getitem__(self, draw: int) -> Place:
        index = bisect.bisect_right(self._first_draws, draw) - 1
        episode, length = self._episodes[index]
        rows = min(self._window, length)
        return Place(episode, min(max(draw - self._first_draws[index] - self._overhang(rows), 0), length - rows), rows)

    def draws_of(self, place: Place) -> range:
        """The draws that give this place. There are none if its episode is not among these."""
        index = bisect.bisect_left(self._episodes, (place.episode, 0))
        if index == len(self._episodes) or self._episodes[index][0] != place.episode:
            return range(0)
        first, stop = self._first_draws[index : index + 2]
        draw = first + self._overhang(place.rows) + place.start
        is_last = place.start + place.rows == self._episodes[index][1]
        return range(draw if place.start else first, stop if is_last else draw + 1)

    def _overhang(self, rows: int) -> int:
        """To favour the ends, a window is drawn as if it could hang over them, and is then slid inside."""
        return rows - 1 if self._favour_ends else 0


class RewardChanges:
    """Windows that lead up to a change of reward, which in a sparse task uniform draws seldom show."""

    def __init__(self) -> None:
        self._within: list[Float[np.ndarray, " rows"]] = []
        self._totals = [0.0]
        self._rows = self._changes = 0

    @property
    def rarity(self) -> float:
        """The share of rows with no change, or 0 if there is none to draw. Dense rewards need no help."""
        return 1 - self._changes / self._rows if self._changes else 0.0

    def add(self, rewards: Float[np.ndarray, " rows"]) -> None:
        """An episode's first row has no reward, so the second is no change."""
        sizes = np.abs(np.diff(rewards[1:].astype(float)))
        self._within.append(np.cumsum(np.r_[0, 0, sizes][: len(rewards)]))
        self._totals.append(self._totals[-1] + self._within[-1][-1])
        self._rows, self._changes = self._rows + len(sizes), self._changes + int(np.count_nonzero(sizes))

    def draw(self, rng: np.random.Generator, window: int) -> Place:
        """A change is drawn in proportion to its size."""
        mark = self._totals[-1] * (1 - rng.random())
        episode = bisect.bisect_left(self._totals, mark) - 1
        row, length = np.searchsorted(self._within[episode], mark - self._totals[episode]), len(self._within[episode])
        start = max(0, min(int(row - rng.integers(1, _WINDOWS_OF_LEAD * window)), length - window))
        return Place(episode, start, min(window, length))

    def probability(self, place: Place, window: int) -> float:
        """Of `draw` giving this place. An episode's first and last windows also stand for those that overhang it."""
        within, leads = self._within[place.episode], _WINDOWS_OF_LEAD * window - 1
        is_last = place.start + place.rows == len(within)
        starts = np.arange(place.start or -leads, len(within) if is_last else place.start + 1)
        ahead = within.take(starts + leads, mode="clip") - within.take(starts, mode="clip")
        return float(ahead.sum() / (self._totals[-1] * leads))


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
