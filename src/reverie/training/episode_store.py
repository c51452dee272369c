"""Writing a run's episodes to its folder, so that a kill loses none that has ended."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from reverie.datasets.storage.episode_file import episodes_in, write_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, Pack
from reverie.distributed.process_group import ProcessGroup
from reverie.episode import Episode
from reverie.files import remove
from reverie.runs.folder import RunFolder

_ROWS_TO_SHARE = 1000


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
            # The unfinished copy is removed first, so that no episode can be there twice.
            if row in self._unfinished:
                remove(self._unfinished.pop(row))
            for episode in episodes:
                self.exchange.add(episode)
            return []
        if row in self._unfinished:
            # The unfinished copy is renamed, so that a kill can neither lose the episodes nor store them twice.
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
        """Write a copy of one environment's unfinished episodes, for a resume after a kill."""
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


class Exchange:
    """Hands each process's episodes to all the others, through the run's folder.

    Each process writes its own files, as a lone one would. Rank 0 later moves them, so no episode is stored twice.
    """

    def __init__(self, folder: RunFolder, stored: EpisodeFolder, process_group: ProcessGroup, packs: bool) -> None:
        self.steps = self.decisions = 0
        """Of this process's episodes that the others do not have yet."""
        self._inbox, self._stored, self._process_group, self._packs = folder.arriving, stored, process_group, packs
        self._written, self._taken = 0, [0] * process_group.size
        self._pack = Pack(self._file(process_group.rank, 0), is_logged=packs)

    def add(self, episode: Episode) -> None:
        self._pack.add(episode)
        self.steps, self.decisions = self.steps + episode.steps, self.decisions + len(episode)
        self._flush_if_due()

    def flush(self) -> None:
        if self._pack.episodes:
            self._pack.seal()
            self._written += 1
            self._pack = Pack(self._file(self._process_group.rank, self._written), is_logged=self._packs)

    def share(self, is_urgent: bool) -> list[tuple[Path, Episode]]:
        """Everyone's new episodes with their files, in the same order for all. Small packs wait unless urgent."""
        self._flush_if_due()
        offered = self._taken[self._process_group.rank]
        if is_urgent or not self._packs or self.decisions >= _ROWS_TO_SHARE:
            self.flush()
            offered, self.steps, self.decisions = self._written, 0, 0
        before, self._taken = self._taken, self._process_group.all_gather(np.int32(offered)).tolist()
        files = [
            self._file(rank, number)
            for rank, numbers in enumerate(map(range, before, self._taken))
            for number in numbers
        ]
        if not files:
            return []
        packs = {file: episodes_in(file) for file in files}
        self._process_group.wait()
        with self._process_group.rank_zero_first():
            return list(self._adopt(packs))

    def _flush_if_due(self) -> None:
        if self._pack.is_due:
            self.flush()

    def _adopt(self, packs: dict[Path, list[Episode]]) -> Iterator[tuple[Path, Episode]]:
        for file, episodes in packs.items():
            place = self._stored.adopt(file if self._process_group.is_rank_zero else None, episodes)
            yield from ((place, episode) for episode in episodes)

    def _file(self, rank: int, number: int) -> Path:
        return self._inbox / f"{rank:05d}-{number:09d}.npz"
