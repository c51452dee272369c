"""Each representation objective, on and off: first on recorded pixel episodes, and then some of them in training."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import machine
import numpy as np
import tyro
from ensemble_cost import in_turns, timer
from measuring import Result, commit, run_missing, train_and_score
from recordings import Study, record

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
CONTEXT, WINDOWS, EPISODES = 4, 1000, 10
_recorded = cache(record)


def main(
    tasks: tuple[str, ...] = ("cartpole-swingup", "walker-walk"),
    variants: tuple[str, ...] = tuple(VARIANTS),
    seeds: tuple[int, ...] = (20, 21),
    online_steps: int | None = None,
    costs: bool = False,
    results: Path = Path(__file__).parent / "results/objectives.json",
) -> None:
    """Each result is saved as it arrives and is not measured again. No score depends on the machine's speed.

    Args:
        online_steps: Train from pixels for so many environment steps, in place of learning from recordings.
        costs: Time an update of each variant instead.
    """
    if costs:
        run_missing({f"cost of {', '.join(variants)}": partial(timed, variants)}, results)
    job, label = (partial(online, online_steps), f"{online_steps} steps, ") if online_steps else (offline, "")
    wanted = [(task, seed, variant) for seed in seeds for task in tasks for variant in variants]
    run_missing(
        {f"{task} seed {seed}, {label}{name}": partial(job, task, seed, VARIANTS[name]) for task, seed, name in wanted},
        results,
    )


def timed(variants: tuple[str, ...]) -> Result:
    milliseconds = in_turns([timer("fast", 1, **VARIANTS[name]) for name in variants])
    return {"update_ms": milliseconds, "machine": machine.describe(), "commit": commit()}


def offline(task: str, seed: int, changes: dict[str, Any]) -> Result:
    """The percentage of the reward's variance that is left, up to 8 rows after 4 frames of held-out episodes."""
    recording = _recorded(task, seed)
    study = Study(recording, {"image": recording.frames}, changes, np.random.default_rng(seed))
    model, study.rng = study.learned(), np.random.default_rng(seed)
    steps, _ = study.windows(WINDOWS, held_out=True)
    forecast = jax.jit(lambda *inputs: diagnose(*inputs, CONTEXT, jax.random.key(0)).open_loop_reward)
    errors = forecast(model, Batch(steps, np.ones(steps.reward.shape, bool))) - steps.reward
    return {
        "reward_error": round(100 * float(np.mean(errors[CONTEXT:] ** 2) / steps.reward.var()), 1),
        "commit": commit(),
    }


def online(steps: int, task: str, seed: int, changes: dict[str, Any]) -> Result:
    flags = ["--steps", str(steps), "--test-every", "0"]
    for name, value in changes.items():
        flag = name.replace("_", "-")
        flags += [f"--{flag}" if value else f"--no-{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    result = train_and_score(f"dm_control/{task}-v0", "pixels", None, seed, EPISODES, flags=flags)
    return {name: result[name] for name in ("mean_return", "returns", "steps", "updates")} | {"commit": commit()}


if __name__ == "__main__":
    tyro.cli(main)
