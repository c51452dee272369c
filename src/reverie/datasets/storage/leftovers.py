"""Taking in the episodes that a killed run had not yet moved to their place."""

import warnings
from pathlib import Path

import filelock

from reverie.datasets.storage.episode_file import episodes_in
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.datasets.storage.packs import seal_leftovers
from reverie.datasets.unreadable import Unreadable
from reverie.files import remove_partial_files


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
    seal_leftovers(arriving)
    for file in sorted(arriving.glob("*.npz")):
        try:
            stored.adopt(file, episodes_in(file))
        except Unreadable as error:
            warnings.warn(f"{str(error).rstrip('.')}. It was skipped.", stacklevel=2)
