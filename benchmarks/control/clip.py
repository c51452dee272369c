"""The README's clip: each run's last test episode, above what its model imagines.

Each spell of imagination starts from the few frames before it, and then has only the actions. It is sharpened as
in a report.
"""

from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageDraw

import reverie
from benchmarks.common.results import IMAGES
from reverie.inference.snapshot import Snapshot
from reverie.report import pictures
from reverie.report.building import decoded_examples
from reverie.report.sharpening import sharpened
from reverie.runs.folder import RunFolder

SIDE, MARGIN, LABEL_HEIGHT = 96, 4, 20
WATCHED, IMAGINED, SPELLS = 5, 10, 4
_SECONDS_PER_FRAME = 0.14


def main(runs: tyro.conf.Positional[tuple[Path, ...]], out: Path = IMAGES / "clip.gif") -> None:
    """Writes the clip.

    Args:
        runs: Trained from pixels, such as those that `suite --keep-runs` leaves.
    """
    truths, imaginations = zip(*map(truth_and_imagination, runs), strict=True)
    frames = []
    for time in range(SPELLS * IMAGINED):
        ahead = f"Imagination, from the actions alone. Decisions since the last frame seen: {time % IMAGINED + 1}"
        rows = [("Truth", truths), (ahead, imaginations)]
        frames.append(np.vstack([labelled(label, [clip[time] for clip in clips]) for label, clips in rows]))
    out.write_bytes(pictures.gif(frames, _SECONDS_PER_FRAME))


def truth_and_imagination(run: Path) -> tuple[np.ndarray, np.ndarray]:
    agent, episode = reverie.load(run), reverie.read_episodes(run / "test_episodes")[-1]
    ((name, frames),), spells = episode.observations.items(), []
    for first in range(0, SPELLS * IMAGINED, IMAGINED):
        last = first + WATCHED - 1
        past, future = episode.actions[first:last], episode.actions[last:][:IMAGINED]
        spells.append(agent.predict({name: frames[first : last + 1]}, past, future).observations[name])
    examples = decoded_examples(Snapshot.load(RunFolder.at(run)))[name]
    return frames[WATCHED:], sharpened(np.concatenate(spells), *examples)


def labelled(label: str, frames: list[np.ndarray]) -> np.ndarray:
    row = Image.new("RGB", (len(frames) * (SIDE + MARGIN) + MARGIN, LABEL_HEIGHT + SIDE + MARGIN), "white")
    ImageDraw.Draw(row).text((MARGIN, 3), label, fill="black", font_size=13)
    for index, frame in enumerate(frames):
        picture = Image.fromarray(pictures.colour(frame)).resize((SIDE, SIDE))
        row.paste(picture, (MARGIN + index * (SIDE + MARGIN), LABEL_HEIGHT))
    return np.asarray(row)
