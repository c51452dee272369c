"""Environments made for the benchmarks, with the names that `reverie train` finds them by."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

BLIND_CARTPOLE = f"{__name__}:BlindCartPole-v0"
RECALL = f"{__name__}:Recall-v0"
CLOUD_REACH = f"{__name__}:CloudReach-v0"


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


class CloudReach(gymnasium.Env):
    """Reaching in three dimensions, seen only as a point cloud of a table, a ball for a hand and a rod for a target.

    Each has a shade of its own. Points are drawn afresh and shuffled.
    """

    observation_space, action_space = spaces.Box(-1, 1, (128, 4)), spaces.Box(-1, 1, (3,))
    speed, length = 0.1, 30

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        (self.hand, self.target), self.time = self.np_random.uniform(-0.6, 0.6, (2, 3)), 0
        return self.cloud(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.hand, self.time = np.clip(self.hand + self.speed * action, -0.7, 0.7), self.time + 1
        return self.cloud(), -float(np.linalg.norm(self.hand - self.target)), False, self.time == self.length, {}

    def cloud(self) -> np.ndarray:
        rng = self.np_random
        directions = rng.normal(size=(48, 3))
        ball = self.hand + 0.2 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        rod = self.target + rng.uniform(-1, 1, (32, 3)) * [0.02, 0.02, 0.25]
        table = rng.uniform([-1, -1, -1], [1, 1, -0.98], (48, 3))
        shades = np.repeat([0, 1, -1], [len(ball), len(rod), len(table)])
        return rng.permutation(np.column_stack([np.vstack([ball, rod, table]), shades])).astype(np.float32)

    def scripted_return(self, effort: float, episodes: int = 500) -> float:
        """The mean return of standing still, at an effort of 0, or of going straight to the target, at 1."""
        total = 0.0
        for episode in range(episodes):
            self.reset(seed=episode)
            for _ in range(self.length):
                total += self.step(effort * np.clip((self.target - self.hand) / self.speed, -1, 1))[1]
        return round(total / episodes, 1)


gymnasium.register("BlindCartPole-v0", blind_cartpole, max_episode_steps=500)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("CloudReach-v0", CloudReach)
