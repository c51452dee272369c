"""A folder of episodes, numbered in the order in which they ended.

Quick episodes are packed into one file, which has its last one's number. Those that a killed run had not yet moved
into the folder are recovered before it is read.
"""

import contextlib
import re
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

import filelock

from reverie.datasets.containers.npz import open_npz
from reverie.datasets.storage.episode_file import episodes_in, tracks_in, write_episode
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.files import Unreadable, move, remove, remove_partial_files, writing
from reverie.messages import read_message, write_message

_SECONDS_PER_PACK, _ROWS_PER_PACK = 1.0, 10_000
_LOG = ".log"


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


class Pack:
    """A file costs milliseconds, and a model-free agent may end thousands of episodes in a second.

    So each episode is first appended to a write-ahead log, which costs microseconds and outlives the process.
    """

    def __init__(self, file: Path, is_logged: bool) -> None:
        """Without a log, it is due as soon as it has an episode."""
        self.file, self.episodes = file, list[Episode]()
        self._is_logged, self._rows, self._started = is_logged, 0, time.monotonic()
        self._log: IO[bytes] | None = None

    @property
    def is_due(self) -> bool:
        is_full = self._rows >= _ROWS_PER_PACK or time.monotonic() - self._started >= _SECONDS_PER_PACK
        return bool(self.episodes) and (is_full or not self._is_logged)

    def add(self, episode: Episode) -> None:
        self.episodes.append(episode)
        self._rows += len(episode)
        if not self._is_logged:
            return
        with writing(self.file.parent):
            if self._log is None:
                self.file.parent.mkdir(exist_ok=True)
                self._log = self.file.with_suffix(_LOG).open("wb")
            write_message(self._log, vars(episode))

    def seal(self) -> None:
        """Write the file, and only then drop the log."""
        if self._log:
            with contextlib.suppress(OSError):
                self._log.close()
        write_episode(self.file, *self.episodes)
        remove(self.file.with_suffix(_LOG))


def recover(run: Path) -> None:
    """Before a run's episodes are read. A live run holds the lock, and moves its episodes itself."""
    if any((run / "arriving_episodes").glob("*")):
        try:
            with filelock.FileLock(run / ".training", blocking=False):
                adopt_leftovers(run / "arriving_episodes", run / "episodes")
        except filelock.Timeout:
            return
        except OSError as error:
            warnings.warn(
                f"{run} was killed, and its last episodes cannot be put in place: {error.strerror}. "
                "Copy it to a folder that can be written, and read that.",
                stacklevel=2,
            )


def adopt_leftovers(arriving: Path, episodes: Path) -> None:
    """Only while no run is training there. Each step leaves every episode in exactly one place."""
    stored = EpisodeFolder(episodes)
    remove_partial_files(arriving)
    for log in arriving.glob(f"*{_LOG}"):
        pack = Pack(log.with_suffix(".npz"), is_logged=False)
        # Only the episode that was being appended can be cut off.
        with log.open("rb") as stream, contextlib.suppress(EOFError, ValueError, TypeError, ReverieError):
            while True:
                pack.add(Episode(**read_message(stream)))
        if pack.episodes and not pack.file.exists():
            pack.seal()
        remove(log)
    for file in sorted(arriving.glob("*.npz")):
        try:
            stored.adopt(file, episodes_in(file))
        except Unreadable as error:
            warnings.warn(f"{str(error).rstrip('.')}. It was skipped.", stacklevel=2)
