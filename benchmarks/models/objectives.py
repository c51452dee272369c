"""Each representation objective, on and off, on recorded frames and in training.

No result depends on the machine's speed.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import Task, train_and_score
from benchmarks.models.recordings import Study, record
from reverie.core import Batch
from reverie.models.diagnostics import diagnose

_TWO_VIEWS = {"frame_shift": 3, "views": 2}
VARIANTS: dict[str, dict[str, Any]] = {
    "none": {},
    "shifts": {"frame_shift": 3},
    "shifts, unshifted target": {"frame_shift": 3, "decode_shifted": False},
    "shifts of each frame, unshifted target": {"frame_shift": 3, "shift_each": "frame", "decode_shifted": False},
    "two views": _TWO_VIEWS,
    "contrastive": {"contrastive_weight": 1.0},
    "heavy contrastive": {"contrastive_weight": 5.0},
    "contrastive, two views": _TWO_VIEWS | {"contrastive_weight": 1.0},
    "ranking": {"ranking_weight": 3.0},
    "light ranking": {"ranking_weight": 0.3},
    "ranking, two views": _TWO_VIEWS | {"ranking_weight": 3.0},
    "balanced pixels": {"balance_pixels": True},
    "gating": {"gate_gradients": True},
}
IN_TRAINING = {"none": "", "contrastive": "--contrastive-weight 1", "gating": "--gate-gradients"}
CONTEXT, WINDOWS = 4, 1000


def jobs(
    tasks: tuple[str, ...] = ("cartpole-swingup", "walker-walk"),
    seeds: tuple[int, ...] = (20, 21),
    training_seeds: tuple[int, ...] = (20, 21, 22),
    steps: int = 48_000,
) -> Jobs:
    """Models on recordings, and then agents in training.

    Args:
        tasks: Of dm_control, for the recordings. Agents train on the first.
        seeds: For the recordings.
        steps: For which an agent trains.
    """
    named = {
        f"{task}, {variant}, seed {seed}": partial(offline, task, seed, changes)
        for seed in seeds
        for task in tasks
        for variant, changes in VARIANTS.items()
    }
    for variant, flags in IN_TRAINING.items():
        task = Task(
            f"dm_control/{tasks[0]}-v0", f"--observe pixels --steps {steps} --test-every 0 {flags}", episodes=10
        )
        for seed in training_seeds:
            named[f"{tasks[0]}, {steps} steps, {variant}, seed {seed}"] = partial(train_and_score, task, seed)
    return named


def offline(task: str, seed: int, changes: dict[str, Any]) -> Result:
    """The percentage of the reward's variance that is left, up to 8 rows after 4 frames of held-out episodes."""
    recording = record(task, seed)
    study = Study(recording, {"image": recording.frames}, changes, np.random.default_rng(seed))
    model, study.rng = study.learned(), np.random.default_rng(seed)
    steps, _ = study.windows(WINDOWS, held_out=True)
    forecast = jax.jit(lambda *inputs: diagnose(*inputs, CONTEXT, jax.random.key(0)).open_loop_reward)
    errors = forecast(model, Batch(steps, np.ones(steps.reward.shape, bool))) - steps.reward
    return {"reward_error": round(100 * float(np.mean(errors[CONTEXT:] ** 2) / steps.reward.var()), 1)}
