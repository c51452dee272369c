"""The presets a2c, ppo and rainbow with their defaults, on small tasks and on Hanabi."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import tyro
from measuring import Result, commit, run_missing, train_and_score

PRESETS = ("a2c", "ppo", "rainbow")


class Task(NamedTuple):
    env: str
    reference_minutes: float
    target: float | None
    episodes: int = 20
    presets: tuple[str, ...] = PRESETS
    flags: tuple[str, ...] = ()


# The targets of the small tasks are Gymnasium's, or for Taxi and CliffWalking, near the best that can be had.
TASKS = {
    "cartpole": Task("CartPole-v1", 2, 475),
    "acrobot": Task("Acrobot-v1", 3, -100, 50),
    "mountain-car": Task("MountainCar-v0", 3, -110, 50),
    "cliff": Task("CliffWalking-v1", 3, -17, 1),
    "taxi": Task("Taxi-v4", 3, 7, 100),
    "lake": Task("FrozenLake-v1", 3, 0.7, 1000),
    "blind": Task("memory_tasks:BlindCartPole-v0", 2, None, presets=("ppo",)),
    "blind-recurrent": Task("memory_tasks:BlindCartPole-v0", 2, 400, presets=("ppo",), flags=("--recurrent",)),
    "hanabi-very-small": Task("reverie/HanabiVerySmall-v0", 10, 4, 2000, ("rainbow",)),
    "hanabi-small": Task("reverie/HanabiSmall-v0", 30, 5, 2000, ("rainbow",)),
}


def main(
    tasks: tuple[str, ...] = tuple(TASKS),
    presets: tuple[str, ...] = PRESETS,
    seeds: tuple[int, ...] = (20, 21, 22),
    factor: float | None = None,
    results: Path = Path(__file__).parent / "results/model_free.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    Args:
        factor: The minutes in a reference minute, which would be measured too high on a busy machine.
    """
    jobs = {
        f"{name}, {preset}, seed {seed}": partial(solve, TASKS[name], preset, seed, factor)
        for name in tasks
        for preset in presets
        for seed in seeds
        if preset in TASKS[name].presets
    }
    run_missing(jobs, results)


def solve(task: Task, preset: str, seed: int, factor: float | None) -> Result:
    flags = ["--preset", preset, *task.flags]
    result = train_and_score(task.env, "state", task.reference_minutes, seed, task.episodes, factor, flags)
    del result["returns"]
    met = {} if task.target is None else {"meets_targets": result["mean_return"] >= task.target}
    return result | met | {"commit": commit()}


if __name__ == "__main__":
    tyro.cli(main)
