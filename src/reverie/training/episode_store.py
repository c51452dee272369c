"""Writing a run's episodes to its folder, so that a kill loses none that has ended."""

from collections.abc import Sequence
from pathlib import Path

from reverie.core import Episode
from reverie.datasets.storage.episode_file import write_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, Pack
from reverie.distributed.exchange import Exchange
from reverie.distributed.process_group import ProcessGroup
from reverie.files import remove
from reverie.runs.folder import RunFolder


class EpisodeStore:
    """With `packs`, several episodes share a file. With several processes, episodes go by way of the exchange."""

    def __init__(self, folder: RunFolder, process_group: ProcessGroup, packs: bool) -> None:
        self.folder = EpisodeFolder(folder.episodes)
        self.exchange = Exchange(folder, self.folder, process_group, packs)
        self._arriving, self._packs, self._process_group = folder.arriving, packs, process_group
        self._pack = Pack(self._arriving / "pack.npz", is_logged=True)
        self._unfinished: dict[int, Path] = {}

    @property
    def has_open_pack(self) -> bool:
        return bool(self._pack.episodes)

    def add(self, row: int, episodes: Sequence[Episode]) -> list[tuple[Path | None, Episode]]:
        """Store an episode or a trial. Returns what can be learned from now, with its file if it has one."""
        if self._process_group.size > 1:
            # The copy goes first, so that no episode can be there twice.
            if row in self._unfinished:
                remove(self._unfinished.pop(row))
            for episode in episodes:
                self.exchange.add(episode)
            return []
        if row in self._unfinished:
            # The copy becomes the file, so that at no moment are they lost, or there twice.
            self.flush()
            self.keep_unfinished(row, episodes)
            file = self.folder.adopt(self._unfinished.pop(row), episodes)
        elif self._packs:
            for episode in episodes:
                self._pack.add(episode)
            self.flush_if_due()
            file = None
        else:
            file = self.folder.add(*episodes)
        return [(file, episode) for episode in episodes]

    def keep_unfinished(self, row: int, episodes: Sequence[Episode]) -> None:
        """Write a copy of what is in flight in one environment, which a resume after a kill takes as it stands."""
        self._unfinished[row] = self._arriving / f"unfinished-{self._process_group.rank}-{row}.npz"
        write_episode(self._unfinished[row], *episodes)

    def flush_if_due(self) -> None:
        if self._pack.is_due:
            self.flush()

    def flush(self) -> None:
        self.exchange.flush()
        if (pack := self._pack).episodes:
            pack.seal()
            self._pack = Pack(pack.file, is_logged=True)
            self.folder.adopt(pack.file, pack.episodes)
