"""What the world model reads from frames, under other settings.

The model alone learns from recorded random play. A linear map from its features to the simulator's state is then
fitted, and the figure is the percentage of variance that it leaves on other episodes. The model never sees that state.
Each result takes a minute or two, and none depends on the machine's speed.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.common.results import Jobs, Result
from benchmarks.models.recordings import Recording, Study, record
from reverie.models.forecasting import beliefs_along

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no coarse emphasis": {"coarse_emphasis": 0.0},
    "no colour balance": {"balance_colours": False},
    "twice the detail": {"frame_detail": 0.75},
    "random shifts": {"frame_shift": 1},
    "frame differences": {"differences": True},
    "latent consistency, with no decoder": {"observation_weight": 0.0},
    "adam": {"optimiser": "adam", "learning_rate": 2e-3},
}
_PROBED_WINDOWS, _ROWS_TO_SETTLE = 500, 4


def jobs(tasks: tuple[str, ...] = ("reacher-easy", "walker-walk"), seeds: tuple[int, ...] = (20,)) -> Jobs:
    """One model for each task, variant and seed.

    Args:
        tasks: Of dm_control.
    """
    return {
        f"{task}, {variant}, seed {seed}": partial(unexplained, task, changes, seed)
        for seed in seeds
        for task in tasks
        for variant, changes in VARIANTS.items()
    }


def unexplained(task: str, changes: dict[str, Any], seed: int) -> Result:
    recording = record(task, seed)
    changes, pictures = dict(changes), {"image": recording.frames}
    if changes.pop("differences", False):
        changed = np.diff(recording.frames.astype(np.int16), axis=1, prepend=recording.frames[:, :1])
        pictures["change"] = (128 + changed // 2).astype(np.uint8)
    study = Study(recording, pictures, changes, np.random.default_rng(seed))
    model = study.learned()

    def probed(held_out: bool) -> list[np.ndarray]:
        steps, where = study.windows(_PROBED_WINDOWS, held_out=held_out)
        features = model.dynamics.features(jax.jit(beliefs_along)(model, steps, jax.random.key(0)).likeliest)
        columns = np.dstack([features, np.ones(steps.reward.shape)]), *(each[where] for each in recording[-2:])
        return [np.vstack(each[_ROWS_TO_SETTLE:]) for each in columns]

    (known, *answers), (unknown, *truths) = probed(held_out=False), probed(held_out=True)
    ridge = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T)
    return {
        name: round(100 * np.mean((unknown @ (ridge @ answer) - truth) ** 2) / truth.var(axis=0).mean(), 1)
        for name, answer, truth in zip(Recording._fields[-2:], answers, truths, strict=True)
    }
