"""The meld preset on held-out tasks of each family, beside two controls.

One control does not read the reward, so it cannot infer its task. The other observes the task.
Meta-World is installed with Reverie in a virtual environment of their own.
"""

from pathlib import Path

from benchmarks.common.tasks import Task, jobs_for

_PIXELS, _BLIND = "--observe pixels", "--no-reads-reward"
_TOLD = """--env-kwargs '{"show_task": true}' --giveaway-shift 0"""


def goals(flags: str, minutes: float, seeds: tuple[int, ...] = (20,)) -> Task:
    return Task("reverie/Goal2D-v0", f"--preset meld {flags}", minutes, seeds, episodes=200, info_key="distance")


def cheetah(minutes: float) -> Task:
    return Task("reverie/HalfCheetahVel-v0", "--preset meld", minutes, episodes=100, info_key="speed_error")


def sawyer(name: str, minutes: float) -> Task:
    flags = f"""--preset meld --env-kwargs '{{"name": "{name}-v3"}}'"""
    requirements = Path(__file__).with_name("sawyer-requirements.txt")
    return Task("reverie/ML1-v0", flags, minutes, (21,), 100, "success", requirements=requirements)


TASKS = {
    "state, meld": goals("", 3.5, (20, 21, 22)),
    "state, no reward input": goals(_BLIND, 3.5),
    "state, task given": goals(_TOLD, 3.5),
    "pixels, meld": goals(_PIXELS, 12),
    "pixels, no reward input": goals(f"{_PIXELS} {_BLIND}", 5.25),
    "pixels, task given": goals(f"{_PIXELS} {_TOLD}", 5.25),
    "sparse, meld": Task("reverie/SparseGoal2D-v0", "--preset meld", 8, episodes=200, info_key="success"),
    "cheetah, meld in 6 minutes": cheetah(6),
    "cheetah, meld": cheetah(13.5),
    "sawyer reach": sawyer("reach", 10),
    "sawyer button-press": sawyer("button-press", 8),
    "sawyer peg-insert-side": sawyer("peg-insert-side", 8),
}
jobs = jobs_for(TASKS)
