"""Writing a run's episodes and rows of metrics, at once or in packs."""

from collections.abc import Sequence
from pathlib import Path

from reverie.core import Episode
from reverie.datasets.storage.episode_file import write_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.datasets.storage.packs import Pack
from reverie.files import remove
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import MetricsLog, Row


class Writer:
    """Rows wait for the episodes before them, so that the log is never ahead of the files."""

    def __init__(self, folder: RunFolder, packs: bool, rank: int) -> None:
        self.folder, self.log = EpisodeFolder(folder.episodes), MetricsLog(folder.metrics)
        self._arriving, self._packs, self._rank = folder.arriving, packs, rank
        self._pack = self._new_pack()
        self._rows: list[Row] = []
        self._unfinished: dict[int, Path] = {}

    def add_episodes(self, row: int, episodes: Sequence[Episode]) -> Path | None:
        """Their file, if they have one of their own."""
        if row in self._unfinished:
            # The copy becomes the file, so that at no moment are they lost, or there twice.
            self.flush()
            self.keep_unfinished(row, episodes)
            return self.folder.adopt(self._unfinished.pop(row), episodes)
        if not self._packs:
            return self.folder.add(*episodes)
        for episode in episodes:
            self._pack.add(episode)
        self.flush_if_due()
        return None

    def keep_unfinished(self, row: int, episodes: Sequence[Episode]) -> None:
        """What is in flight in one environment. A resume after a kill takes it as it stands."""
        self._unfinished[row] = self._arriving / f"unfinished-{self._rank}-{row}.npz"
        write_episode(self._unfinished[row], *episodes)

    def drop_unfinished(self, row: int) -> None:
        """Before its episodes are stored, so that none can be there twice."""
        if file := self._unfinished.pop(row, None):
            remove(file)

    def add_row(self, row: Row) -> None:
        if self._rank == 0:
            self._rows.append(row)
        if not self._pack.episodes:
            self.flush()

    def flush_if_due(self) -> None:
        if self._pack.is_due:
            self.flush()

    def flush(self) -> None:
        if (pack := self._pack).episodes:
            pack.seal()
            self._pack = self._new_pack()
            self.folder.adopt(pack.file, pack.episodes)
        rows, self._rows = self._rows, []
        for row in rows:
            self.log.write(row)

    def _new_pack(self) -> Pack:
        return Pack(self._arriving / "pack.npz", is_logged=True)
