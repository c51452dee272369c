"""Tasks with choices and with termination, from state and with the default settings. Needs an idle machine.

LunarLander and InvertedDoublePendulum need: pip install box2d 'gymnasium[mujoco]'
"""

from functools import partial
from pathlib import Path
from typing import Any

import tyro
from measuring import run_missing, train_and_score

# Reference minutes, and the least mean return.
TASKS = {"CartPole-v1": (4, 475), "LunarLander-v3": (10, 150), "InvertedDoublePendulum-v5": (10, 8000)}
EPISODES = 10


def main(
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (20, 21, 22),
    factor: float | None = None,
    results: Path = Path(__file__).parent / "results/control.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    `factor` fixes the minutes in a reference minute, which would be measured too high on a busy machine.
    """
    run_missing(
        {f"{task} seed {seed}": partial(solve, task, seed, factor) for seed in seeds for task in tasks}, results
    )


def solve(task: str, seed: int, factor: float | None) -> dict[str, Any]:
    minutes, least = TASKS[task]
    result = train_and_score(task, "state", minutes, seed, EPISODES, factor)
    return result | {"meets_targets": result["mean_return"] >= least}


if __name__ == "__main__":
    tyro.cli(main)
