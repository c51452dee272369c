"""Tasks that only an agent with a memory can solve."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


def blind_cartpole(render_mode: str | None = None) -> gymnasium.Env:
    """CartPole without its velocities."""
    env = gymnasium.make("CartPole-v1", render_mode=render_mode).unwrapped
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda state: state[::2], space)


class Recall(gymnasium.Env):
    """A cue is shown once, beside a clock. The choice that it names pays 1, after so many steps. Guessing gets 0.5."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay: int = 50) -> None:
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = self.np_random.integers(2), 0
        return np.float32([2 * self._cue - 1, 0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        is_asked, self._time = self._time == self._delay, self._time + 1
        clock = self._time / (self._delay + 1)
        return np.float32([0, clock]), float(is_asked and action == self._cue), is_asked, False, {}


gymnasium.register("BlindCartPole-v0", blind_cartpole, max_episode_steps=500)
gymnasium.register("Recall-v0", Recall)
