"""Windows of episodes: the replay buffer that holds their rows, where they are drawn, and padding them into batches."""

import bisect
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from reverie.core import Batch, Step
from reverie.files import writing

Rows = Shaped[np.ndarray, " rows"]
# Another shape costs a compilation, so it must save at least this share of the rows that are computed.
_WORTHWHILE_SAVING = 0.15
_WINDOWS_OF_LEAD = 2


def spread_over(episodes: Sequence[Step], window: int, most: int) -> Batch:
    """Up to `most` evenly spaced windows. The first starts the first episode."""
    rows = [pack_steps(steps) for steps in episodes]
    starts = [(each, start) for each in rows for start in range(max(len(each) - window, 0) + 1)]
    chosen = np.linspace(0, len(starts) - 1, min(most, len(starts))).round().astype(int)
    return pad_windows([starts[index][0][starts[index][1] :][:window] for index in chosen], window)


def pack_steps(steps: Step) -> Rows:
    """One record for each row, so that a window is contiguous."""
    columns = steps.columns()
    dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()], align=True)
    rows = np.zeros(len(columns["reward"]), dtype)
    for name, column in columns.items():
        rows[name] = column
    return rows


def pad_windows(windows: Sequence[Rows], length: int) -> Batch:
    """Padding repeats a window's last row, so that networks only ever see ordinary values."""
    dtype, lengths, times = windows[0].dtype, np.array(list(map(len, windows))), np.arange(length)[:, None]
    # NumPy copies records field by field, and plain bytes far sooner.
    joined = np.frombuffer(b"".join(window.tobytes() for window in windows), np.uint8).reshape(-1, dtype.itemsize)
    rows = joined[np.cumsum(lengths) - lengths + np.minimum(times, lengths - 1)]
    return Batch(unpack_steps(rows, dtype), times < lengths)


def unpack_steps(rows: UInt8[np.ndarray, "*batch bytes"], dtype: np.dtype[Any]) -> Step:
    records = rows.view(dtype)[..., 0]
    return Step.from_columns({name: np.ascontiguousarray(records[name]) for name in dtype.names or ()})


class Replay:
    """The oldest episodes move to an unpacked scratch file, from which a window is one short read.

    The file has no name, so it goes when the process does.
    """

    def __init__(self, budget_bytes: float, scratch_folder: Path) -> None:
        self.bytes_in_memory = 0
        self._budget_bytes = budget_bytes
        self._scratch_folder = scratch_folder
        self._scratch: IO[bytes] | None = None
        self._dtype = np.dtype([])
        self._in_memory: dict[int, Rows] = {}
        self._first_rows = [0]

    def __len__(self) -> int:
        return len(self._first_rows) - 1

    def add(self, steps: Step) -> None:
        """Take one episode's timesteps."""
        rows = pack_steps(steps)
        self._dtype = rows.dtype
        self._in_memory[len(self)] = rows
        self._first_rows.append(self._first_rows[-1] + len(rows))
        self.bytes_in_memory += rows.nbytes
        while self.bytes_in_memory > self._budget_bytes:
            self._spill_oldest()

    def read(self, episode: int, start: int, count: int) -> Rows:
        if episode in self._in_memory:
            return self._in_memory[episode][start : start + count]
        assert self._scratch
        self._scratch.seek((self._first_rows[episode] + start) * self._dtype.itemsize)
        return np.frombuffer(self._scratch.read(count * self._dtype.itemsize), self._dtype)

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    def _spill_oldest(self) -> None:
        episode = len(self) - len(self._in_memory)
        with writing(self._scratch_folder):
            self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder)  # noqa: SIM115
            self._scratch.seek(self._first_rows[episode] * self._dtype.itemsize)
            self._scratch.write(self._in_memory[episode].tobytes())
            self._scratch.flush()
        self.bytes_in_memory -= self._in_memory.pop(episode).nbytes


class Place(NamedTuple):
    episode: int
    start: int
    rows: int


class Places:
    """Every window of some episodes, oldest first.

    To favour the ends, windows may hang over them. One that hangs over a start slides inside. One that hangs over an
    end is cut short: if endings came only in a window's last row, a memory could foresee them by counting rows.
    """

    def __init__(self, window: int, favour_ends: bool) -> None:
        self._window, self._favour_ends = window, favour_ends
        self._episodes: list[tuple[int, int]] = []
        self._first_draws = [0]

    def __len__(self) -> int:
        return self._first_draws[-1]

    def add(self, episode: int, length: int) -> None:
        self._episodes.append((episode, length))
        self._first_draws.append(len(self) + self._overhang(length) + self._last_start(length) + 1)

    def count_before(self, episode: int) -> int:
        return self._first_draws[bisect.bisect_left(self._episodes, (episode, 0))]

    def __getitem__(self, draw: int) -> Place:
        index = bisect.bisect_right(self._first_draws, draw) - 1
        episode, length = self._episodes[index]
        start = max(draw - self._first_draws[index] - self._overhang(length), 0)
        return Place(episode, start, min(self._window, length - start))

    def draws_of(self, place: Place) -> range:
        """The draws that give this place. There are none if its episode is not among these."""
        index = bisect.bisect_left(self._episodes, (place.episode, 0))
        if index == len(self._episodes) or self._episodes[index][0] != place.episode:
            return range(0)
        first = self._first_draws[index]
        draw = first + self._overhang(self._episodes[index][1]) + place.start
        return range(draw if place.start else first, draw + 1)

    def _overhang(self, length: int) -> int:
        """The further draws of the first window. An episode that fits in one window has those of both its ends."""
        if not self._favour_ends:
            return 0
        return self._window - 1 if length > self._window else 2 * (length - 1)

    def _last_start(self, length: int) -> int:
        return length - 2 if self._favour_ends and length > self._window else max(length - self._window, 0)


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
        if place.rows < min(window, len(within)):
            return 0.0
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
