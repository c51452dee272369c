"""The README's clip: each run's fresh episode, above what its model imagines.

Each spell of imagination starts from the few frames before it, and then has only the actions.
"""

from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageDraw

import reverie
from benchmarks.common.results import IMAGES
from reverie.report import pictures

SIDE, MARGIN, LABEL_HEIGHT = 96, 4, 20
WATCHED, IMAGINED, SPELLS = 5, 10, 4
_SECONDS_PER_FRAME = 0.14


def main(
    runs: tyro.conf.Positional[tuple[Path, ...]],
    seed: int = 1000,
    out: Path = IMAGES / "clip.gif",
) -> None:
    """Writes the clip.

    Args:
        runs: Trained from pixels, such as those that `suite --keep-runs` leaves.
    """
    truths, imaginations = zip(*(truth_and_imagination(run, seed) for run in runs), strict=True)
    frames = []
    for time in range(SPELLS * IMAGINED):
        ahead = f"Imagination, from the actions alone. Decisions since the last frame seen: {time % IMAGINED + 1}"
        rows = [("Truth", truths), (ahead, imaginations)]
        frames.append(np.vstack([labelled(label, [clip[time] for clip in clips]) for label, clips in rows]))
    out.write_bytes(pictures.gif(frames, _SECONDS_PER_FRAME))


def truth_and_imagination(run: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    agent, env = reverie.load(run), reverie.make_env(run)
    policy, repeat = agent.policy(), reverie.read_episodes(run)[0].action_repeat
    env.reset(seed=seed)
    frames, actions, reward = [env.render()], [], 0.0
    while len(actions) < WATCHED - 1 + SPELLS * IMAGINED:
        for _ in range(repeat):
            action = policy.act(env.render(), reward)
            reward = env.step(action)[1]
        frames.append(env.render())
        actions.append(action)
    env.close()
    frames, actions, spells = np.array(frames), np.array(actions), []
    for first in range(0, SPELLS * IMAGINED, IMAGINED):
        last = first + WATCHED - 1
        forecast = agent.predict({"image": frames[first : last + 1]}, actions[first:last], actions[last:][:IMAGINED])
        spells.append(forecast.observations["image"])
    return frames[WATCHED:], np.concatenate(spells)


def labelled(label: str, frames: list[np.ndarray]) -> np.ndarray:
    row = Image.new("RGB", (len(frames) * (SIDE + MARGIN) + MARGIN, LABEL_HEIGHT + SIDE + MARGIN), "white")
    ImageDraw.Draw(row).text((MARGIN, 3), label, fill="black", font_size=13)
    for index, frame in enumerate(frames):
        picture = Image.fromarray(pictures.colour(frame)).resize((SIDE, SIDE))
        row.paste(picture, (MARGIN + index * (SIDE + MARGIN), LABEL_HEIGHT))
    return np.asarray(row)
