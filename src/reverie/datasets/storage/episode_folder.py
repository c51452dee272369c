"""A folder of episodes, numbered in the order in which they ended. A file of several has its last one's number."""

import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from reverie.core import Episode
from reverie.datasets.containers.npz import open_npz
from reverie.datasets.storage.episode_file import episodes_in, tracks_in, write_episode
from reverie.datasets.unreadable import Unreadable
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.files import move


class EpisodeFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def last_number(self) -> int:
        return max(map(number_of, self.files()), default=0)

    def files(self) -> list[Path]:
        visible = (file for file in self.path.glob("*.npz") if not file.name.startswith("."))
        return sorted(visible, key=lambda file: (number_of(file), file.name))

    def read(self, newest_first: bool = False) -> Iterator[tuple[Path, Episode]]:
        """A file that cannot be read is named in a warning, and left where it is."""
        files = self.files()
        for file in reversed(files) if newest_first else files:
            try:
                tracks = tracks_in(open_npz(file))
                yield from ((file, track.load()) for track in (reversed(tracks) if newest_first else tracks))
            except Unreadable as error:
                warnings.warn(f"{str(error).rstrip('.')}. It was skipped.", stacklevel=2)

    def own_files(self) -> list[Path]:
        return [file for file in self.files() if number_of(file)]

    def read_whole(self) -> list[Episode] | None:
        """None if any of Reverie's files cannot be read."""
        try:
            return [episode for file in self.own_files() for episode in episodes_in(file)]
        except Unreadable:
            return None

    def add(self, *episodes: Episode) -> Path:
        write_episode(self._next_file(episodes), *episodes)
        return self.adopt(None, episodes)

    def adopt(self, source: Path | None, episodes: Sequence[Episode]) -> Path:
        """Move their file here. With no source, something else has put it in its place."""
        file = self._next_file(episodes)
        if source:
            move(source, file)
        self.last_number += len(episodes)
        return file

    def _next_file(self, episodes: Sequence[Episode]) -> Path:
        # Dreamer's loaders count rows by the last part of the name.
        return self.path / f"{self.last_number + len(episodes):08d}-{sum(len(each) + 1 for each in episodes)}.npz"


def number_of(file: Path) -> int:
    """0 for a file that Reverie did not name."""
    match = re.fullmatch(r"(\d+)-\d+", file.stem)
    return int(match[1]) if match else 0


def stored_episodes(
    folder: EpisodeFolder, env_spec: EnvironmentSpec, newest_first: bool = False
) -> Iterator[tuple[Path, Episode]]:
    for file, episode in folder.read(newest_first):
        if env_spec.fits(episode):
            yield file, episode
        else:
            difference = "other observations, actions or timing than this run"
            warnings.warn(f"{file} has {difference}. It was skipped.", stacklevel=2)
