"""Ten unlike tasks at equal time, by which to judge a change of the default learner.

It ends with each variant's mean normalised return and its 90% interval, and with its difference from the defaults.
It needs the dm-control extra, and: pip install ale-py box2d 'gymnasium[mujoco]'
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import t

from benchmarks.common.results import Jobs, Result
from benchmarks.common.tasks import NOT_STICKY, PIXELS, Task, train_and_score

DEFAULTS, _EPISODES = "defaults", 8


class Screened(NamedTuple):
    env: str
    flags: str = ""
    poor: float = 0
    good: float = 1000
    """The returns that count as 0 and 1."""


TASKS = {
    "hopper-stand": Screened("dm_control/hopper-stand-v0"),
    "quadruped-walk": Screened("dm_control/quadruped-walk-v0"),
    "walker-run": Screened("dm_control/walker-run-v0"),
    "cartpole-swingup_sparse": Screened("dm_control/cartpole-swingup_sparse-v0"),
    "Hopper": Screened("Hopper-v5", good=3500),
    "CartPole": Screened("CartPole-v1", poor=20, good=500),
    "LunarLander": Screened("LunarLander-v3", poor=-200, good=280),
    "Pendulum from pixels": Screened("Pendulum-v1", PIXELS, poor=-1200, good=-150),
    "walker-walk from pixels": Screened("dm_control/walker-walk-v0", PIXELS),
    "Pong": Screened("ALE/Pong-v5", NOT_STICKY, poor=-21, good=21),
}


def jobs(variant: str = "", seeds: tuple[int, ...] = (20,), minutes: float = 6.0) -> Jobs:
    """One run for each task and seed.

    Args:
        variant: Flags for `reverie train`, as in --variant="--discount 0.99". Without any, the defaults run.
        minutes: For each run. Only variants with equal minutes are compared.
    """
    return {
        f"{variant or DEFAULTS}, {minutes:g} minutes: {name}, seed {seed}": partial(
            measure, task, variant, minutes, seed
        )
        for seed in seeds
        for name, task in TASKS.items()
    }


def measure(task: Screened, variant: str, minutes: float, seed: int) -> Result:
    result = train_and_score(Task(task.env, f"{task.flags} {variant}", minutes, episodes=_EPISODES), seed)
    return {"normalised": round((result["mean_return"] - task.poor) / (task.good - task.poor), 3)} | result


def draw(saved: dict[str, Result], folder: Path) -> None:
    print(*summary(saved), sep="\n")


def summary(saved: dict[str, Result]) -> list[str]:
    """A task's seeds are averaged first, so an interval tells what to expect on other such tasks."""
    seeds = defaultdict(lambda: defaultdict(list))
    for name, result in saved.items():
        variant, _, run = name.rpartition(": ")
        seeds[variant][run.rpartition(", seed")[0]].append(result["normalised"])
    scores = {variant: {task: np.mean(each) for task, each in tasks.items()} for variant, tasks in seeds.items()}
    lines = []
    for variant, own in scores.items():
        lines.append(f"{variant}: {with_interval(list(own.values()))}")
        usual = scores.get(f"{DEFAULTS}, {variant.rpartition(', ')[2]}", {})
        if usual is not own and (shared := sorted(own.keys() & usual.keys())):
            lines.append(f"  less the defaults: {with_interval([own[task] - usual[task] for task in shared])}")
    return lines


def with_interval(scores: list[float]) -> str:
    if (count := len(scores)) == 1:
        return f"{scores[0]:.2f} on 1 task"
    reach = t.ppf(0.95, count - 1) * np.std(scores, ddof=1) / np.sqrt(count)
    return f"{np.mean(scores):.2f} ± {reach:.2f} on {count} tasks"
