"""A folder of episode files, numbered in the order in which they ended."""

import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from reverie.core import Episode
from reverie.data.episode_file import read_episode, write_episode
from reverie.data.unreadable import Unreadable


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
                yield file, read_episode(file)
            except Unreadable as error:
                warnings.warn(f"{str(error).rstrip('.')}. It was skipped.", stacklevel=2)

    def add(self, episode: Episode) -> Path:
        # Dreamer's loaders count rows by the last part of the name.
        file = self.path / f"{self.last_number + 1:08d}-{len(episode) + 1}.npz"
        write_episode(file, episode)
        self.last_number += 1
        return file


def number_of(file: Path) -> int:
    """0 for a file that Reverie did not name."""
    match = re.fullmatch(r"(\d+)-\d+", file.stem)
    return int(match[1]) if match else 0
