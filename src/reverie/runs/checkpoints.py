"""Checkpoints: one safetensors file each, numbered in the order of saving."""

import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Shaped

from reverie.errors import ReverieError
from reverie.files import write_atomically
from reverie.runs.description import check_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, Shaped[np.ndarray, "..."]]
    steps: int
    episodes: int
    last_episode_file: int
    """The number of the newest episode file when this was saved."""
    updates: int
    updates_owed: float
    seconds: dict[str, float]
    """Wall time so far, by activity."""


class Saved(NamedTuple):
    number: int
    step: int
    path: Path


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[Path] = set()

    def files(self) -> list[Saved]:
        """Oldest first. Steps alone would not order them, as the count falls when episode files are lost."""
        matches = (re.fullmatch(r"(\d+)-step-(\d+)\.safetensors", file.name) for file in self.path.glob("*"))
        return sorted(Saved(int(match[1]), int(match[2]), self.path / match[0]) for match in matches if match)

    def nearest(self, step: int) -> Checkpoint | None:
        closest = min(reversed(self.files()), key=lambda saved: abs(saved.step - step), default=None)
        return closest and read_checkpoint(closest.path)

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        for name, array in checkpoint.arrays.items():
            if not np.all(np.isfinite(array)):
                raise ReverieError(
                    f"{name} holds NaN or infinity, so it was not saved and the last checkpoint is kept. "
                    "Resume with a lower learning_rate."
                )
        header = {
            "format_version": FORMAT_VERSION,
            "steps": checkpoint.steps,
            "episodes": checkpoint.episodes,
            "last_episode_file": checkpoint.last_episode_file,
            "updates": checkpoint.updates,
            "updates_owed": checkpoint.updates_owed,
            "seconds": checkpoint.seconds,
        }
        earlier = self.files()
        path = self.path / f"{earlier[-1].number + 1 if earlier else 1:06d}-step-{checkpoint.steps}.safetensors"
        write_atomically(path, safetensors.numpy.save(checkpoint.arrays, {"reverie": json.dumps(header)}))
        whole = [saved for saved in earlier if saved.path not in self._damaged]
        kept = [saved for saved in reversed(whole) if saved.step != checkpoint.steps][: keep - 1]
        for saved in set(whole) - set(kept):
            saved.path.unlink(missing_ok=True)

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if there is no file. Damaged ones are named and passed over."""
        while files := [saved.path for saved in self.files() if saved.path not in self._damaged]:
            try:
                return read_checkpoint(files[-1])
            except FileNotFoundError:
                if files[-1].is_symlink():
                    self._damaged.add(files[-1])
                # Otherwise a live run has just replaced it with a newer one.
            except DamagedCheckpoint as error:
                warnings.warn(str(error), stacklevel=2)
                self._damaged.add(files[-1])
        if self._damaged:
            raise ReverieError(
                f"No checkpoint in {self.path} can be read. Restore one, or move them away and train again "
                "to learn afresh with the stored episodes."
            )
        return None


class DamagedCheckpoint(ReverieError):
    pass


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["reverie"])
            check_version(path, header["format_version"], FORMAT_VERSION)
            return Checkpoint(
                arrays={name: file.get_tensor(name) for name in file.keys()},  # noqa: SIM118
                steps=header["steps"],
                episodes=header["episodes"],
                last_episode_file=header["last_episode_file"],
                updates=header["updates"],
                updates_owed=header["updates_owed"],
                seconds=header["seconds"],
            )
    except FileNotFoundError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}), so only other checkpoints can be used.") from error
