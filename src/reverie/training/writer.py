"""Writing a run's episodes and rows of metrics, at once or in packs."""

import time
from pathlib import Path

from reverie.core import Episode
from reverie.data.episode_folder import EpisodeFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import MetricsLog, Row

SECONDS_PER_PACK, _ROWS_PER_PACK = 1.0, 10_000


class Writer:
    """A file costs milliseconds, and a model-free agent may end thousands of episodes in a second.

    Rows wait for the episodes before them, so that the log is never ahead of the files.
    """

    def __init__(self, folder: RunFolder, packs: bool, logs: bool) -> None:
        self.folder, self.log = EpisodeFolder(folder.episodes), MetricsLog(folder.metrics)
        self._patience, self._written_at = SECONDS_PER_PACK * packs, -float("inf")
        self._episodes: list[Episode] = []
        self._rows: list[Row] = []
        self._decisions, self._logs = 0, logs

    def add_episode(self, episode: Episode) -> Path | None:
        """Its file, if it has one yet."""
        self._episodes.append(episode)
        self._decisions += len(episode)
        return self.flush_if_due()

    def add_row(self, row: Row) -> None:
        self._rows += [row] * self._logs
        if not self._episodes:
            self.flush()

    def flush_if_due(self) -> Path | None:
        is_due = time.monotonic() - self._written_at >= self._patience or self._decisions >= _ROWS_PER_PACK
        return self.flush() if is_due else None

    def flush(self) -> Path | None:
        (episodes, rows), file = (self._episodes, self._rows), None
        if episodes:
            file, self._written_at = self.folder.add(*episodes), time.monotonic()
        self._episodes, self._rows, self._decisions = [], [], 0
        for row in rows:
            self.log.write(row)
        return file
