"""Replay: random windows of past episodes, within a budget of memory."""

import bisect
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Shaped

from reverie.core import Batch, Step
from reverie.files import cannot_write

Rows = Shaped[np.ndarray, " rows"]


class Replay:
    """The oldest episodes move to an unpacked scratch file, from which a window is one short read.

    What is sampled does not depend on the budget. The file has no name, so it goes when the process does.
    """

    def __init__(self, window: int, budget_bytes: float, scratch_folder: Path, favour_ends: bool = True) -> None:
        self.bytes_in_memory = 0
        self._window = window
        self._favour_ends = favour_ends
        self._budget_bytes = budget_bytes
        self._scratch_folder = scratch_folder
        self._scratch: IO[bytes] | None = None
        self._dtype = np.dtype([])
        self._in_memory: dict[int, Rows] = {}
        self._first_rows = [0]
        self._first_draws = [0]

    def __len__(self) -> int:
        return len(self._first_rows) - 1

    def add(self, steps: Step) -> None:
        """Take one episode's arrivals."""
        rows = _packed(steps)
        self._dtype, count = rows.dtype, min(self._window, len(rows))
        self._in_memory[len(self)] = rows
        self._first_rows.append(self._first_rows[-1] + len(rows))
        self._first_draws.append(self._first_draws[-1] + len(rows) - count + 1 + 2 * self._overhang(count))
        self.bytes_in_memory += rows.nbytes
        while self.bytes_in_memory > self._budget_bytes:
            self._spill_oldest()

    def sample(self, rng: np.random.Generator, batch_size: int) -> Batch:
        windows = []
        for draw in rng.integers(self._first_draws[-1], size=batch_size).tolist():
            episode = bisect.bisect_right(self._first_draws, draw) - 1
            length = self._first_rows[episode + 1] - self._first_rows[episode]
            count = min(self._window, length)
            start = min(max(draw - self._first_draws[episode] - self._overhang(count), 0), length - count)
            windows.append(self._read(episode, start, count))
        return _padded(windows, self._window)

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    def _overhang(self, count: int) -> int:
        """To favour the ends, a window is drawn as if it could hang over them, and is then slid inside."""
        return count - 1 if self._favour_ends else 0

    def _read(self, episode: int, start: int, count: int) -> Rows:
        if episode in self._in_memory:
            return self._in_memory[episode][start : start + count]
        assert self._scratch
        self._scratch.seek((self._first_rows[episode] + start) * self._dtype.itemsize)
        return np.frombuffer(self._scratch.read(count * self._dtype.itemsize), self._dtype)

    def _spill_oldest(self) -> None:
        episode = len(self) - len(self._in_memory)
        try:
            self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder)  # noqa: SIM115
            self._scratch.seek(self._first_rows[episode] * self._dtype.itemsize)
            self._scratch.write(self._in_memory[episode].tobytes())
            self._scratch.flush()
        except OSError as error:
            raise cannot_write(self._scratch_folder, error) from error
        self.bytes_in_memory -= self._in_memory.pop(episode).nbytes


def openings(episodes: Sequence[Step], window: int) -> Batch:
    """The first rows of each episode, as one batch."""
    return _padded([_packed(steps)[:window] for steps in episodes], window)


def _packed(steps: Step) -> Rows:
    """One record for each row, so that a window is contiguous."""
    columns = steps.columns()
    dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()], align=True)
    rows = np.zeros(len(columns["reward"]), dtype)
    for name, column in columns.items():
        rows[name] = column
    return rows


def _padded(windows: Sequence[Rows], length: int) -> Batch:
    """Padding repeats a window's last row, so that networks only ever see ordinary values."""
    dtype = windows[0].dtype
    rows = np.empty((length, len(windows), dtype.itemsize), np.uint8)
    for index, window in enumerate(windows):
        plain = window.view(np.uint8).reshape(len(window), -1)
        rows[: len(window), index], rows[len(window) :, index] = plain, plain[-1]
    records = rows.view(dtype)[..., 0]
    steps = Step.from_columns({name: np.ascontiguousarray(records[name]) for name in dtype.names or ()})
    return Batch(steps, np.arange(length)[:, None] < np.array([len(window) for window in windows]))
