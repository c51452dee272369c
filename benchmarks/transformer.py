"""The transformer cell on Pendulum, and on recalling a cue after 50 steps beside the RSSM."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import tyro
from measuring import Result, commit, run_missing, train_and_score


class Task(NamedTuple):
    env: str
    observe: str
    flags: str
    episodes: int
    target: float | None


_RECALLING = "--steps 20000 --window 52 --batch-size 8 --updates-per-decision 0.1"
TASKS = {
    "pendulum-state": Task("Pendulum-v1", "state", "--cell transformer --steps 10000", 20, -220),
    "pendulum-pixels": Task("Pendulum-v1", "pixels", "--cell transformer --steps 10000", 20, -220),
    "recall": Task("memory_tasks:Recall-v0", "state", f"--cell transformer {_RECALLING}", 100, 0.9),
    "recall-rssm": Task("memory_tasks:Recall-v0", "state", f"--cell rssm {_RECALLING}", 100, None),
}


def main(
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (20, 21, 22),
    results: Path = Path(__file__).parent / "results/transformer.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over."""
    run_missing(
        {f"{name}, seed {seed}": partial(solve, TASKS[name], seed) for seed in seeds for name in tasks}, results
    )


def solve(task: Task, seed: int) -> Result:
    result = train_and_score(task.env, task.observe, None, seed, task.episodes, flags=task.flags.split())
    del result["returns"]
    met = {} if task.target is None else {"meets_targets": result["mean_return"] >= task.target}
    return result | met | {"commit": commit()}


if __name__ == "__main__":
    tyro.cli(main)
