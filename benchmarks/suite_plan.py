"""The runs that make up the dm_control suite, and their targets."""

from dataclasses import dataclass
from typing import Literal

from history import MEMORY_STEPS
from measuring import Result

TASKS = ("cartpole-swingup", "reacher-easy", "cheetah-run", "finger-spin", "ball_in_cup-catch", "walker-walk")
EPISODES, MOST_MEGABYTES = 10, 2000

PartName = Literal["pixels", "state", "short", "default-rendering", "memory"]


@dataclass(frozen=True)
class Part:
    observe: str
    reference_minutes: float | None
    tasks: tuple[str, ...]
    seeds: int = 1
    flags: tuple[str, ...] = ()
    least_mean: float | None = None
    least_on_every_seed: float | None = None


PARTS: dict[PartName, Part] = {
    "pixels": Part("pixels", 15, TASKS, seeds=2, least_mean=600),
    "state": Part("state", 5, TASKS, least_mean=700),
    "short": Part("pixels", 10, ("cartpole-swingup",), seeds=2, least_on_every_seed=750),
    "default-rendering": Part("pixels", 15, ("cartpole-swingup",), flags=("--no-cheap-rendering",)),
    "memory": Part("pixels", None, ("walker-walk",), flags=("--steps", str(MEMORY_STEPS))),
}


def runs_of(saved: dict[str, Result], part: str, task: str | None = None) -> list[Result]:
    runs = [run for run in saved.values() if run["part"] == part and task in (None, run["task"])]
    return sorted(runs, key=lambda run: (TASKS.index(run["task"]), run["seed"]))


def memory_runs(saved: dict[str, Result]) -> list[Result]:
    """Any run from pixels that got far enough shows the peak of memory."""
    return [run for run in saved.values() if run["observe"] == "pixels" and run["peak_megabytes_at_100k_steps"]]
