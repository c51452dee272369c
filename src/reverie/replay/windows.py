"""Episodes as packed rows, the replay buffer that holds them, and windows of them as batches."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Shaped, UInt8

from reverie.core import Batch, Step
from reverie.files import cannot_write

Rows = Shaped[np.ndarray, " rows"]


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
    dtype = windows[0].dtype
    rows = np.empty((length, len(windows), dtype.itemsize), np.uint8)
    for index, window in enumerate(windows):
        plain = window.view(np.uint8).reshape(len(window), -1)
        rows[: len(window), index], rows[len(window) :, index] = plain, plain[-1]
    return Batch(unpack_steps(rows, dtype), np.arange(length)[:, None] < np.array([len(window) for window in windows]))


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
        try:
            self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder)  # noqa: SIM115
            self._scratch.seek(self._first_rows[episode] * self._dtype.itemsize)
            self._scratch.write(self._in_memory[episode].tobytes())
            self._scratch.flush()
        except OSError as error:
            raise cannot_write(self._scratch_folder, error) from error
        self.bytes_in_memory -= self._in_memory.pop(episode).nbytes
