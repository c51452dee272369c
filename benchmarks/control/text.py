"""Tasks whose mission is a sentence, with and without it; and forecasts of a system that describes itself in words.

It needs minigrid.
"""

from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks.common.commands import ask
from benchmarks.common.results import Result
from benchmarks.common.tasks import Task, jobs_for, trained

_FLOORS = ("ground", "first", "second", "third", "fourth", "top")


class Lift(gymnasium.Env[str, int]):
    """It goes down, goes up, or opens or shuts its door. It moves only with the door shut, and waits at the top."""

    observation_space, action_space = gymnasium.spaces.Text(80), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._floor, self._is_open = int(self.np_random.integers(len(_FLOORS))), False
        return self._text("waits"), {}

    def step(self, action: int) -> tuple[str, float, bool, bool, dict[str, Any]]:
        before, self._is_open = self._floor, self._is_open != (action == 2)
        if action < 2 and not self._is_open:
            self._floor = int(np.clip(before + 2 * action - 1, 0, len(_FLOORS) - 1))
        verb = "waits" if self._floor == before else "has come up and is" if action else "has gone down and is"
        return self._text(verb), float(self._floor == len(_FLOORS) - 1), False, False, {}

    def _text(self, verb: str) -> str:
        return (
            f"The lift {verb} on the {_FLOORS[self._floor]} floor, with its door {'open' if self._is_open else 'shut'}."
        )


gymnasium.register("Lift-v0", Lift, max_episode_steps=50)


def forecasts(seed: int) -> Result:
    """Five rows ahead, on another run's random episodes."""
    env, warm_up = f"{__name__}:Lift-v0", "--steps 2000 --warmup-episodes 100 --test-every 0"
    with trained(Task(env, minutes=2), seed) as (run, usage), trained(Task(env, warm_up), seed + 100) as (logs, _):
        scores = ask("predict", run, f"fresh={logs}", "--context", 5, "--horizon", 5)["data_sets"]["fresh"]["texts"]
    keys = ("bleu", "token_accuracy", "last_value_bleu")
    return {key: round(scores["text"][f"{key}_by_horizon"][-1], 3) for key in keys} | usage.result()


def mission(env: str, flags: str, seeds: tuple[int, ...] = (20,)) -> Task:
    return Task(f"MiniGrid-{env}-v0", flags, 3, seeds, episodes=200, counts_successes=True)


TASKS = {
    f"{env}, {label}": mission(env, *rest)
    for env in ("GoToDoor-5x5", "Fetch-5x5-N2")
    for label, rest in {
        "ppo": ("--preset ppo", (20, 21, 22)),
        "ppo without the mission": ("--preset ppo --text-length 0",),
        "fast": ("",),
    }.items()
}
jobs = jobs_for(TASKS, others={f"lift, seed {seed}": partial(forecasts, seed) for seed in (20,)})
