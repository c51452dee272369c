"""Handing each process's episodes to all the others, through the run's folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from reverie.core import Episode
from reverie.datasets.storage.episode_file import episodes_in
from reverie.datasets.storage.episode_folder import EpisodeFolder, Pack
from reverie.distributed.process_group import ProcessGroup
from reverie.runs.folder import RunFolder

_ROWS_TO_SHARE = 1000


class Exchange:
    """Episodes are written as a lone process would write them. Rank 0 later moves their files, so none repeats."""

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
        """Everyone's new episodes with their files, in the same order for all. A few quick ones wait unless urgent."""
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
