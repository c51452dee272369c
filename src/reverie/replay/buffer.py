"""Replay: episodes whose windows are quick to read, within a budget of memory."""

import tempfile
from pathlib import Path
from typing import IO

import numpy as np

from reverie.core import Step
from reverie.files import cannot_write
from reverie.replay.windows import Rows, pack_steps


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
        """Take one episode's arrivals."""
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
