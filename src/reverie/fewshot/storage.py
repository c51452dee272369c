"""A learner's folder: fewshot.json says what it is, and `checkpoints/` holds what it has learned."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reverie.errors import ReverieError
from reverie.fewshot.settings import LEARNER_NAMES, FewShotSettings, changed, values_of
from reverie.files import write_atomically
from reverie.nn.naming import named_arrays
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.description import check_version, damaged_settings
from reverie.runs.folder import RunFolder
from reverie.settings.options import checked_choice, checked_number

FORMAT_VERSION = 1
DESCRIPTION = "fewshot.json"

_FINGERPRINTS, _KEPT = "fingerprints", 2


@dataclass(frozen=True)
class Description:
    settings: FewShotSettings
    seed: int
    channels: int
    classes: tuple[str, ...]
    """Those that it is trained on."""

    def write(self, folder: RunFolder) -> None:
        document = {
            "format_version": FORMAT_VERSION,
            "learner": self.settings.learner,
            "seed": self.seed,
            "channels": self.channels,
            "settings": values_of(self.settings),
            "classes": self.classes,
        }
        write_atomically(folder.path / DESCRIPTION, (json.dumps(document, indent=2) + "\n").encode())

    @staticmethod
    def read(folder: RunFolder) -> "Description | None":
        path: Path = folder.path / DESCRIPTION
        try:
            stored = json.loads(path.read_bytes())
            check_version(path, stored["format_version"], FORMAT_VERSION)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged_settings(path, error) from error
        try:
            learner = checked_choice("learner", stored["learner"], LEARNER_NAMES)
            return Description(
                changed(FewShotSettings(learner), stored["settings"]),
                checked_number("seed", stored["seed"], whole=True, least=0),
                checked_choice("channels", stored["channels"], (1, 3)),
                tuple(map(str, stored["classes"])),
            )
        except (ReverieError, KeyError, TypeError, AttributeError) as error:
            raise damaged_settings(path, error) from error


def save(checkpoints: CheckpointFolder, learned: Any, updates: int, fingerprints: set[bytes]) -> None:
    """An update takes one episode, so one count serves for steps, episodes and updates."""
    table = np.frombuffer(b"".join(sorted(fingerprints)), np.uint8).reshape(-1, 8)
    arrays = named_arrays(learned) | {_FINGERPRINTS: table}
    checkpoints.save(Checkpoint(arrays, updates, updates, 0, updates, 0.0, {}), _KEPT)


def stored_fingerprints(checkpoint: Checkpoint) -> set[bytes]:
    return {row.tobytes() for row in checkpoint.arrays.get(_FINGERPRINTS, ())}
