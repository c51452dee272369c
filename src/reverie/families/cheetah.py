"""A half cheetah that must run at a speed which shows only in its rewards, as in MELD (Zhao et al., 2020)."""

from typing import Any

import gymnasium
import numpy as np

from reverie.errors import ReverieError
from reverie.families.goals import chosen_task

try:
    from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
    raise ReverieError("HalfCheetahVel needs MuJoCo. In Reverie's folder: pip install '.[mujoco]'") from error

_FRAME_SKIP, _TORQUE_SHARE, _EFFORT_COST = 10, 0.8, 0.01
_SPEEDS = np.random.default_rng(0).uniform(0, 3, 30).round(3).tolist()


class HalfCheetahVel(HalfCheetahEnv):
    """A task is a speed in metres per second."""

    tasks, test_tasks = _SPEEDS[:20], _SPEEDS[20:]

    def __init__(self, show_task: bool = False, **rendering: Any) -> None:
        """`show_task` ends the observation with the speed, for an agent that need not infer it."""
        self._shows_task, self._speed = show_task, np.array(self.tasks[0])
        super().__init__(frame_skip=_FRAME_SKIP, **rendering)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._get_obs().shape, np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._speed = chosen_task(options, self._speed, "a speed, as one number")
        return super().reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, _, _, _, info = super().step(_TORQUE_SHARE * np.asarray(action))
        error = float(abs(info["x_velocity"] - self._speed))
        reward = -error - _EFFORT_COST * float(np.square(action).sum())
        return observation, reward, False, False, {"speed": info["x_velocity"], "speed_error": error}

    def _get_obs(self) -> Any:
        return np.append(super()._get_obs(), self._speed if self._shows_task else [])
