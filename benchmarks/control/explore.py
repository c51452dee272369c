"""The explore preset beside action noise alone, on MountainCarContinuous.

Held random actions reach the goal by themselves, so each preset also runs with a warm-up of independent ones.
"""

from pathlib import Path

import reverie
from benchmarks.common.results import Result
from benchmarks.common.tasks import Task, jobs_for

WARMUPS = {"": "", ", plain warm-up": "--warmup-hold 1"}
TASKS = {
    preset + warmup: Task("MountainCarContinuous-v0", f"--preset {preset} {flags}", 3.5, (23, 24, 25), episodes=10)
    for warmup, flags in WARMUPS.items()
    for preset in ("explore", "fast")
}


def first_goal(run: Path, _: object) -> Result:
    """The step at which a training episode first reached the goal."""
    steps = 0
    for episode in reverie.read_episodes(run):
        steps += episode.steps
        if episode.terminated:
            return {"first_goal_at_step": steps}
    return {"first_goal_at_step": None}


jobs = jobs_for(TASKS, first_goal)
