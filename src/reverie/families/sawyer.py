"""Meta-World's ML1 (Yu et al., 2019): one job for a Sawyer arm, with a goal that is not observed."""

import functools
from typing import Any

import gymnasium

from reverie.errors import ReverieError

try:
    import metaworld
except ImportError as error:
    raise ReverieError("ML1 needs Meta-World, which pins its own MuJoCo. Install it: pip install metaworld") from error

# Drawing the goals takes seconds, and every copy must have the same.
_benchmark = functools.cache(functools.partial(metaworld.ML1, seed=0))


class ML1(gymnasium.Env[Any, Any]):
    """A task is the number of a goal: Meta-World's training goals come first, and then its test goals."""

    metadata = metaworld.SawyerXYZEnv.metadata

    def __init__(self, name: str = "reach-v3", render_mode: str | None = None, **keywords: Any) -> None:
        if name not in metaworld.ML1.ENV_NAMES:
            raise ReverieError(f"Meta-World has no {name!r}. Choose from {', '.join(metaworld.ML1.ENV_NAMES)}.")
        benchmark = _benchmark(name)
        self._goals, count = benchmark.train_tasks + benchmark.test_tasks, len(benchmark.train_tasks)
        self.tasks, self.test_tasks = list(range(count)), list(range(count, len(self._goals)))
        self._env = env = benchmark.train_classes[name](render_mode=render_mode, **keywords)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode, self.dt, self._has_succeeded = render_mode, env.dt, False
        env.set_task(self._goals[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        if options and "task" in options:
            if type(task := options["task"]) is not int or not 0 <= task < len(self._goals):
                raise ReverieError(f"The task is {task!r}. Give a whole number from 0 to {len(self._goals) - 1}.")
            self._env.set_task(self._goals[task])
        self._has_succeeded = False
        return self._env.reset()

    def step(self, action: Any) -> Any:
        """As Meta-World counts it, an episode has succeeded once any of its steps has."""
        *result, info = self._env.step(action)
        self._has_succeeded |= bool(info["success"])
        return *result, info | {"success": self._has_succeeded, "succeeds_now": info["success"]}

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
