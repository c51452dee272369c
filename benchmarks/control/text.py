"""Tasks whose mission is a sentence, with and without it; and forecasts of a system that describes itself in words.

It needs minigrid.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.common.commands import ask, measure
from benchmarks.common.results import Result
from benchmarks.common.tasks import Task, jobs_for

_FLOORS = ("ground", "first", "second", "third", "fourth", "top")


class Lift(gymnasium.Env[str, int]):
    """It goes down, goes up, or opens or shuts its door. It moves only with the door shut."""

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


def write_log(path: Path, episodes: int, seed: int) -> None:
    env, rng, lines = Lift(), np.random.default_rng(seed), ["episode,text,move"]
    for episode in range(episodes):
        text, _ = env.reset(seed=seed + episode)
        for action in rng.integers(3, size=50).tolist():
            lines.append(f'{episode},"{text}",{action}')
            text = env.step(action)[0]
    path.write_text("\n".join(lines) + "\n")


def forecasts(seed: int) -> Result:
    """Fitted to a table of random episodes, and scored five rows ahead on others."""
    with tempfile.TemporaryDirectory() as folder:
        log, fresh, run = (Path(folder, name) for name in ("log.csv", "fresh.csv", "run"))
        write_log(log, 100, seed)
        write_log(fresh, 20, seed + 1000)
        columns = "--actions", "move", "--discrete", "--observations", "text"
        usage = measure("fit", log, *columns, "--minutes", 2, "--seed", seed, "--out", run)
        scores = ask("predict", run, fresh, "--context", 5, "--horizon", 5)["data_sets"]["fresh"]["texts"]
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
