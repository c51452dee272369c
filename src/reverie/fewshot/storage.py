"""A learner's folder: fewshot.json says what it is, and `checkpoints/` holds what it has learned."""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.fewshot.settings import LEARNER_NAMES, FewShotSettings, values_of, with_changes
from reverie.files import write_atomically
from reverie.nn.naming import named_arrays
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.config import stored_json
from reverie.runs.folder import RunFolder
from reverie.runs.forms import OBJECT, TEXT, check_form, whole
from reverie.settings.options import checked_choice

FORMAT_VERSION = 1

_FINGERPRINTS, _KEPT = "fingerprints", 2
_FORM = {"learner": TEXT, "seed": whole(0), "channels": whole(1), "settings": OBJECT, "classes": [TEXT]}


@dataclass(frozen=True)
class RunConfig:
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
        write_atomically(folder.fewshot, (json.dumps(document, indent=2) + "\n").encode())

    @staticmethod
    def read(folder: RunFolder) -> "RunConfig | None":
        if not os.path.lexists(folder.fewshot):
            return None
        with stored_json(folder.fewshot, FORMAT_VERSION) as stored:
            check_form(stored, _FORM)
            learner = checked_choice("learner", stored["learner"], LEARNER_NAMES)
            settings = with_changes(FewShotSettings(learner), stored["settings"])
            channels = checked_choice("channels", stored["channels"], (1, 3))
            return RunConfig(settings, stored["seed"], channels, tuple(stored["classes"]))


def save(checkpoints: CheckpointFolder, state: Any, updates: int, fingerprints: set[bytes]) -> None:
    """An update takes one episode, so one count serves for steps, episodes and updates."""
    table = np.frombuffer(b"".join(sorted(fingerprints)), np.uint8).reshape(-1, 8)
    arrays = named_arrays(state) | {_FINGERPRINTS: table}
    checkpoints.save(Checkpoint(arrays, updates, updates, 0, updates, 0.0, {}), _KEPT)


def facts_of(folder: RunFolder, config: RunConfig) -> dict[str, Any]:
    """For `reverie info`."""
    latest = CheckpointFolder(folder.checkpoints).latest()
    return {
        "learner": config.settings.learner,
        "seed": config.seed,
        "classes": len(config.classes),
        "channels": config.channels,
        "updates": latest.updates if latest else 0,
        "settings": values_of(config.settings),
    }


def stored_fingerprints(checkpoint: Checkpoint) -> set[bytes]:
    return {row.tobytes() for row in checkpoint.arrays.get(_FINGERPRINTS, ())}
